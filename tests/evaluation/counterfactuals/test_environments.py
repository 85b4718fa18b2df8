import random

import gymnasium
import numpy as np
import pytest
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3 import PPO, SAC

import handrail


class Ledge(gymnasium.Env):
    """Walk five steps, each paying 1. At the third, action 1 is a fall, with this chance."""

    observation_space, action_space = gymnasium.spaces.Box(0, 5, (1,)), gymnasium.spaces.Discrete(2)

    def __init__(self, chance=1.0):
        self.chance = chance

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        falls = bool(self.place == 2 and action == 1 and self.np_random.random() < self.chance)
        self.place += 1
        return np.float32([self.place]), float(not falls), falls or self.place == 5, False, {"crashed": falls}


class Amnesiac(Ledge):
    """Its copy has never been stepped."""

    def __deepcopy__(self, memo):
        fresh = type(self)(self.chance)
        fresh.reset()
        return fresh


class Unruly(Amnesiac):
    def step(self, action):
        observation, *rest = super().step(action)
        return observation + np.float32(random.random() / 10), *rest


def careful(observations):
    return np.tile([1.0, 0.0], (len(observations), 1))


@pytest.mark.parametrize(("kind", "method"), [(Ledge, "copy"), (Amnesiac, "replay")])
def test_copying_and_replaying_both_find_the_ledge(kind, method):
    found = handrail.what_if(careful, kind(), discount=1, states=20)
    assert method in found.to_json()["method"]
    # A fall loses the last three rewards, and one random action in two is a fall.
    np.testing.assert_array_equal(found.criticality, 1.5 * (found.observations[:, 0] == 2))


@pytest.mark.parametrize("kind", [Ledge, Amnesiac])
def test_each_rollout_has_luck_of_its_own(kind):
    found = handrail.what_if(careful, kind(0.3), discount=1, states=12, rollouts=100, longest_lapse=1)
    states = found.to_json()["states"]
    chances = np.array([states[index]["collision_chances"][1] for index in np.flatnonzero(found.observations == 2)])
    assert chances[:, 0].mean() == pytest.approx(0.3, abs=0.08)
    assert (chances[:, 2] - chances[:, 1] > 0.1).all()


def test_a_disaster_too_rare_for_two_rollouts_is_not_called_impossible():
    found = handrail.what_if(careful, Ledge(0.01), discount=1, states=8, rollouts=300, longest_lapse=1)
    assert not found.to_json()["is_exact"]
    assert found.criticality.max() > 0


def test_a_policy_that_samples_has_the_same_luck_after_each_action():
    class Flat(Ledge):
        def step(self, action):
            self.place += 1
            return np.zeros(1, np.float32), float(action), self.place == 5, False, {}

    found = handrail.what_if(PPO("MlpPolicy", Flat(), seed=0), Flat(), states=4, rollouts=3, longest_lapse=1)
    np.testing.assert_allclose(found.criticality, 0.5)


def test_an_environment_that_cannot_be_restored_is_refused():
    with pytest.raises(handrail.HandrailError, match="cannot be put back"):
        handrail.what_if(careful, Unruly(), states=10)


def test_ppo_gets_a_criticality_in_cartpole():
    model = PPO("MlpPolicy", "CartPole-v1", seed=0, gamma=0.9)
    whole = handrail.what_if(model, "CartPole-v1", states=6, rollouts=3, longest_lapse=1).to_json()
    assert (whole["settings"]["discount"], whole["is_exact"], list(whole["agreement"])) == (
        0.9,
        False,
        ["decisiveness"],
    )
    assert whole["states"][0]["collision_chances"] is None
    assert max(state["criticality"][0] for state in whole["states"]) > 0


def test_continuous_actions_are_sampled():
    model, env = (
        SAC("MlpPolicy", "Pendulum-v1", seed=0, buffer_size=1),
        gymnasium.make("Pendulum-v1", max_episode_steps=5),
    )
    whole = handrail.what_if(model, env, states=4, horizon=1, greedy=True).to_json()
    for state in whole["states"]:  # A first step's reward differs only by the cost of its torque.
        costs = 0.001 * np.ravel(state["actions"]) ** 2
        np.testing.assert_allclose([loss for loss, *_ in state["losses"]], costs - costs[0], atol=1e-6)
    assert "q_variance" in whole["agreement"]


def test_one_blind_spot_seen_many_times_is_the_evidence_of_one():
    def heedless(observations):
        return np.where(observations == 2, [0.1, 0.0], [1.0, 0.0])

    (finding,) = handrail.what_if(heedless, Ledge(), discount=1, states=100, rollouts=2, longest_lapse=1).findings
    assert "(1 without repeats)" in finding.message
    assert finding.evidence["share"] == "1 [0.025, 1]"


class NotANumber(Ledge):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward or np.nan, *rest


def test_nan_is_refused_where_it_would_pass_for_no_blind_spots():
    with pytest.raises(handrail.HandrailError, match="rewards are NaN"):
        handrail.what_if(careful, NotANumber(), states=20)
    with pytest.raises(handrail.HandrailError, match="scores are NaN"):
        handrail.what_if(lambda seen: np.where(seen == 2, np.nan, careful(seen)), Ledge(), states=20)


def test_a_masked_policy_is_refused_where_rollouts_would_misplay_it():
    with pytest.raises(handrail.HandrailError, match="mask"):
        handrail.what_if(MaskablePPO("MlpPolicy", Ledge()), Ledge())


def test_a_recurrent_policy_is_rolled_out_with_its_memory():
    result = handrail.what_if(RecurrentPPO("MlpLstmPolicy", Ledge(), seed=0), Ledge(), states=6, rollouts=2)
    assert result.criticality.shape == (6,) and np.isfinite(result.criticality).all()


def test_a_function_reads_dicts_and_an_environment_without_pictures_gets_a_report(tmp_path, monkeypatch):
    def in_parts():
        space = gymnasium.spaces.Dict(place=Ledge.observation_space)
        return gymnasium.wrappers.TransformObservation(Ledge(), lambda seen: {"place": seen}, space)

    monkeypatch.setitem(gymnasium.registry, "Ledge-v0", gymnasium.envs.registration.EnvSpec("Ledge-v0", in_parts))
    found = handrail.what_if(careful, "Ledge-v0", discount=1, states=20)
    found.write_report(tmp_path / "report.html")
    assert "1.5" in (tmp_path / "report.html").read_text()
    assert (found.criticality.max(), found.to_json()["tolerance"]) == (1.5, 0.5)
