"""Gymnasium's single and vector interfaces over any of our worlds."""

from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from handrail.errors import HandrailError
from handrail.worlds.catalog import world_settings
from handrail.worlds.compilation import compiled
from handrail.worlds.highway.settings import HighwaySettings
from handrail.worlds.world import Outcome, World

_RENDERING = {"render_modes": ["rgb_array"], "render_fps": 10}


def _spaces(world: World) -> tuple[gymnasium.spaces.Box, gymnasium.spaces.Discrete]:
    low, high = world.observation_range
    observations = gymnasium.spaces.Box(low, high, world.observation_shape, np.float32)
    return observations, gymnasium.spaces.Discrete(len(world.action_names))


def _draw_key(generator: np.random.Generator, *batch: int) -> np.ndarray:
    return generator.integers(2**32, size=(*batch, 2), dtype=np.uint32)


@jax.jit
def _reset(world: World, key: jax.Array) -> tuple[Any, jax.Array]:
    state = world.reset(key)
    return state, world.observe(state)


@compiled()
def _step(world: World, state: Any, action: Any, key: Any) -> tuple[Any, jax.Array, Outcome]:
    state, outcome = world.step(state, action, key)
    return state, world.observe(state), outcome


_reset_batch = jax.jit(jax.vmap(_reset, in_axes=(None, 0)))


@compiled()
def _step_batch(world: World, states: Any, actions: Any, restart: Any, keys: Any) -> tuple[Any, jax.Array, Outcome]:
    def step_or_restart(state: Any, action: jax.Array, restart: jax.Array, key: jax.Array) -> Any:
        stepped, outcome = world.step(state, action, key)
        restarted = (world.reset(key), jax.tree.map(jnp.zeros_like, outcome))
        state, outcome = jax.tree.map(lambda a, b: jnp.where(restart, a, b), restarted, (stepped, outcome))
        return state, world.observe(state), outcome

    return jax.vmap(step_or_restart)(states, actions, restart, keys)


class WorldEnv(gymnasium.Env[np.ndarray, Any]):
    """One copy of a world. Keyword arguments are its settings; `info` counts `goal` and `collision`."""

    metadata = _RENDERING

    def __init__(self, name: str, render_mode: str | None = None, **settings: Any) -> None:
        resolved = world_settings({"name": name, **settings})
        self.world = resolved.build()
        self.observation_space, self.action_space = _spaces(self.world)
        self.render_mode = render_mode
        self.state: Any = None
        if isinstance(resolved, HighwaySettings):
            self.road_settings = resolved.road

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.state, observation = _reset(self.world, _draw_key(self.np_random))
        return np.array(observation), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if not 0 <= action < len(self.world.action_names):
            raise HandrailError(f"action {action} is not in {self.action_space}")
        self.state, observation, outcome = _step(self.world, self.state, np.int32(action), _draw_key(self.np_random))
        reward, terminated, truncated, goal, collision = (np.asarray(part).item() for part in outcome)
        info = {"goal": int(goal), "collision": int(collision)}
        return np.array(observation), reward, terminated, truncated, info

    def render(self) -> Any:
        return self.world.draw(self.state).picture() if self.render_mode == "rgb_array" else None


class WorldVectorEnv(VectorEnv):
    """Many copies stepped in one compiled call, restarting on the step after an episode ends."""

    metadata = {**_RENDERING, "autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012

    def __init__(self, name: str, num_envs: int = 1, render_mode: str | None = None, **settings: Any) -> None:
        self.world = world_settings({"name": name, **settings}).build()
        self.num_envs, self.render_mode = num_envs, render_mode
        self.single_observation_space, self.single_action_space = _spaces(self.world)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.states: Any = None
        self._ended = np.zeros(num_envs, bool)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.states, observations = _reset_batch(self.world, _draw_key(self.np_random, self.num_envs))
        self._ended = np.zeros(self.num_envs, bool)
        return np.array(observations), {}

    def step(self, actions: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        actions = np.asarray(actions)
        if not self.action_space.contains(actions):
            raise HandrailError(f"actions {actions} are not in {self.action_space}")
        keys = _draw_key(self.np_random, self.num_envs)
        self.states, observations, outcome = _step_batch(
            self.world, self.states, actions.astype(np.int32), self._ended, keys
        )
        rewards, terminated, truncated, goals, collisions = (np.array(part) for part in outcome)
        self._ended = terminated | truncated
        present = np.ones(self.num_envs, bool)
        info = {"goal": goals.astype(int), "_goal": present, "collision": collisions.astype(int), "_collision": present}
        return np.array(observations), rewards.astype(float), terminated, truncated, info

    def render(self) -> Any:
        if self.render_mode != "rgb_array":
            return None
        states = jax.device_get(self.states)
        return tuple(
            self.world.draw(jax.tree.map(lambda leaf, copy=copy: leaf[copy], states)).picture()
            for copy in range(self.num_envs)
        )
