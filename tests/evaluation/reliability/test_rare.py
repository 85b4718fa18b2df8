"""Rare failures, in environments whose true rates are known."""

import json
import threading

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from toys import Coin, Walk, failing, straight

import handrail
from handrail.evaluation.reliability.episodes import Setup, open_player
from handrail.evaluation.reliability.rare.estimate import RareEstimate
from handrail.evaluation.reliability.rare.importance import Importance
from handrail.evaluation.reliability.rare.splitting import Splitting
from handrail.evaluation.reliability.settings import EvaluationSettings
from handrail.metrics.bounds import weighted_rate


def covers(result, rate):
    """With some room: another processor learns another risk, and 1 interval in 20 misses."""
    return result.failure_rate.low / 1.25 <= rate <= result.failure_rate.high * 1.25


@pytest.fixture(scope="module")
def walked(tmp_path_factory):
    folder, before = tmp_path_factory.mktemp("cases"), Walk.steps_taken
    result = handrail.evaluate(straight, Walk, rare=True, steps=100_000, save_failures=folder)
    return result, folder, Walk.steps_taken - before


def test_splitting_measures_what_the_pilot_never_saw(walked):
    result, _, steps = walked
    assert Walk.true_rate() < 1 / 2000 and not result.episodes["failure"].any()
    assert "splitting" in result.rare["method"] and result.rare["saving"] > 10
    assert covers(result, Walk.true_rate()) and result.failure_rate.high < 2 * result.failure_rate.low
    assert steps <= result.steps < 103_000
    assert "never met" in str(result)


def test_failures_on_both_sides_are_saved_and_replay(walked, monkeypatch, tmp_path):
    monkeypatch.setenv("HANDRAIL_TRUST", "toys")
    result, folder, _ = walked
    cases = {path: json.loads(path.read_text()) for path in folder.iterdir()}
    assert {np.sign(case["observation_means"][-1]) for case in cases.values()} == {-1, 1}
    assert all(case["handrail_case"] == 1 + bool(case["reseeds"]) for case in cases.values())
    assert all(handrail.replay(path, search_steps=50).repeats for path in cases)
    assert set(handrail.evaluate(straight, cases=folder).cases["outcome"]) == {"still fails"}
    result.write_report(tmp_path / "report.html")
    assert "It fails in about 1 in " in (tmp_path / "report.html").read_text("utf-8")


class Short(Walk):
    limit = 4.0


@pytest.mark.parametrize("score", [lambda x: np.abs(x[:, 0]), lambda x: 2 + 2 * np.sin(3 * x[:, 0] + x[:, -1])])
@pytest.mark.parametrize(("floor", "splits"), [(1, True), (0.3, True), (0.3, False)])
def test_the_estimate_is_unbiased_whatever_the_score(score, floor, splits):
    importance = Importance(score, np.array([0, 4]), np.array([0, 1.3]), floor, floor, splits)
    with open_player(Setup([handrail.load_policy(straight)], Short, None, None, EvaluationSettings())) as player:
        [batch] = Splitting(0, importance, np.inf)(player, range(seeds := round(600 / floor)))
    weights = np.array([batch.weights[seed] for seed in range(seeds)])
    assert abs(weights.mean() - Short.true_rate()) < 3 * weights.std() / seeds**0.5 < 0.2 * Short.true_rate()


class BadStarts(Walk):
    """It falls at the last step, if it began in a corner: a chance of 0.02 squared."""

    observation_space = spaces.Box(0, 1, (2,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.start, self.lock = self.np_random.random(2), threading.Lock()  # It cannot be copied.
        return self.start, {}

    def step(self, action):
        self.steps += 1
        return self.start, 1.0, self.steps == 50, False, {"crashed": self.steps == 50 and self.start.min() > 0.98}


@pytest.mark.slow
def test_a_search_over_starts_needs_no_copies():
    result = handrail.evaluate(straight, BadStarts, rare=True, steps=250_000)
    assert result.rare["method"] == "a search over starts" and result.rare["saving"] > 5
    assert covers(result, 0.02**2)


class Bowl(gymnasium.Env):
    """Each step costs more, the nearer that the start is to one point."""

    observation_space, action_space = spaces.Box(-1, 1, (2,), np.float64), spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.start, self.steps = self.np_random.uniform(-1, 1, 2), 0
        return self.start, {}

    def step(self, action):
        self.steps += 1
        return self.start, float(np.hypot(*(self.start - 0.3))) / 40, False, self.steps == 40, {}


def test_a_limit_on_a_total_is_approached_by_its_margin():
    result = handrail.evaluate(straight, Bowl, failure="reward<0.03", rare=True, steps=150_000)
    assert result.rare["method"] == "a search over starts" and covers(result, np.pi * 0.03**2 / 4)
    assert result.rare["distrust"] is None and result.rare["saving"] > 5


class Locked(Walk):
    def __init__(self):
        self.lock = threading.Lock()


class Lightning(Walk):
    """Its commonest failure strikes without warning."""

    def step(self, action):
        observation, reward, fell, is_over, _ = super().step(action)
        fell |= self.steps == 1 and self.np_random.random() < 0.002
        return observation, reward, fell, is_over, {"crashed": fell}


def test_without_copies_the_bound_is_a_plain_one_and_says_so():
    result = handrail.evaluate(straight, Locked, rare=True, episodes=1500)
    assert result.rare["distrust"] and covers(result, Walk.true_rate()) and result.failure_rate.high < 0.03
    assert "cannot be copied" in str(result) and "the bound is from plain episodes" in repr(result)


@pytest.mark.slow
def test_a_gate_never_passes_on_the_estimate():
    result = handrail.evaluate(straight, Walk, rare=True, steps=80_000, max_failure_rate=0.002, episodes=200)
    assert result.failure_rate.high < 0.002
    assert result.verdict == "undecided" and "passes only on plain episodes" in repr(result)
    result = handrail.evaluate(straight, Lightning, rare=True, steps=60_000, max_failure_rate=0.001, episodes=200)
    assert result.verdict != "pass"


@pytest.mark.slow
def test_a_gate_fails_on_it_without_a_million_episodes():
    result = handrail.evaluate(straight, Walk, rare=True, steps=80_000, max_failure_rate=1e-5)
    assert result.verdict == "fail" and "above the limit of 0.001%" in repr(result) and result.steps < 85_000


def test_a_gates_own_episodes_can_contradict_the_estimate():
    estimate = RareEstimate(0.95, found=40, plain=1000, seeds=10_000, weights=[0.01] * 40)
    estimate.check_against(2, 50_000)
    assert estimate.rate.high < 1e-4
    estimate.check_against(50, 50_000)
    assert estimate.distrust.startswith("Plain episodes failed more often") and estimate.rate.high > 1e-3


def test_few_unguided_finds_leave_room_for_other_kinds_of_failure():
    def high(blind):
        return RareEstimate(0.95, found=90, found_blind=blind, plain=3000, seeds=10**4, weights=[0.01] * 40).rate.high

    assert high(3) == pytest.approx(2.71 * high(None), rel=0.01) and high(None) < high(60) < 1.06 * high(None)
    assert high(0) == pytest.approx(3.69 / 3000, rel=0.01)  # The plain bound.


def test_after_ctrl_c_in_the_search_the_gate_is_undecided():
    stop_at = Walk.steps_taken + 3000

    def impatient(observation):
        if Walk.steps_taken > stop_at:
            raise KeyboardInterrupt
        return 0

    assert handrail.evaluate(impatient, Walk, rare=True, max_failure_rate=0.01).verdict == "undecided"


def test_common_failures_are_simply_counted():
    result = handrail.evaluate(failing(0.3), Coin, rare=True)
    assert result.rare["distrust"] == "Failures are not rare" and 200 < len(result.episodes) < 1000
    assert result.failure_rate.value == result.episodes["failure"].mean() and covers(result, 0.3)


def test_a_policy_that_cannot_fail_gets_a_bound_and_no_estimate():
    result = handrail.evaluate(failing(0), Coin, rare=True, episodes=2000)
    assert result.rare["distrust"] == "The search found no failure"
    assert result.failure_rate.value == 0 and 0.001 < result.failure_rate.high < 0.01


def test_no_signal_is_no_rate():
    result = handrail.evaluate(straight, "CartPole-v1", rare=True, episodes=700)
    assert result.failure_rate is None and "How often it fails is unknown" in repr(result)


def test_a_vector_environment_falls_back():
    envs = gymnasium.wrappers.vector.RecordEpisodeStatistics(gymnasium.vector.SyncVectorEnv([Walk] * 4))
    result = handrail.evaluate(straight, envs, rare=True, episodes=700)
    assert "cannot be stepped apart" in repr(result) and len(result.episodes) > 600


def test_ctrl_c_keeps_the_estimate_and_the_cases(tmp_path):
    stop_at = Walk.steps_taken + 70_000

    def impatient(observation):
        if Walk.steps_taken > stop_at:
            raise KeyboardInterrupt
        return 0

    result = handrail.evaluate(impatient, Walk, rare=True, steps=100_000, save_failures=tmp_path)
    assert result.interrupted and covers(result, Walk.true_rate()) and any(tmp_path.iterdir())
    assert result.to_json()["rare"]["found"] > 30
    result.write_report(tmp_path / "report.html")


@pytest.mark.slow
def test_workers_and_the_command_find_the_same(walked, handrail_cli):
    options = "--rare", "--steps", 100_000, "--workers", 2, "--json"
    code, out, _ = handrail_cli("evaluate", "toys:straight", "--env", "toys:Walk", *options)
    assert code == 0 and json.loads(out)["failure_rate"] == walked[0].failure_rate._asdict()


def test_steps_alone_are_refused():
    with pytest.raises(handrail.HandrailError, match="budget of --rare"):
        handrail.evaluate(straight, Walk, steps=1000)


@pytest.mark.parametrize("spread", [0, 0.7])
def test_the_interval_for_weighted_failures_covers(spread):
    rng, truth = np.random.default_rng(0), 30 * np.exp(spread**2 / 2) / 1e6
    rates = [weighted_rate(rng.lognormal(0, spread, rng.poisson(30)), 10**6, 0.95) for _ in range(2000)]
    assert 0.945 < np.mean([each.low <= truth <= each.high for each in rates]) < 0.99
