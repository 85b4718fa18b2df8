"""Our own worlds, in which a state is a value and a thousand copies step at once."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Self, cast

import jax
import numpy as np
from gymnasium import spaces

from handrail.evaluation.counterfactuals.simulator import Simulator, Step
from handrail.lab.worlds.catalog import world_settings
from handrail.lab.worlds.compilation import compiled
from handrail.lab.worlds.world import World

_FITS_IN_CACHE = 64


class WorldSimulator(Simulator):
    width, method = 1024, "copying the world's state"
    _keys: np.ndarray

    def __init__(self, world: World) -> None:
        self.world, self.action_names = world, world.action_names
        self.single_observation_space = spaces.Box(*world.observation_range, world.observation_shape, np.float32)
        self.single_action_space = spaces.Discrete(len(world.action_names))

    @classmethod
    def from_settings(cls, table: Mapping[str, Any]) -> Self:
        return cls(world_settings(table).build())

    @cached_property
    def is_stochastic(self) -> bool:  # type: ignore[override]
        world, key = self.world, jax.random.PRNGKey(0)
        return "random_bits" in str(jax.make_jaxpr(world.step)(jax.eval_shape(world.reset, key), 0, key))

    def reset(self, seeds: np.ndarray) -> np.ndarray:
        self._begin(seeds)
        self._states = _reset(self.world, self._keys)
        return np.asarray(_observe(self.world, self._states))[: self._count]

    def restore(self, saved: Sequence[Any], seeds: np.ndarray) -> None:
        self._begin(seeds)
        distinct = {id(state): state for state in saved}
        places = {key: place for place, key in enumerate(distinct)}
        rows = self._padded(np.array([places[id(state)] for state in saved]))
        self._states = jax.tree.map(lambda *leaves: np.stack(leaves)[rows], *distinct.values())

    def step(self, actions: np.ndarray) -> Step:
        self._keys = self._keys + np.array([0, 1], np.uint32)
        self._states, step = _step(self.world, self._states, self._padded(actions.astype(np.int32)), self._keys)
        *transition, collided = (np.asarray(part)[: self._count] for part in step)
        return cast(Step, (*transition, {"collided": collided}))

    def save(self, copy: int) -> Any:
        return jax.tree.map(lambda leaf: np.array(np.asarray(leaf)[copy]), self._states)

    def save_all(self) -> Any:
        """Every copy's state, as one batch."""
        return self._states

    def picture(self, saved: Any) -> np.ndarray:
        return self.world.draw(saved).picture()

    def _begin(self, seeds: np.ndarray) -> None:
        self._count = len(seeds)
        self._keys = self._padded(np.ascontiguousarray(seeds, np.uint64).view(np.uint32).reshape(-1, 2))

    def _padded(self, rows: np.ndarray) -> np.ndarray:
        """To a power of four, because each size of batch is compiled afresh."""
        size = max(_FITS_IN_CACHE, 4 ** (((self._count - 1).bit_length() + 1) // 2))
        return np.resize(rows, (size, *rows.shape[1:]))


_reset = jax.jit(jax.vmap(lambda world, key: world.reset(key), in_axes=(None, 0)))
_observe = jax.jit(jax.vmap(lambda world, state: world.observe(state), in_axes=(None, 0)))


@compiled()
def _step(world: World, states: Any, actions: Any, keys: Any) -> tuple[Any, tuple[Any, ...]]:
    def step(copy: Any) -> tuple[Any, tuple[Any, ...]]:
        state, outcome = world.step(*copy)
        return state, (
            world.observe(state),
            outcome.reward,
            outcome.terminated,
            outcome.truncated,
            outcome.collision > 0,
        )

    # By hand, because `batch_size` cannot split a leaf that is empty, as a crowd's may be.
    count, batches = len(actions), len(actions) // _FITS_IN_CACHE
    split = jax.tree.map(lambda leaf: leaf.reshape(batches, _FITS_IN_CACHE, *leaf.shape[1:]), (states, actions, keys))
    return jax.tree.map(lambda leaf: leaf.reshape(count, *leaf.shape[2:]), jax.lax.map(jax.vmap(step), split))
