"""Repairs that really train."""

import json

import gymnasium
import numpy as np
import pytest
import torch
from builders import TINY_PPO, files_in, tiny_config
from gymnasium import spaces
from sb3_contrib import QRDQN
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from toys import Road, swerve

import handrail
from handrail.control.repair.plan import Correction
from handrail.control.repair.result import _judge
from handrail.evaluation.reliability.episodes import Episode, Learned
from handrail.evaluation.reliability.sample import Sample
from handrail.integrations.sb3.retraining import imitate
from handrail.io.takeovers import append_takeover
from handrail.lab.training.loop import train


def small():
    return {"policy_kwargs": {"net_arch": [32, 32]}, "seed": 0, "gamma": 0.8, "learning_rate": 3e-3}


class Counted(Road):
    taken = 0

    def step(self, action):
        Counted.taken += 1
        return super().step(action)


class Steered(Road):
    action_space = spaces.Box(-1, 1, (1,), np.float32)


def reckless(env=Road):
    """A PPO that prefers never to swerve."""
    model = PPO("MlpPolicy", env() if isinstance(env, type) else env, n_steps=256, n_epochs=5, **small())
    model.policy.action_net.bias.data[0] = 1
    return model


@pytest.fixture
def old(tmp_path):
    reckless().save(tmp_path / "old.zip")
    return tmp_path / "old.zip"


@pytest.mark.slow
def test_the_command_repairs_a_policy_and_leaves_the_old_one(old, handrail_cli, tmp_path):
    before, options = old.read_bytes(), ["--steps", 8000, "--episodes", 100, "--report", tmp_path / "report.html"]
    code, out, _ = handrail_cli("repair", old, "--env", "toys:Road", "--out", tmp_path / "new", *options, "--json")
    result = json.loads(out)
    assert (code, result["verdict"], old.read_bytes()) == (0, "better", before)
    assert result["restarts"] > 50 and result["evaluation"]["against"]["failure_rate"]["value"] > 0.3
    assert handrail.evaluate(result["path"], Road, seed=5, max_failure_rate=0.1)
    assert "Better." in (tmp_path / "report.html").read_text("utf-8")
    loaded = PPO.load(result["path"], Road())
    assert (loaded.learning_rate, loaded.lr_schedule(0.5), loaded.gamma) == (3e-3, 3e-3, 0.8)
    loaded.learn(256)


@pytest.mark.parametrize(("algorithm", "env"), [(DQN, Counted), (PPO, Counted), (SAC, Steered)])
def test_a_model_in_memory_is_copied_and_the_budget_is_kept(algorithm, env, tmp_path):
    model = algorithm(
        "MlpPolicy", env(), **small(), **({} if algorithm is PPO else {"train_freq": 8, "batch_size": 16})
    )
    weights, state, before = [each.clone() for each in model.policy.parameters()], torch.get_rng_state(), Counted.taken
    result = handrail.repair(model, env, out=tmp_path / "new.zip", steps=1000, episodes=2)
    assert all(map(torch.equal, weights, model.policy.parameters())) and torch.equal(state, torch.get_rng_state())
    assert not all(map(torch.equal, weights, algorithm.load(result.path).policy.parameters()))
    assert 990 <= result.steps <= 1020 and Counted.taken - before <= result.steps + result.evaluation.steps
    assert result.verdict == "no better" and not result and "may be chance" in str(result)


def test_normalised_observations_keep_their_statistics(tmp_path):
    model = reckless(VecNormalize(make_vec_env(Road, 2))).learn(512)
    model.save(tmp_path / "old.zip")
    model.get_env().save(tmp_path / "vecnormalize.pkl")
    options = {"steps": 1000, "episodes": 5, "trust_pickle": True}
    result = handrail.repair(tmp_path / "old.zip", Road, out=tmp_path / "new.zip", **options)
    for path in (result.path, tmp_path / "old.zip"):
        mean = handrail.load_policy(path, trust_pickle=True).statistics["parts"][""]["mean"]
        np.testing.assert_allclose(mean, model.get_env().obs_rms.mean, rtol=1e-6)


@pytest.mark.slow
def test_it_learns_from_a_guard_and_from_a_person(old, tmp_path, monkeypatch):
    monkeypatch.setenv("HANDRAIL_TRUST", "toys")
    handrail.fit_guard(old, Road, fallback=swerve, episodes=300, history=1).save(tmp_path / "guard")
    log = tmp_path / "guard" / "takeovers.jsonl"
    for seed, failure in ((1, False), (2, True)):
        append_takeover(log, {"kind": "decision", "seed": seed, "step": 3, "observation": [0.9, 0.5], "action": 1})
        append_takeover(log, {"kind": "episode", "seed": seed, "actions": [0, 0, 1, 0], "failure": failure})
    log.write_text(log.read_text() + '{"handrail_takeover": 1, "ki')
    options = {"steps": 3000, "episodes": 60, "restarts": 0, "penalty": 0}
    result = handrail.repair(old, Road, out=tmp_path / "new", guard=tmp_path / "guard", **options)
    assert result.verdict == "better"
    assert result.to_json()["saved_failures"] == 1 and result.to_json()["corrections"] > 5


@pytest.mark.parametrize(("algorithm", "env"), [(DQN, Road), (PPO, Road), (PPO, Steered), (SAC, Steered)])
def test_imitation_brings_each_algorithm_to_the_corrections(algorithm, env):
    model, seen = algorithm("MlpPolicy", env(), **small()), np.eye(2, dtype=np.float32)
    wanted = np.array([1, 0]) if env is Road else np.array([[0.7], [-0.3]], np.float32)
    for _ in range(150):
        imitate(model, list(map(Correction, seen, wanted)))
    np.testing.assert_allclose(model.predict(seen, deterministic=True)[0], wanted, atol=0.1)


def test_ctrl_c_saves_the_policy_and_claims_nothing(old, tmp_path):
    stop_at = Counted.taken + 1500

    class Impatient(Counted):
        def step(self, action):
            if Counted.taken == stop_at:
                raise KeyboardInterrupt
            return super().step(action)

    result = handrail.repair(old, Impatient, out=tmp_path / "new.zip", steps=5000)
    assert (result.interrupted, result.verdict, result.to_json()["evaluation"]) == (True, "not compared", None)
    assert handrail.load_policy(result.path).action_count == 2


def test_an_environments_error_is_named_and_the_policy_kept(old, tmp_path):
    stop_at = Counted.taken + 1500

    class Flaky(Counted):
        def step(self, action):
            if Counted.taken == stop_at:
                raise ValueError("sensor timeout")
            return super().step(action)

    with pytest.raises(handrail.HandrailError, match=r"met ValueError: sensor timeout\. The policy is saved"):
        handrail.repair(old, Flaky, out=tmp_path / "new.zip", steps=5000)
    assert handrail.load_policy(tmp_path / "new.zip").action_count == 2


def test_the_comparison_is_not_on_the_seeds_of_saved_cases(old, tmp_path):
    before = handrail.evaluate(old, Road, episodes=20, save_failures=tmp_path / "cases")
    result = handrail.repair(old, Road, out=tmp_path / "new", cases=tmp_path / "cases", steps=1000, episodes=20)
    assert {*before.episodes["seed"]}.isdisjoint(result.evaluation.episodes["seed"])


@pytest.mark.slow
def test_workers_step_the_environments(old, tmp_path):
    result = handrail.repair(old, Road, out=tmp_path / "new.zip", steps=1500, episodes=10, workers=2)
    assert 1490 <= result.steps <= 1550 and result.to_json()["restarts"] > 10


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["dqn", "sac", "ppo"])
def test_our_own_learners_train_on_into_a_new_run(agent, tmp_path):
    changes = {"agent": {"name": agent}} if agent != "ppo" else {}
    config = tiny_config(steps=2000, **changes)
    if agent == "ppo":
        config = type(config).from_table({"world": config.world.model_dump(), "agent": TINY_PPO, "steps": 2000})
    train(config, tmp_path / "old")
    before = files_in(tmp_path / "old")
    guard = handrail.fit_guard(tmp_path / "old", episodes=50, steps=1000, history=1) if agent == "dqn" else None
    result = handrail.repair(tmp_path / "old", out=tmp_path / "new", steps=9000, episodes=5, guard=guard)
    assert files_in(tmp_path / "old") == before and 4000 < result.steps <= 9000
    new = handrail.load_run(result.path)
    assert new.checkpoints[-1].step > 4000 and len(new.episodes) and new.status == "finished"
    assert handrail.evaluate(result.path, episodes=2).failure_rate is not None


def test_what_cannot_be_repaired_is_refused(old, tmp_path, refusal):
    QRDQN("MlpPolicy", Road(), policy_kwargs={"n_quantiles": 2}).save(tmp_path / "other.zip")
    flags = "--env", "toys:Road", "--out"
    assert "replaces nothing" in refusal("repair", old, *flags, old)
    assert "cannot be written" in refusal("repair", old, *flags, old / "new")
    assert "RestartBeforeFailures" in refusal("repair", "toys:straight", *flags, tmp_path / "new")
    assert "RestartBeforeFailures" in refusal("repair", tmp_path / "other.zip", *flags, tmp_path / "new")
    assert "no failure signal" in refusal("repair", old, "--failure", "fell", *flags, tmp_path / "new")
    assert "give more --steps" in refusal("repair", old, "--steps", 100, *flags, tmp_path / "new")
    with pytest.raises(handrail.HandrailError, match="single environments"):
        handrail.repair(old, gymnasium.vector.SyncVectorEnv([Road]), out=tmp_path / "new")
    assert not (tmp_path / "new.zip").exists()


@pytest.mark.parametrize(
    ("failures", "reward", "successes", "verdict"),
    [
        (2, 9.6, 70, "better"),
        (2, 9.4, 70, "lost reward"),
        (2, 10, 10, "lost reward"),
        (18, 10, 70, "no better"),
        (20, 10, 70, "no better"),
        (20, 5, 70, "worse"),
        (45, 12, 50, "worse"),
    ],
)
def test_the_verdict_against_twenty_failures_and_a_reward_of_ten(failures, reward, successes, verdict):
    def sample(failures, reward, successes):
        played = [Episode(at, reward, 1, at >= 100 - successes, at < failures) for at in range(100)]
        return Sample(played, Learned(signals={"failure": "", "success": ""}), 0.95)

    assert _judge(sample(failures, reward, successes), sample(20, 10, 70))[0] == verdict
