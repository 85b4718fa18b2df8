"""Our worlds as copies for `evaluate` and `fit_guard`, far faster than one environment for each."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from handrail.evaluation.reliability.copies import EnvCopies, Step
from handrail.lab.worlds.gym_adapters import WorldEnv


class WorldCopies(EnvCopies):
    """One of our worlds in one compiled call, each copy with a seed of its own."""

    width: int

    def __init__(self, settings: dict[str, Any], width: int = 64) -> None:
        self.width = width
        single = WorldEnv(settings["name"], config=settings)
        world, self.observation_space, self.action_space = single.world, single.observation_space, single.action_space

        def start(key: jax.Array) -> tuple[Any, jax.Array]:
            state = world.reset(key)
            return state, world.observe(state)

        def step(state: Any, action: jax.Array, key: jax.Array, number: int) -> tuple[Any, Any]:
            state, outcome = world.step(state, action, jax.random.fold_in(key, number))
            return state, (world.observe(state), outcome)

        self._start, self._step = jax.jit(jax.vmap(start)), jax.jit(jax.vmap(step, (0, 0, 0, None)))

    def reset(self, seeds: Sequence[int]) -> list[Any]:
        keys = [np.random.default_rng(seed).integers(2**32, size=2, dtype=np.uint32) for seed in seeds]
        self._keys, self._number = np.resize(keys, (self.width, 2)), 0
        self._states, observations = self._start(self._keys)
        return list(np.array(observations)[: len(seeds)])

    def step(self, actions: Mapping[int, Any]) -> list[Step]:
        chosen, self._number = np.zeros(self.width, np.int32), self._number + 1
        chosen[list(actions)] = list(actions.values())
        self._states, report = self._step(self._states, chosen, self._keys, self._number)
        observations, outcome = jax.tree.map(np.array, report)
        parts = outcome.reward, outcome.terminated, outcome.truncated, outcome.goal, outcome.collision
        rewards, ended, cut, goals, hits = (each.tolist() for each in parts)
        return [
            (observations[i], rewards[i], ended[i], cut[i], {"goal": goals[i], "collision": hits[i]}) for i in actions
        ]

    def get(self, name: str) -> Sequence[Any]:
        raise AttributeError(name)
