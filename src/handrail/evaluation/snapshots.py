"""Copy an environment in mid-episode, and give the copy random numbers of its own."""

import random
from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils import EzPickle
from gymnasium.utils.env_checker import data_equivalence

from handrail.evaluation.environments import wrappers_of

Env = gymnasium.Env[Any, Any]

_TRIALS, _TRIAL_STEPS = 3, 12
COPY_TEST_STEPS = 2 * _TRIALS * _TRIAL_STEPS
"""The most that `can_be_copied` takes."""

_GENERATORS = np.random.Generator, np.random.RandomState, random.Random


def copy_env(env: Env) -> Env:
    """A deep copy that shares the spaces and the spec, which are most of the cost and none of the state."""
    inner = env.unwrapped
    memo: dict[int, Any] = {id(each): each for each in _attributes(env) if isinstance(each, gymnasium.Space | EnvSpec)}
    if isinstance(inner, EzPickle):  # As MuJoCo's are. Left to itself, it would be made anew from its arguments.
        memo[id(inner)] = copied = object.__new__(type(inner))
        vars(copied).update(deepcopy(vars(inner), memo))
    return deepcopy(env, memo)


def can_be_copied(env: Env) -> bool:
    """Whether a copy goes on exactly as the original does. It plays a few steps, so reset the environment after."""
    return all(_copies_faithfully(env, seed) for seed in range(_TRIALS))


def reseed(env: Env, seed: int) -> None:
    """Seed every generator that it or a wrapper holds. In place, since its parts may share them."""
    generators = [env.unwrapped.np_random, *(each for each in _attributes(env) if isinstance(each, _GENERATORS))]
    for index, generator in enumerate({id(each): each for each in generators}.values()):
        own = [seed, index] if index else seed
        if isinstance(generator, np.random.Generator):
            generator.bit_generator.state = type(generator.bit_generator)(own).state
        else:
            generator.seed(int(np.random.SeedSequence(own).generate_state(1)[0]))


def _attributes(env: Env) -> list[Any]:
    return [value for layer in (*wrappers_of(env), env.unwrapped) for value in vars(layer).values()]


def _copies_faithfully(env: Env, seed: int) -> bool:
    space = deepcopy(env.action_space)
    space.seed(seed)
    first, *rest = (space.sample() for _ in range(_TRIAL_STEPS))
    env.reset(seed=seed)
    if any(env.step(first)[2:4]):
        env.reset(seed=seed)
    try:
        copied = _play_out(copy_env(env), rest)  # First, so that any state the two share spoils the original's.
    except Exception:  # The user's code may raise anything.
        return False
    return data_equivalence(copied, _play_out(env, rest), exact=True)


def _play_out(env: Env, actions: Sequence[Any]) -> tuple[Any, ...]:
    steps = []
    for action in actions:
        steps.append(deepcopy(env.step(action)[:4]))
        if any(steps[-1][2:]):
            break
    return tuple(steps)
