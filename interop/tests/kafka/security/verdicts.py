"""Prints a line for each properties file: "connected", or why librdkafka is refused."""

import sys
import time

from confluent_kafka import KafkaError, KafkaException, Producer


def verdict(path):
    with open(path) as file:
        settings = dict(line.rstrip("\n").split("=", 1) for line in file if line.strip())
    errors = []
    client = Producer(settings, error_cb=errors.append)
    deadline = time.monotonic() + 90
    while time.monotonic() < deadline:
        try:
            client.list_topics(timeout=1)
            return "connected"
        except KafkaException:
            client.poll(0)
        for error in errors:
            if error.code() in (KafkaError._SSL, KafkaError._AUTHENTICATION):
                return error.str().replace("\n", " ")
    raise TimeoutError(errors)


for path in sys.argv[1:]:
    print(verdict(path))
