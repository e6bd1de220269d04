"""Says what librdkafka makes of properties. It reads a JSON question from one file and answers in another."""

import ctypes
import json
import sys
from pathlib import Path

from confluent_kafka import Consumer, KafkaException, cimpl


def accepts(text):
    settings = dict(line.split("=", 1) for line in text.splitlines() if line)
    del settings["bootstrap.servers"]
    try:
        Consumer(settings).close()
    except KafkaException:
        return False
    return True


def defaults(path):
    """From the table that the library prints of itself, less the producer's settings and the callbacks."""
    libc = ctypes.CDLL(None)
    libc.fopen.restype = ctypes.c_void_p
    file = ctypes.c_void_p(libc.fopen(path.encode(), b"w"))
    ctypes.CDLL(cimpl.__file__).rd_kafka_conf_properties_show(file)
    libc.fclose(file)
    rows = [[cell.strip() for cell in line.split(" | ")] for line in Path(path).read_text().splitlines()]
    return {row[0]: row[3] for row in rows if len(row) > 5 and row[1] in "*C" and "dedicated API" not in row[-1]}


question = json.loads(Path(sys.argv[1]).read_text())
answer = {"accepted": [accepts(text) for text in question["files"]], "defaults": defaults(sys.argv[2])}
Path(sys.argv[2]).write_text(json.dumps(answer))
