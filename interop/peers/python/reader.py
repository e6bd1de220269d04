"""Prints librdkafka's digest of a topic, as Reader.java computes it: reader.py ADDRESS TOPIC."""

import json
import struct
import sys
import zlib

from confluent_kafka import OFFSET_BEGINNING, TIMESTAMP_LOG_APPEND_TIME, Consumer, KafkaError, KafkaException, TopicPartition

TIMEOUT = 120


def checksum(record):
    kind, timestamp = record.timestamp()
    epoch = record.leader_epoch()
    data = struct.pack(">q?i", timestamp, kind == TIMESTAMP_LOG_APPEND_TIME, -1 if epoch is None else epoch)
    headers = [field for name, value in record.headers() or [] for field in (name.encode(), value)]
    for field in [record.key(), record.value(), *headers]:
        data += struct.pack(">i", -1 if field is None else len(field)) + (field or b"")
    return zlib.crc32(data)


def main(address, topic):
    consumer = Consumer({"bootstrap.servers": address, "group.id": "unused", "enable.auto.commit": False,
                         "enable.partition.eof": True, "check.crcs": True, "fetch.wait.max.ms": 50})
    unread = set(consumer.list_topics(topic, TIMEOUT).topics[topic].partitions)
    consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in unread])
    digest = {}
    while unread:
        record = consumer.poll(TIMEOUT)
        if record is None:
            sys.exit(f"partitions {unread} did not reach their end")
        elif not record.error():
            digest.setdefault(record.partition(), []).append([record.offset(), checksum(record)])
        elif record.error().code() == KafkaError._PARTITION_EOF:
            unread.discard(record.partition())
        else:
            raise KafkaException(record.error())
    json.dump(digest, sys.stdout)


main(*sys.argv[1:])
