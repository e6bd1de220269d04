"""Runs librdkafka's mock cluster, prints its address, and ends with its standard input."""

import sys

from confluent_kafka import Producer

producer = Producer({"test.mock.num.brokers": 1})
producer.produce("orders", b"paid", partition=0)
producer.flush()
broker = next(iter(producer.list_topics().brokers.values()))
print(f"{broker.host}:{broker.port}", flush=True)
sys.stdin.read()
