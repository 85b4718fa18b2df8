"""Every figure that shared/data/real-runs/SOURCES.md gives for a log, read from that page."""

import json
import re

import numpy as np
import pytest

import handrail
from handrail import HandrailError, find_runs, load_policy, load_run

NUMBER = r"(-?[\d.]+(?:e-?\d+)?)"


@pytest.fixture(scope="module")
def real(shared_data):
    return shared_data / "real-runs"


@pytest.fixture(scope="module")
def described(real):
    sections = re.findall(r"^## (\S+)\n(.*?)(?=^## |\Z)", (real / "SOURCES.md").read_text("utf-8"), re.M | re.S)
    return {
        real / name / file: facts
        for name, body in sections
        for file, facts in re.findall(r"^- `(.*?)`: (.*)", body, re.M)
    }


def test_every_series_in_every_log(described):
    pattern = rf"`([^`]+)` (?:has )?(\d+) (points, steps \d+ to \d+|numbers), last {NUMBER}, mean of last 100 {NUMBER}"
    series = [(path, *found) for path, facts in described.items() for found in re.findall(pattern, facts)]
    for path, tag, count, unit, last, mean in series:
        name, _, tag = tag.rpartition(" - ")
        [run] = [run for run in find_runs(path) if run.name.endswith(name)]
        points = run.scalars.filter(tag=tag)["value"]
        values = points.drop_nans()
        assert (len(values if unit == "numbers" else points), values[-1], values.tail(100).mean()) == pytest.approx(
            tuple(map(float, (count, last, mean))), rel=1e-6
        )
    assert len(series) > 30


def test_every_evaluation_file(described):
    files = {path: facts for path, facts in described.items() if path.suffix == ".npz"}
    for path, facts in files.items():
        step, reward = re.search(rf"step (\d+), mean reward {NUMBER}", facts).groups()
        last = load_run(path.parent).evaluations.filter(step=int(step))
        assert last["reward"].mean() == pytest.approx(float(reward), rel=1e-6)
        assert last["goals"].mean() == (1 if "success rate 1.0" in facts else None)
    assert len(files) == 8


def test_restarts_are_joined_and_windows_are_not_episodes(real):
    hallway = load_run(real / "mlagents-hallway")
    assert (hallway.source, len(hallway.episodes), hallway.logged["goals"]) == ("ml-agents", 0, ("Goal/Correct", True))
    assert hallway.curve("reward")["step"].to_list() == list(range(10_000, 2_560_001, 10_000))
    assert [each.step for each in hallway.checkpoints] == [999989, 1499959, 1999969, 2499986, 2567334]
    assert load_policy(real / "mlagents-hallway").memory_size == 128

    restarted, whole = find_runs(real / "mlagents-2020-summaries")
    assert restarted.curve("reward")["step"].to_list() == [10_000, 20_000, 30_000, 40_000]
    assert (restarted.curve("reward")["value"].mean(), len(whole.curve("reward"))) == (pytest.approx(0.4221197), 200)


def test_each_trainers_own_steps_and_signals(real):
    omnisafe = load_run(real / "omnisafe-ppolag")
    assert omnisafe.curve("collisions").row(-1) == (180_000, pytest.approx(70.46))
    assert load_run(omnisafe.path / "tb").curve("reward")["step"][-1] == 180_000
    cleanrl = load_run(real / "cleanrl-ppo").episodes
    assert (len(cleanrl), cleanrl["reward"][-1], cleanrl["collisions"].count()) == (208, pytest.approx(-733.7842), 0)
    [result] = real.glob("rllib-2018-impala/*/result.json")
    assert load_run(result).curve("reward").row(-1) == (6_491_500, pytest.approx(18.63077))


def test_exports_say_that_they_are_incomplete(real):
    exports = find_runs(real / "tensorboard-csv", columns={"reward": "Value"})
    assert [(len(run.episodes), len(run.curve("reward"))) for run in exports] == [(0, 1000), (0, 1000), (0, 409)]
    seeds = find_runs(real / "wandb-csv")
    assert [run.logged for run in seeds] == [{}] * 3
    assert all("incomplete" in run.notes[0] for run in exports + seeds)


def test_plain_state_dicts_are_read_and_other_networks_declined(real, described):
    path = real / "sb3-progress-and-torch-dqn/results/models/genetic_dqn_FT06.pth"
    expected = json.loads(re.search(r"Q\(0\) = (\[.*?\])", described[path])[1])
    np.testing.assert_allclose(load_policy(path).q_values(np.zeros((1, 13)))[0], expected, atol=1e-6)
    assert "relu" in handrail.audit(path).runs[0].notes[0]
    declined = {"deep_dqn_FT06.pth": "run its code", "checkpoint_400.pt": "value_head", "epoch-0.pt": "it has pi"}
    for name, reason in declined.items():
        with pytest.raises(HandrailError, match=reason):
            load_policy(next(real.rglob(name)))


def test_every_folder_gets_a_verdict_with_no_flags(real, handrail_cli):
    for folder in (path for path in real.iterdir() if path.is_dir()):
        code, printed, _ = handrail_cli("audit", folder, "--json")
        assert (code, all(run["facts"] or run["not_checked"] for run in json.loads(printed)["runs"])) == (0, True)

    audit = handrail.audit(real)
    alarmed = [(each.run.name, each.alarms[0].kind) for each in audit.runs if each.alarms]
    assert alarmed == [
        ("sb3-zoo/dqn/CartPole-v1_1", "regression"),
        ("tensorboard-csv/CartPole-v1__dqn__1__1784176522", "regression"),
    ]
    assert sorted(len(group["runs"]) for group in audit.to_json()["groups"])[-4:] == [1, 2, 3, 3]
