"""A dashboard's client, and small records for it to show."""

import json
import time
from http.client import HTTPConnection
from urllib.parse import urlencode, urlsplit

import numpy as np

from handrail.io.runs import Header, RunWriter


class Client:
    def __init__(self, address):
        parts = urlsplit(address)
        self.host, self.port, self.token = parts.hostname, parts.port, parts.query.removeprefix("token=")

    def request(self, path, body=None, **headers):
        connection = HTTPConnection(self.host, self.port, timeout=60)
        headers = {"Authorization": f"Bearer {self.token}", **headers}
        connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
        response = connection.getresponse()
        return response.status, response.read().decode()

    def view(self, until, **query):
        deadline = time.monotonic() + 60
        while not until(text := self.request(f"/view?{urlencode(query)}")[1]):
            assert time.monotonic() < deadline, text
            time.sleep(0.1)
        return json.loads(text)


def episodes(collisions, first_step=0):
    count = len(collisions)
    steps = first_step + 10 * np.arange(1, count + 1)
    goals = 1 - np.minimum(collisions, 1)
    return {"step": steps, "reward": goals * 1.0, "length": [10] * count, "goals": goals, "collisions": collisions}


def write_run(folder, collisions, **header):
    with RunWriter(folder, Header(source="gymnasium", **header)) as record:
        record.add_episodes(episodes(collisions))


def address_of(server):
    return next(line.strip() for line in server.stdout if line.startswith("http"))
