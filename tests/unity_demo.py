"""Observations and actions from an ML-Agents .demo recording, which is a run of length-prefixed protobuf messages."""

import numpy as np


def _varint(data, at):
    value = shift = 0
    while True:
        value, shift, at = value | (data[at] & 127) << shift, shift + 7, at + 1
        if data[at - 1] < 128:
            return value, at


def _framed(data, at):
    size, at = _varint(data, at)
    return data[at : at + size], at + size


def _fields(message):
    readers = {0: _varint, 2: _framed, 5: lambda data, at: (data[at : at + 4], at + 4)}
    fields, at = {}, 0
    while at < len(message):
        key, at = _varint(message, at)
        value, at = readers[key & 7](message, at)
        fields.setdefault(key >> 3, []).append(value)
    return fields


def read_demo(path):
    """For each record: its sensors' values joined, the action that led to it, and whether it ended an episode."""
    data = path.read_bytes()
    _, at = _framed(data, 33)
    records = []
    for _ in range(_fields(_framed(data, 0)[0])[3][0]):
        message, at = _framed(data, at)
        agent, action = (_fields(_fields(message)[part][0]) for part in (1, 2))
        values = b"".join(_fields(_fields(sensor)[4][0])[1][0] for sensor in agent[13])
        records.append((np.frombuffer(values, "<f4"), int(np.frombuffer(action[1][0], "<f4")[0]), 8 in agent))
    return map(np.array, zip(*records, strict=True))
