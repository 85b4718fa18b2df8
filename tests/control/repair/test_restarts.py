import threading

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from toys import Ledge, Walk, straight, walk_on

import handrail


class Counted(Ledge):
    taken = 0

    def step(self, action):
        Counted.taken += 1
        return super().step(action)


class Locked(Counted):
    def __init__(self):
        super().__init__()
        self.lock = threading.Lock()


def episodes(env, policy, count):
    """Each one's first observation, whether it was a restart, its rewards and whether it was truncated."""
    for number in range(count):
        first, info = observation, _ = env.reset(seed=None if number else 0)
        rewards, ends = [], [False]
        while not any(ends):
            observation, reward, *ends, _ = env.step(policy(observation))
            rewards.append(reward)
        yield first, "restarted" in info, rewards, ends[1]


@pytest.mark.parametrize("kind", [Counted, Locked])
def test_restarts_settle_at_the_last_chance(kind):
    """The policy stops in time only when it is restarted, and nothing helps from place 5 on."""
    env, before = handrail.RestartBeforeFailures(kind(), penalty=10), Counted.taken
    played = list(episodes(env, lambda _: int(env._point is None), 400))
    places = [first[0] for first, is_restart, _, _ in played if is_restart]
    assert len(places) == env.restarts > 40
    assert np.isin(places[len(places) // 2 :], [3, 5]).mean() > 0.8  # The rungs on either side of it.
    assert all(rewards == [1] * 7 + [-9] for _, is_restart, rewards, _ in played if not is_restart)
    assert 0 <= env.steps - (Counted.taken - before) <= 72


def test_without_copies_few_steps_go_on_returning():
    env = handrail.RestartBeforeFailures(Locked(), share=0.9)
    learned_from = sum(len(rewards) for _, _, rewards, _ in episodes(env, walk_on, 500))
    assert learned_from > 0.85 * env.steps


def test_saved_cases_are_restarted_with_fresh_noise_and_cut_short(tmp_path, monkeypatch):
    monkeypatch.setattr(Walk, "limit", 8)
    handrail.evaluate(straight, Walk, episodes=30, save_failures=tmp_path)
    env = handrail.RestartBeforeFailures(Walk(), share=0.9, cases=tmp_path)
    restarts = [each for each in episodes(env, straight, 100) if each[1]]
    assert len(restarts) > 30 and np.median([abs(first[0]) for first, *_ in restarts]) > 5
    assert 0.2 < np.mean([is_cut for *_, is_cut in restarts]) < 0.9


def test_a_seed_gives_the_ordinary_episode():
    env = handrail.RestartBeforeFailures(gymnasium.make("CartPole-v1"), "terminated", share=0.99)
    list(episodes(env, straight, 5))
    np.testing.assert_array_equal(env.reset(seed=3)[0], gymnasium.make("CartPole-v1").reset(seed=3)[0])


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_it_is_a_proper_wrapper():
    check_env(handrail.RestartBeforeFailures(gymnasium.make("CartPole-v1"), "terminated"), skip_render_check=True)
    with pytest.raises(handrail.HandrailError, match="wrap each copy"):
        handrail.RestartBeforeFailures(gymnasium.make_vec("CartPole-v1", 2))
    with pytest.raises(handrail.HandrailError, match="share"):
        handrail.RestartBeforeFailures(Ledge(), share=50)


def test_a_signal_that_never_comes_is_warned_of():
    env = handrail.RestartBeforeFailures(gymnasium.make("CartPole-v1"))
    with pytest.warns(handrail.HandrailWarning, match="no failure signal"):
        list(episodes(env, straight, 101))
