"""The tasks on which the search was tuned. Each fails about once in 10,000 episodes."""

import gymnasium
import numpy as np
from common_tasks import Gusts
from gymnasium import spaces
from scipy import stats
from task import Task

import handrail


class Drift(gymnasium.Env):
    """A value is pulled towards 0 and pushed by noise, and must stay within a limit. Other features only distract."""

    action_space = spaces.Discrete(2)

    def __init__(self, pull, limit, steps, distractions=0):
        self.pull, self.limit, self.steps = pull, limit, steps
        self.observation_space = spaces.Box(-np.inf, np.inf, (1 + distractions,), np.float64)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.values, self.step_count = np.zeros(self.observation_space.shape), 0
        return self.values, {}

    def step(self, action):
        self.values = (1 - self.pull) * self.values + self.np_random.standard_normal(len(self.values))
        self.step_count += 1
        fell = abs(self.values[0]) > self.limit
        return self.values, 1.0, fell, self.step_count == self.steps, {"collision": fell}

    def exact_rate(self):
        edges = np.linspace(-self.limit, self.limit, 1002)
        middles = (edges[1:] + edges[:-1]) / 2
        moves = np.diff(stats.norm.cdf(edges - (1 - self.pull) * middles[:, None]))
        return 1 - np.linalg.matrix_power(moves, self.steps)[500].sum()


def _drift(*settings):
    idle = handrail.load_policy(lambda seen: np.zeros((len(seen), 2)))
    return Task(idle, lambda: Drift(*settings), None, Drift(*settings).exact_rate)


def walk() -> Task:
    return _drift(0, 27.5, 50)


def drift() -> Task:
    return _drift(0.1, 11, 100, 7)


class Ramp(gymnasium.ObservationWrapper):
    """What matters is a ripple on a large movement."""

    def observation(self, observation):
        return self.unwrapped.step_count * np.array([1.0, -1.0]) + 0.03 * observation


def ramp() -> Task:
    task = _drift(0, 22, 30, 1)
    return task._replace(env=lambda: Ramp(task.env()))


class WideStarts(gymnasium.Wrapper):
    def reset(self, seed=None, options=None):
        return self.env.reset(seed=seed, options={"low": -_WIDTH, "high": _WIDTH})


_WEIGHTS, _WIDTH, _GUST = np.array([0.1, 0.5, 5, 1]), 0.2061, 0.32


def _balancing():
    return handrail.load_policy(lambda seen: (seen @ _WEIGHTS)[:, None] * [0, 1])


def _brute_force(width, gust, steps, episodes=2_000_000):
    envs, rng, failures = gymnasium.make_vec("CartPole-v1", 10_000), np.random.default_rng(0), 0
    for seed in range(episodes // envs.num_envs):
        (seen, _), fell = envs.reset(seed=seed, options={"low": -width, "high": width}), False
        for _ in range(steps):
            shoved = np.flatnonzero(rng.random(envs.num_envs) < 0.05)
            envs.state[3, shoved] += rng.normal(0, gust, len(shoved))
            seen, _, terminated, _, _ = envs.step((seen @ _WEIGHTS > 0).astype(int))
            fell = fell | terminated
        failures += fell.sum()
    return failures / episodes


def wide_starts() -> Task:
    def make():
        return WideStarts(gymnasium.make("CartPole-v1", max_episode_steps=100))

    return Task(_balancing(), make, "terminated", lambda: _brute_force(_WIDTH, 0, 100))


def gusts() -> Task:
    def make():
        return Gusts(gymnasium.make("CartPole-v1", max_episode_steps=100), size=_GUST)

    return Task(_balancing(), make, "terminated", lambda: _brute_force(0.05, _GUST, 100))


TOYS = {each.__name__: each for each in (walk, drift, ramp, wide_starts, gusts)}
