"""Copies of a task whose state can be saved and restored."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import Space
from gymnasium.utils.env_checker import data_equivalence

from handrail.core.errors import HandrailError
from handrail.core.signals import Count, Signal, SignalSource
from handrail.evaluation.environments import action_names
from handrail.evaluation.snapshots import can_be_copied, copy_env, reseed

Step = tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, np.ndarray]]
"""As a vector environment gives it, with `collided` in its info."""


class Simulator(ABC):
    """Runs one copy for each seed that it is given. Copies with the same seed draw the same random numbers."""

    single_observation_space: Space[Any]
    single_action_space: Space[Any]
    action_names: Sequence[str] | None = None
    width: int
    """The most copies that it runs at once."""
    method: str
    """How it returns to a state, in words."""
    reports_collisions = True
    is_stochastic: bool
    """Whether a step has used random numbers."""

    @abstractmethod
    def reset(self, seeds: np.ndarray) -> Any:
        """Begin episodes, and return their observations."""

    @abstractmethod
    def restore(self, saved: Sequence[Any], seeds: np.ndarray) -> None: ...

    @abstractmethod
    def step(self, actions: np.ndarray) -> Step:
        """What it says of a copy whose episode has ended means nothing."""

    @abstractmethod
    def save(self, copy: int) -> Any: ...

    @abstractmethod
    def picture(self, saved: Any) -> np.ndarray | None: ...


class _Saved(NamedTuple):
    seed: int
    actions: tuple[Any, ...]
    observation: Any
    collisions: Count
    copy: gymnasium.Env[Any, Any] | None


class EnvironmentSimulator(Simulator):
    """Any Gymnasium environment: by copying it if that proves faithful, or else by replaying its seed and actions."""

    width = 1

    def __init__(self, environment: gymnasium.Env[Any, Any], collision: SignalSource = None) -> None:
        self._original = self._live = environment
        self.single_observation_space, self.single_action_space = (
            environment.observation_space,
            environment.action_space,
        )
        self._collision, self.is_stochastic = Signal("collision", collision), False
        self.action_names = action_names(environment) or None
        self._copies = can_be_copied(environment)
        self.method = "a copy that was tested to be faithful" if self._copies else "replaying its seed and actions"

    @property
    def reports_collisions(self) -> bool:  # type: ignore[override]
        return self._collision.seen

    def reset(self, seeds: np.ndarray) -> Any:
        self._live, self._seed, self._count = self._original, int(seeds[0]) % 2**31, Count()
        self._taken: list[Any] = []
        self._observation, _ = self._live.reset(seed=self._seed)
        return _as_batch(self._observation)

    def restore(self, saved: Sequence[_Saved], seeds: np.ndarray) -> None:
        (state,) = saved
        if state.copy:
            self._live = copy_env(state.copy)
        else:
            self._replay(state)
        self._taken, self._count = [], deepcopy(state.collisions)
        reseed(self._live, int(seeds[0]))  # Or every rollout would be the same.

    def step(self, actions: np.ndarray) -> Step:
        action, before = actions[0] if actions.ndim > 1 else actions[0].item(), self._count.total
        self._taken.append(action)
        rng = self._live.unwrapped.np_random.bit_generator.state
        self._observation, reward, terminated, truncated, info = self._live.step(action)
        self.is_stochastic |= not data_equivalence(rng, self._live.unwrapped.np_random.bit_generator.state, exact=True)
        self._collision.count(self._count, self._observation, float(reward), (terminated, truncated), info)
        ends, infos = np.array([[terminated], [truncated]], bool), {"collided": np.array([self._count.total > before])}
        return _as_batch(self._observation), np.array([float(reward)]), ends[0], ends[1], infos

    def save(self, copy: int) -> _Saved:
        taken, env = ((), copy_env(self._live)) if self._copies else (tuple(self._taken), None)
        return _Saved(self._seed, taken, *deepcopy((self._observation, self._count)), env)

    def picture(self, saved: _Saved) -> np.ndarray | None:
        if self._original.render_mode != "rgb_array":
            return None
        self.restore([saved], np.zeros(1))
        try:
            return np.asarray(self._live.render())
        except Exception:  # The report is worth having without pygame, or without a screen for MuJoCo.
            return None

    def _replay(self, state: _Saved) -> None:
        observation, _ = self._live.reset(seed=state.seed)
        for action in state.actions:
            observation, *_ = self._live.step(action)
        if not data_equivalence(observation, state.observation, exact=True):
            raise HandrailError(
                "the environment cannot be put back in a state: a copy of it behaves differently, and so does a "
                "replay of the same seed and actions. Draw all its random numbers from self.np_random"
            )


def _as_batch(observation: Any) -> Any:
    if isinstance(observation, Mapping):
        return {key: np.array(part)[None] for key, part in observation.items()}
    return np.array(observation)[None]
