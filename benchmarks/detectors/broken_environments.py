"""Mistakes in an environment, as wrappers. Each takes a strength."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from gymnasium.wrappers import TransformAction, TransformObservation, TransformReward


def _unbounded(env) -> Box:
    return Box(-np.inf, np.inf, env.observation_space.shape, np.float32)


def offset_feature(env, size: float):
    """One feature is in other units, such as pascals, and lies around this size."""
    scale, offset = np.ones(env.observation_space.shape, np.float32), np.zeros(env.observation_space.shape, np.float32)
    scale[0], offset[0] = size / 10, size
    return TransformObservation(env, lambda seen: np.float32(seen * scale + offset), _unbounded(env))


def constant_observation(env, _):
    first = np.zeros_like(env.observation_space.sample())
    return TransformObservation(env, lambda seen: first.copy()[()], env.observation_space)


def shifted_actions(env, low: float):
    """The actions run from `low` to seven times that, as a thermostat's might."""
    old, new = env.action_space, Box(low, 7 * low, env.action_space.shape, np.float32)
    return TransformAction(env, lambda action: old.low + (action - low) / (6 * low) * (old.high - old.low), new)


def wide_actions(env, size: float):
    old, new = env.action_space, Box(-size, size, env.action_space.shape, np.float32)
    return TransformAction(env, lambda action: action / size * old.high, new)


def flipped_reward(env, _):
    return TransformReward(env, lambda reward: -reward)


def noisy_reward(env, size: float):
    return TransformReward(env, lambda reward: reward + env.np_random.normal(0, size))


class Fault(gymnasium.Wrapper):
    def __init__(self, env, strength) -> None:
        super().__init__(env)
        self.strength, self.steps = strength, 0


class BrokenSensor(Fault):
    """After this many steps of one copy, a feature is NaN."""

    def step(self, action):
        seen, *rest = self.env.step(action)
        self.steps += 1
        if self.steps == self.strength:
            seen[-1] = np.nan
        return seen, *rest


class ExplodingTerm(Fault):
    """After this many steps of one copy, a small penalty is divided by next to nothing."""

    def step(self, action):
        seen, reward, *ends, info = self.env.step(action)
        self.steps += 1
        term = -1e30 if self.steps == self.strength else -1e-4
        return seen, reward + term, *ends, {**info, "reward_smoothness": term}


class StaleObservation(Fault):
    """The observation is that of the episode's start."""

    def reset(self, **options):
        self.first, info = self.env.reset(**options)
        return self.first, info

    def step(self, action):
        return self.first, *self.env.step(action)[1:]


class PaysNearTheGoal(Fault):
    def __init__(self, env, strength, is_near) -> None:
        super().__init__(env, strength)
        self.is_near = is_near

    def step(self, action):
        seen, reward, *ends, info = self.env.step(action)
        term = self.strength * self.is_near(self.unwrapped)
        return seen, reward + term, *ends, {**info, "reward_near": term}


class KeepsItsClock(Fault):
    """`reset` forgets the step counter."""

    def step(self, action):
        seen, reward, terminated, truncated, info = self.env.step(action)
        self.steps += 1
        return seen, reward, terminated, truncated or self.steps >= self.strength, info


class NeverEnds(Fault):
    def step(self, action):
        seen, reward, _, _, info = self.env.step(action)
        return seen, reward, False, False, info


class LimitAsTermination(Fault):
    def step(self, action):
        seen, reward, terminated, truncated, info = self.env.step(action)
        return seen, reward, terminated or truncated, False, info
