"""Small runs for tests."""

import base64
import json
import os
import zipfile
from pathlib import Path

import pytest

from handrail import load_run
from handrail.control.supervision import supervisor
from handrail.io.runs.live import Request, post_request

# Three strides across, so that a DQN learns it in a few thousand steps.
TINY_MAZE = {
    "name": "cliff-maze",
    "size": 3,
    "stride": 1,
    "start": [0, 3],
    "goal": [3, 0, 3, 0],
    "cliffs": [[2, 0, 2, 1], [2, 3, 2, 3]],
    "region": [2, 2, 2, 2],
    "max_steps": 30,
}
TINY_PPO = {
    "name": "ppo",
    "hidden": [16],
    "buffer_size": 256,
    "batch_size": 128,
    "time_horizon": 16,
    "summary_every": 256,
}
TINY_RUN = {
    "world": TINY_MAZE,
    "agent": {"hidden": [32, 32], "batch_size": 32, "replay_size": 3000, "target_every": 100, "discount": 0.8},
    "checkpoint_every": 20,
}


def tiny_config(**changes):
    from handrail.lab.training.config import resolve_config  # The slim install has no lab.

    return resolve_config(TINY_RUN, changes)


def as_flags(table, prefix=""):
    flags = []
    for key, value in table.items():
        is_table = isinstance(value, dict)
        flags += as_flags(value, f"{prefix}{key}.") if is_table else ["--set", f"{prefix}{key}={json.dumps(value)}"]
    return flags


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def training_files(folder):
    """All but the header, which holds the time of day."""
    return {name: content for name, content in files_in(folder).items() if name.endswith((".csv", ".safetensors"))}


def steered(config, out, commands, **options):
    """`commands` are sent one after another, each when its share of the training is reached. None is Ctrl-C."""
    from handrail.lab.training.loop import train

    waiting = list(commands)

    def steer(fraction):
        if waiting and waiting[0][0] <= fraction < 1:
            if (text := waiting.pop(0)[1]) is None:
                raise KeyboardInterrupt
            post_request(out, Request(orders=text, by="a test", why="to see"))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(supervisor, "_POLL_SECONDS", 0)
        train(config, out, on_progress=steer, **options)
    assert not waiting
    return load_run(out)


def history(folder):
    files = training_files(folder)
    return {name: files[name] for name in files if not name.startswith(("twins", "resume", "abandoned"))}


def rewrite_zip(source, target, edit_data=lambda data: None, **members):
    with zipfile.ZipFile(source) as original:
        content = {name: original.read(name) for name in original.namelist()}
    data = json.loads(content["data"])
    edit_data(data)
    content |= {"data": json.dumps(data), **members}
    with zipfile.ZipFile(target, "w") as copy:
        for name, member in content.items():
            copy.writestr(name, member)
    return target


def pickled(content):
    return base64.b64encode(content).decode()


def write_events(folder, points):
    """An event file of (tag, step, value), from TensorBoard's own writer."""
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.event_file_writer import EventFileWriter

    writer = EventFileWriter(str(folder), max_queue_size=len(points) + 1)
    for tag, step, value in points:
        writer.add_event(Event(step=int(step), summary={"value": [{"tag": tag, "simple_value": value}]}))
    writer.close()
    return folder


def local_ray(home):
    """Variables that keep a process's Ray on loopback. Given this file, it does not ask which cloud it is in."""
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    quiet = {"HOME": str(home), "RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    return os.environ | quiet | {"PYTHONPATH": str(Path(__file__).parent)}
