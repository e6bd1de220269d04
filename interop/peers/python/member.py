"""A librdkafka group member with the flags and events of Kafka's VerifiableConsumer."""

import argparse
import json
import signal
import sys
import threading
import time

from confluent_kafka import Consumer, KafkaException, TopicPartition

ASSIGNORS = {"RangeAssignor": "range", "RoundRobinAssignor": "roundrobin", "CooperativeStickyAssignor": "cooperative-sticky"}


def emit(name, **fields):
    print(json.dumps({"timestamp": time.time_ns() // 1_000_000, "name": name} | fields), flush=True)


def place(partition):
    return {"topic": partition.topic, "partition": partition.partition}


def text(data):
    return None if data is None else data.decode(errors="replace")


def parse_flags():
    parser = argparse.ArgumentParser(description=__doc__)
    for flag in ["bootstrap-server", "topic", "group-id", "group-protocol", "command-config"]:
        parser.add_argument(f"--{flag}", required=True)
    for flag in ["assignment-strategy", "group-remote-assignor", "group-instance-id", "session-timeout"]:
        parser.add_argument(f"--{flag}")
    parser.add_argument("--reset-policy", default="earliest")
    parser.add_argument("--enable-autocommit", action="store_true")
    parser.add_argument("--verbose", action="store_true")
    return parser.parse_args()


class Member:
    def __init__(self, flags):
        with open(flags.command_config, encoding="utf-8") as file:
            config = dict(line.rstrip("\n").split("=", 1) for line in file)
        from_flags = {
            "bootstrap.servers": flags.bootstrap_server,
            "group.id": flags.group_id,
            "group.protocol": flags.group_protocol,
            "group.remote.assignor": flags.group_remote_assignor,
            "group.instance.id": flags.group_instance_id,
            "partition.assignment.strategy": flags.assignment_strategy and ASSIGNORS[flags.assignment_strategy.split(".")[-1]],
            "session.timeout.ms": flags.session_timeout,
            "auto.offset.reset": flags.reset_policy,
            "enable.auto.commit": flags.enable_autocommit,
        }
        self.flags = flags
        self.consumer = Consumer(config | {key: value for key, value in from_flags.items() if value is not None})
        self.unreported = {}

    def run(self, stopping):
        self.consumer.subscribe([self.flags.topic], on_assign=self.assigned, on_revoke=self.revoked, on_lost=self.lost)
        emit("startup_complete")
        while not stopping.is_set():
            # One record at a time: the batch call can return records of a partition that it has just revoked.
            for index in range(500):
                message = self.consumer.poll(0 if index else 0.1)
                if message is None:
                    break
                self.take(message)
            self.commit(self.report())
        emit("shutdown_requested")
        self.consumer.close()
        emit("shutdown_complete")

    def take(self, message):
        if error := message.error():
            if error.fatal():
                raise KafkaException(error)
            print(error, file=sys.stderr)
            return
        self.unreported.setdefault(message.partition(), []).append(message.offset())
        if self.flags.verbose:
            where = {"topic": message.topic(), "partition": message.partition(), "offset": message.offset()}
            emit("record_data", key=text(message.key()), value=text(message.value()), **where)

    def report(self):
        """Prints what was read since the last report, and returns the offsets to commit for it."""
        read, self.unreported = self.unreported, {}
        topic = self.flags.topic
        if read:
            partitions = [
                {"topic": topic, "partition": partition, "count": len(offsets), "minOffset": offsets[0], "maxOffset": offsets[-1]}
                for partition, offsets in read.items()
            ]
            emit("records_consumed", count=sum(map(len, read.values())), partitions=partitions)
        return [TopicPartition(topic, partition, offsets[-1] + 1) for partition, offsets in read.items()]

    def commit(self, positions):
        if not positions or self.flags.enable_autocommit:
            return
        try:
            errors = [result.error for result in self.consumer.commit(offsets=positions, asynchronous=False) if result.error]
        except KafkaException as error:
            errors = [error]
        offsets = [place(position) | {"offset": position.offset} for position in positions]
        emit("offsets_committed", offsets=offsets, success=not errors, error=str(errors[0]) if errors else None)

    def assigned(self, _, partitions):
        emit("partitions_assigned", partitions=list(map(place, partitions)))

    def revoked(self, _, partitions):
        self.commit(self.report())
        emit("partitions_revoked", partitions=list(map(place, partitions)))

    def lost(self, _, partitions):
        self.report()
        emit("partitions_revoked", partitions=list(map(place, partitions)))


stopping = threading.Event()
signal.signal(signal.SIGTERM, lambda *_: stopping.set())
Member(parse_flags()).run(stopping)
