"""librdkafka's side of producer.rs. Answers each line {id, op, args} with {id, result} or {id, error}."""

import json
import os
import random
import struct
import sys
import threading
import time

from confluent_kafka import KafkaException, Producer, TopicPartition

TIMEOUT = 120
WORDS = ["created", "paid", "packed", "shipped", "delivered", "returned", "cancelled", "refunded"]

producers = {}
output = threading.Lock()


def open_producer(producer, config):
    defaults = {"bootstrap.servers": sys.argv[1], "enable.idempotence": True, "message.timeout.ms": TIMEOUT * 1000}
    producers[producer] = Producer(defaults | config)
    if "transactional.id" in config:
        producers[producer].init_transactions(TIMEOUT)


def close(producer):
    del producers[producer]


def produce(producer, topic, records, **defaults):
    """Writes records, each given as the arguments of Producer.produce, and waits for the answers."""
    for record in records:
        while True:
            try:
                producer.produce(topic, **defaults, **record)
                break
            except BufferError:
                producer.poll(0.05)
    if producer.flush(TIMEOUT):
        raise TimeoutError("records are still unacknowledged")


def to_bytes(numbers):
    return None if numbers is None else bytes(numbers)


def send(producer, topic, records):
    answers = {}

    def arguments(index, record):
        return {
            "partition": record["partition"],
            "key": to_bytes(record["key"]),
            "value": to_bytes(record["value"]),
            "headers": [(name, to_bytes(value)) for name, value in record["headers"]],
            "timestamp": record["timestamp"] or 0,
            "on_delivery": lambda error, message: answers.update({index: (error, message.offset())}),
        }

    produce(producers[producer], topic, (arguments(*entry) for entry in enumerate(records)))
    for error, _ in answers.values():
        if error:
            raise KafkaException(error)
    return [answers[index][1] for index in range(len(records))]


def make_value(rng, size):
    text = ""
    while len(text) < size:
        text += json.dumps({"order": rng.randrange(10**9), "status": rng.choice(WORDS), "cents": rng.randrange(50_000)})
    return text[:size].encode()


def vary(rng, data):
    dice = rng.getrandbits(4)
    if dice > 3:
        return data
    return None if dice == 0 else b"" if dice == 1 else data[: rng.randint(0, len(data))]


def send_bulk(producer, topic, bulk):
    producer = producers[producer]
    partitions = len(producer.list_topics(topic, TIMEOUT).topics[topic].partitions)
    rng = random.Random(bulk["count"])
    values = [make_value(rng, bulk["value_size"]) for _ in range(min(bulk["count"], 1009))]
    now = int(time.time() * 1000)

    def arguments(i):
        key, value = b"key-%08d" % (i % bulk["keys"]), values[i % len(values)]
        record = {"partition": i // bulk["run"] % partitions, "key": key, "value": value}
        if bulk["varied"]:
            headers = [(rng.choice(["trace", "clé"]), vary(rng, key)) for _ in range(rng.getrandbits(3) - 4)]
            record.update(key=vary(rng, key), value=vary(rng, value), headers=headers, timestamp=now - rng.getrandbits(16))
        return record

    errors = []
    produce(producer, topic, map(arguments, range(bulk["count"])), on_delivery=lambda error, _: error and errors.append(error))
    if errors:
        raise KafkaException(errors[0])


def send_offsets(producer, group, topic, offsets):
    # The binding takes group metadata only as rd_kafka_consumer_group_metadata_write lays it out.
    metadata = b"CGMDv2:" + struct.pack("=i", group["generation"]) + f"{group['group_id']}\0{group['member_id']}\0".encode()
    metadata += b"\1" if group["instance_id"] is None else f"\0{group['instance_id']}\0".encode()
    positions = [TopicPartition(topic, partition, offset) for partition, offset in offsets]
    producers[producer].send_offsets_to_transaction(positions, metadata, TIMEOUT)


OPERATIONS = {
    "open": open_producer,
    "close": close,
    "send": send,
    "send_bulk": send_bulk,
    "begin": lambda producer: producers[producer].begin_transaction(),
    "send_offsets": send_offsets,
    "commit_transaction": lambda producer: producers[producer].commit_transaction(TIMEOUT),
    "abort_transaction": lambda producer: producers[producer].abort_transaction(TIMEOUT),
}


def serve(request):
    try:
        reply = {"result": OPERATIONS[request["op"]](**request["args"])}
    except Exception as error:
        reply = {"error": repr(error)}
    with output:
        print(json.dumps({"id": request["id"]} | reply), flush=True)


for line in sys.stdin.buffer:
    threading.Thread(target=serve, args=[json.loads(line)]).start()
os._exit(0)
