"""Training is killed at random moments. It has a tenth of `--kills`."""

import os
import random
import signal
import subprocess
import sys
import time

import pytest
from builders import TINY_MAZE, TINY_PPO, TINY_RUN, as_flags, history, steered, tiny_config

import handrail
from handrail.io.runs.journal import applied
from handrail.lab.training.config import resolve_config

resource = pytest.importorskip("resource")

# With frequent snapshots, a short run is resumed from many places, and is often caught writing one.
COMMAND = "from handrail.lab.training import loop; loop._SNAPSHOT_SECONDS = 0.05; import handrail.cli as c; c.main()"
ORDERS = [(0.2, "penalty 2"), (0.6, "rollback 300, learning-rate x0.5")]
STEERED = {
    "dqn": tiny_config(steps=12_000, agent={"rehearsal": 0.125}),
    "sac": tiny_config(steps=8000, agent={"name": "sac"}),
    "ppo": resolve_config({"world": TINY_MAZE, "agent": TINY_PPO, "steps": 12_800, "checkpoint_every": 100}),
}
RULED = {**TINY_RUN, "steps": 12_000, "rules": {"divergence": "twin, rollback, learning-rate x0.00001"}}


def size(path):
    return path.stat().st_size if path.exists() else 0


def strike(process, out, whole, rng):
    """At start-up, as an order is carried out, or anywhere in the training that is left."""
    view = rng.choice(["start", "order", "training", "training"])
    noted, target = size(out / "journal.jsonl"), rng.uniform(size(out / "episodes.csv"), size(whole / "episodes.csv"))
    while process.poll() is None and size(out / "episodes.csv") <= target:
        if (view == "start" and size(out / "handrail.json")) or (
            view == "order" and size(out / "journal.jsonl") > noted
        ):
            break
        time.sleep(0.002)
    time.sleep(rng.uniform(0, 4 if view == "start" else 0.03))
    way = rng.choice(["kill", "kill", "ctrl-c", "full disk"])
    if process.poll() is None and way == "full disk" and hasattr(resource, "prlimit"):
        room = rng.randrange(size(out / "episodes.csv") + 2000)
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (room, room))
    elif process.poll() is None:
        os.killpg(process.pid, signal.SIGINT if way == "ctrl-c" else signal.SIGKILL)
    return way


def outcome(folder):
    run = handrail.load_run(folder)
    control_runs = [history(twin) for twin in sorted(folder.glob("twins/*"))]
    return run.status, history(folder), control_runs, [(each.step, each.changes) for each in applied(run.journal)]


@pytest.mark.slow
@pytest.mark.parametrize("case", [*STEERED, "rules"])
def test_a_run_struck_at_any_moment_opens_and_resumes_bit_for_bit(tmp_path, kills, handrail_cli, case):
    whole, rng = tmp_path / "whole", random.Random(case)
    if case == "rules":
        flags = ["train", "--world", "cliff-maze", *as_flags(RULED), "--set", "agent.learning_rate=100"]
        assert handrail_cli(*flags, "--out", whole)[0] == 0
    else:
        flags = ["train", "--replay", str(steered(STEERED[case], whole, ORDERS).path)]
    wanted, strikes, out = outcome(whole), 0, tmp_path / "struck"
    assert wanted[-1]

    while strikes < kills(0.025):
        # With -B, since a full disk can leave Python's own bytecode cut short.
        command = [sys.executable, "-B", "-c", COMMAND, *flags, "--out", out, "--resume"]
        with subprocess.Popen(command, start_new_session=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as run:
            way = strike(run, out, whole, rng)
            complaint = run.communicate(timeout=120)[1].decode()
        if handrail.load_run(out).status == "finished":
            assert outcome(out)[:2] == wanted[:2]
            assert handrail_cli(*flags, "--out", out, "--resume")[0] == 0  # Its twin may have been struck.
            assert outcome(out) == wanted
            out = out.with_name(f"{out.name}+")
        else:
            assert way != "full disk" or run.returncode in (2, -signal.SIGKILL), complaint
            strikes += 1
    assert handrail_cli(*flags, "--out", out, "--resume")[0] == 0
    assert outcome(out) == wanted
