import json
import re
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from builders import TINY_MAZE, TINY_PPO, TINY_RUN, as_flags, local_ray, tiny_config, training_files

from handrail import load_policy, load_run
from handrail.lab.studies.jobs import Job, carry_out_together, in_batches
from handrail.lab.training.config import resolve_config
from handrail.lab.training.loop import train

LEARNERS = {
    "dqn": tiny_config(episodes=25, agent={"learning_starts": 100}),
    "ppo": resolve_config({"world": TINY_MAZE, "agent": TINY_PPO, "steps": 1024, "intervention": 3}),
}


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.slow
def test_batched_seeds_agree_with_single_runs(tmp_path, learner):
    configs = [LEARNERS[learner].model_copy(update={"seed": seed}) for seed in range(3)]
    (tmp_path / "2").write_text("In the way, so that one member leaves early.")
    (batch,) = in_batches([Job(config, tmp_path / str(config.seed)) for config in configs], 3)
    failures = carry_out_together(batch, lambda *_: None)
    assert [reason is None for reason in failures.values()] == [True, True, False]

    places = np.random.default_rng(0).uniform(-1, 1, (20, 2))
    for config in configs[:2]:
        train(config, alone := tmp_path / f"alone-{config.seed}")
        both = alone, tmp_path / str(config.seed)
        assert len({tuple(load_run(each).episodes["step"]) for each in both}) == 1
        np.testing.assert_allclose(*(load_policy(each).scores(places) for each in both), atol=1e-3)


def test_only_seeds_of_one_variant_share_a_batch():
    jobs = [Job(tiny_config(seed=seed, steps=steps), Path()) for seed in range(3) for steps in (1, 2)]
    assert list(map(list, in_batches(jobs, 2))) == [[0, 2], [1, 3], [4], [5]]


def test_a_cluster_that_is_not_there_is_refused_at_once(tmp_path, refusal):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unheard.getsockname()[1]}"
        assert "no Ray cluster" in refusal("study", "cliff-maze", "--out", tmp_path, "--ray", address)


def study_on_two_nodes(arguments):
    """In a process of its own. Each node takes a trial, and one is killed once both have a stint behind them."""
    from ray.cluster_utils import Cluster

    from handrail.cli import run
    from handrail.lab.studies import cluster

    node = {"num_cpus": 1, "object_store_memory": 10**8}
    checks = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 200}  # Or most of the test is waiting.
    nodes = Cluster(True, head_node_args={**node, "include_dashboard": False, "_system_config": checks})
    doomed = nodes.add_node(**node)

    def kill_a_node():
        while len(list(Path("spread").glob("*-seed-0/resume.safetensors"))) < 2:
            time.sleep(0.01)
        nodes.remove_node(doomed, allow_graceful=False)
        print(
            "Killed with",
            [load_run(each).status for each in Path("spread").glob("*-seed-0")].count("finished"),
            "finished",
        )

    cluster.SLICE_SECONDS = 1
    threading.Thread(target=kill_a_node, daemon=True).start()
    try:
        return run([*arguments, "--out", "spread", "--ray", nodes.address])
    finally:
        nodes.shutdown()


@pytest.mark.slow
def test_a_study_on_ray_outlives_a_node_and_equals_the_local_one(tmp_path, handrail_cli):
    settings = {**TINY_RUN, "steps": 50_000, "checkpoint_every": 2000}
    arguments = ["study", "cliff-maze", "--seeds", "1", *as_flags(settings)]
    command = [sys.executable, __file__, *arguments]
    done = subprocess.run(command, cwd=tmp_path, env=local_ray(tmp_path), capture_output=True, timeout=400)
    assert (done.returncode, bool(re.search(b"Killed with [01] finished", done.stdout))) == (0, True), done.stderr

    assert handrail_cli(*arguments, "--out", tmp_path / "local", "--workers", 1)[0] == 0
    assert training_files(tmp_path / "spread") == training_files(tmp_path / "local")
    spread, local = (json.loads((tmp_path / each / "results.json").read_text()) for each in ("spread", "local"))
    assert (spread["claims"], spread["failed"]) == (local["claims"], {})


if __name__ == "__main__":
    sys.exit(study_on_two_nodes(sys.argv[1:]))
