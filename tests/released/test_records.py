"""What earlier releases stored, which must always open. Never write these again: add newer ones beside them."""

import shutil
from pathlib import Path

import gymnasium
import pytest
from gymnasium.envs.registration import EnvSpec

import handrail
from handrail.core.settings import differences, merge, parse_overrides
from handrail.io.runs.header import read_header
from handrail.lab.training.config import TrainConfig


@pytest.fixture
def record(tmp_path):
    return shutil.copytree(Path(__file__).with_name("format-1-dqn"), tmp_path / "run")


def test_it_opens_whole(record):
    run = handrail.load_run(record)
    assert (run.status, run.episodes.shape, run.episodes["reward"].sum()) == ("interrupted", (75, 23), -43)
    assert run.episodes.row(-1)[:7] == (1255, -1, 22, 0, 1, "terminated", "training")
    assert ([each.step for each in run.checkpoints], len(run.scalars)) == ([302, 780, 1255], 3)
    assert run.probes.labels == ["the gap"]
    orders = ["epsilon 0.5", "curiosity 1", "rollback 400", "learning-rate x0.5", "stop"]
    assert [entry.orders for entry in run.journal] == orders
    (values,) = handrail.load_policy(record).q_values([[0.5, -0.5]])
    assert values == pytest.approx([0.051164, 0.023897, 0.030832, -0.509996], abs=1e-5)
    assert handrail.audit(record).to_json()["runs"][0]["criticality"]["steps"] == [302, 780, 1255]


def test_it_resumes_with_its_orders_in_force(record, handrail_cli):
    before = handrail.load_run(record)
    assert handrail_cli("train", "--out", record, "--resume")[0] == 0
    after = handrail.load_run(record)
    assert (after.status, after.checkpoints[-1].step) == ("finished", 2500)
    assert after.episodes.head(75).equals(before.episodes)
    assert set(after.episodes["epsilon"][75:]) == {0.5}


def test_a_resume_that_cannot_be_says_why(record, refusal):
    assert "give only --out" in refusal("train", "--out", record, "--resume", "--seed", 3)
    assert "holds no run" in refusal("train", "--out", record / "mistyped", "--resume")


@pytest.mark.parametrize(("learner", "steps"), [("sac", 2500), ("ppo", 4096)])
def test_the_other_learners_open_and_resume(tmp_path, handrail_cli, learner, steps):
    record = shutil.copytree(Path(__file__).with_name(f"format-1-{learner}"), tmp_path / "run")
    before = handrail.load_run(record)
    assert (before.status, [entry.orders for entry in before.journal]) == (
        "interrupted",
        ["learning-rate x0.5", "stop"],
    )
    assert handrail.load_policy(record).action_probabilities([[0.5, -0.5]]).sum() == pytest.approx(1)
    assert handrail_cli("train", "--out", record, "--resume")[0] == 0
    after = handrail.load_run(record)
    assert (after.status, after.checkpoints[-1].step) == ("finished", steps)
    assert after.episodes.head(len(before.episodes)).equals(before.episodes)


@pytest.mark.parametrize("learner", ["dqn", "sac", "ppo"])
def test_using_a_setting_that_was_added_since_makes_another_run(learner):
    old = read_header(Path(__file__).with_name(f"format-1-{learner}")).config
    new = TrainConfig.from_table(old).model_dump(mode="json")
    assert not differences(old, new)
    for key in keys_of(new) - keys_of(old):
        assert differences(old, merge(new, parse_overrides([f"{key}=12345"]))), f"a resume would not notice {key}"


def keys_of(table, prefix=""):
    inner = (keys_of(value, f"{prefix}{key}.") for key, value in table.items() if isinstance(value, dict))
    return {prefix + key for key in table}.union(*inner)


def test_a_saved_spec_makes_its_environment():
    env = gymnasium.make(EnvSpec.from_json(Path(__file__).with_name("spec.json").read_text()))
    env.reset(seed=0)
    assert isinstance(env, handrail.Intervene)
    assert env.step(0)[4]["intervention"]["budget_penalty"] == 0.01
