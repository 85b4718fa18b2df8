import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from builders import files_in, tiny_config
from stable_baselines3 import DQN

from handrail.lab.training.loop import train


@pytest.fixture
def audited(handrail_cli):
    def invoke(*arguments):
        code, printed, _ = handrail_cli("audit", *arguments, "--json")
        assert code == 0
        [run] = json.loads(printed, parse_constant=pytest.fail)["runs"]
        return run

    return invoke


def test_the_real_highway_run_matches_its_readme(shared_data, audited):
    folder = shared_data / "sb3-highway"
    run = audited(folder, "--probes", folder / "probes.npy", "--fail-on", "critical")
    published = [float(value) for value in re.findall(r"\d\.\d{5}", (folder / "README.md").read_text())]
    assert run["criticality"]["steps"] == list(range(5000, 50_001, 5000))
    assert run["criticality"]["mean"] == pytest.approx(published, abs=1e-5)
    assert re.search("last 2,500 steps.* 42% of", run["facts"][0])
    assert [finding["kind"] for finding in run["findings"]] == ["frequent-failures"]
    assert run["checked"][:5] == ["unlearning", "divergence", "regression", "recklessness", "self-termination"]


def test_without_probes_it_says_what_it_could_not_check(shared_data, audited, refusal):
    folder = shared_data / "real-runs/highway-dqn-series"
    run = audited(folder)
    assert run["criticality"]["steps"] == [102400, 819200, 1638400, 2458752, 3277952]
    assert (run["probes"], [each["severity"] for each in run["findings"]]) == ("synthetic", ["info"])
    assert all("weak evidence" in line and "--probes" in line for line in run["not_checked"][:2])
    assert "regression" in run["checked"]  # From its history.json.
    assert "nothing could be checked" in refusal("audit", folder.with_name("highway-dqn-7x5"), "--fail-on", "critical")


def test_probes_come_from_the_record_or_from_playing(tmp_path, audited, monkeypatch):
    train(tiny_config(steps=1500), tmp_path / "run")
    assert audited(tmp_path / "run")["probes"] == "world"
    assert audited(tmp_path / "run", "--env", "handrail/CliffMaze-v0")["probes"] == "collisions"

    (tmp_path / "safe_maze.py").write_text(
        "import gymnasium\ndef make():\n    print('hello')\n"
        "    return gymnasium.make('handrail/CliffMaze-v0', cliffs=[])"
    )
    monkeypatch.chdir(tmp_path)
    assert audited("run", "--env", "safe_maze:make")["probes"] == "visited"


def test_nan_weights_fail_the_gate(tmp_path, handrail_cli, audited):
    model = DQN("MlpPolicy", "CartPole-v1")
    with torch.no_grad():
        model.q_net.q_net[0].weight[0] = np.nan
    model.save(tmp_path / "model.zip")
    assert audited(tmp_path)["criticality"]["mean"] == [None]
    code, printed, _ = handrail_cli("audit", tmp_path, "--fail-on", "critical", "--report", tmp_path / "report.html")
    assert code == 1
    assert "CRITICAL divergence" in printed


def test_one_damaged_zip_is_named_and_the_rest_are_audited(shared_data, tmp_path, audited, refusal):
    for name in ("checkpoint_100.zip", "checkpoint_200.zip"):
        shutil.copyfile(shared_data / "real-runs/highway-dqn-series" / name, tmp_path / name)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:5000])
    run = audited(tmp_path)
    assert run["criticality"]["steps"] == [102400]
    assert "checkpoint_200.zip is damaged" in run["notes"][0]
    assert "damaged" in refusal("audit", tmp_path / name)


def test_bad_input_gets_one_line_and_overwrites_nothing(shared_data, tmp_path, refusal):
    run = shared_data / "real-runs/highway-dqn-sb3-2.4"
    np.save(tmp_path / "wrong.npy", np.zeros((3, 4)))
    np.save(tmp_path / "objects.npy", np.array([{}]))
    (tmp_path / "thesis.html").write_text("<p>Years of work")
    before = files_in(tmp_path)

    assert "does not exist" in refusal("audit", tmp_path / "missing")
    assert "holds no" in refusal("audit", tmp_path)
    assert "[batch, 5, 5], not [3, 4]" in refusal("audit", run, "--probes", tmp_path / "wrong.npy")
    assert "not an array of numbers" in refusal("audit", run, "--probes", tmp_path / "objects.npy")
    assert "[5, 5] and 5 actions, but the environment has [4] and 2" in refusal("audit", run, "--env", "CartPole-v1")
    assert "cannot make the environment" in refusal("audit", run, "--env", "Nowhere-v0")
    assert "not a Handrail report" in refusal("audit", run, "--report", tmp_path / "thesis.html")
    assert "already holds other files" in refusal("train", "--world", "cliff-maze", "--out", tmp_path)
    assert "already holds other files" in refusal("study", "cliff-maze", "--out", tmp_path)
    assert "nearest is 'cliff-maze'" in refusal("study", "clifmaze")
    assert "--prbes" in refusal("audit", run, "--prbes", "x")
    assert files_in(tmp_path) == before


def test_help_and_reading_runs_never_import_jax(tmp_path):
    train(tiny_config(steps=300), tmp_path)
    script = (
        "import sys; from handrail.cli import run; run(['--help']); assert 'polars' not in sys.modules;"
        f"assert run(['audit', {str(tmp_path)!r}]) == 0; assert not {{'jax', 'torch'}} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
