"""Play scripted episodes in the environment under test, within a budget of time."""

import time
from collections.abc import Iterable, Iterator
from copy import deepcopy
from dataclasses import dataclass, field
from itertools import count, repeat
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from handrail.core.errors import first_line
from handrail.core.signals import Count, Signal, SignalSource, reward_terms

MOST_STEPS = 2500
"""Of one episode. The longest time limit among Gymnasium's own tasks is 2,000."""
RANDOM = "random play"
_MOST_HELD_ACTIONS = 8


class Crash(Exception):
    """The environment raised an error."""


@dataclass
class Episode:
    seed: int
    way: str
    observations: list[np.ndarray] = field(default_factory=list)
    """As flat copies, from the reset on."""
    actions: list[Any] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    terms: dict[str, float] = field(default_factory=dict)
    terminated: bool = False
    truncated: bool = False
    success: bool | None = None
    failure: bool | None = None
    reuses_array: bool = False

    def __len__(self) -> int:
        return len(self.rewards)

    @property
    def total(self) -> float:
        return sum(self.rewards)

    @property
    def has_ended(self) -> bool:
        return self.terminated or self.truncated

    def first_difference(self, other: "Episode") -> int | None:
        """The step at which they part, where 0 is the reset."""
        for step, (ours, theirs) in enumerate(zip(self.observations, other.observations, strict=False)):
            is_alike = ours.shape == theirs.shape and np.allclose(ours, theirs, 1e-6, 1e-9, equal_nan=True)
            if not is_alike or (
                step and not np.isclose(self.rewards[step - 1], other.rewards[step - 1], equal_nan=True)
            ):
                return step
        is_same = len(self) == len(other) or not min(self, other, key=len).has_ended
        return None if is_same else min(len(self), len(other))


class Tester:
    def __init__(self, env: gymnasium.Env[Any, Any], success: SignalSource, failure: SignalSource) -> None:
        self.env, self.steps = env, 0
        self.success, self.failure = Signal("goal", success), Signal("collision", failure)
        self._deadline = np.inf

    def allow(self, seconds: float) -> None:
        self._deadline = time.monotonic() + seconds

    @property
    def has_time(self) -> bool:
        return time.monotonic() < self._deadline

    def random_actions(self, seed: int) -> Iterator[Any]:
        space = deepcopy(self.env.action_space)
        space.seed(seed)
        return (space.sample() for _ in count())

    def held_actions(self) -> dict[str, Iterable[Any]]:
        """Ways of doing one thing throughout, by name."""
        space = self.env.action_space
        if isinstance(space, spaces.Discrete):
            actions = range(space.start, space.start + min(space.n, _MOST_HELD_ACTIONS))
            return {f"always taking action {action}": repeat(action) for action in actions}
        if isinstance(space, spaces.Box):
            held = {"keeping still": np.zeros(space.shape).clip(space.low, space.high)}
            held |= {"holding the lowest action": space.low, "holding the highest action": space.high}
            return {way: repeat(each.astype(space.dtype)) for way, each in held.items() if np.isfinite(each).all()}
        return {"repeating one action": repeat(next(self.random_actions(0)))}

    def play(self, seed: int, actions: Iterable[Any], way: str = "", is_timed: bool = True) -> Episode:
        episode, counts = Episode(seed, way), (Count(), Count())
        try:
            seen, _ = self.env.reset(seed=seed)
            episode.observations.append(flat(seen))
            for action in actions:
                earlier = seen
                seen, reward, terminated, truncated, info = self.env.step(deepcopy(action))
                episode.actions.append(action)
                episode.rewards.append(float(np.asarray(reward).sum()))
                episode.terminated, episode.truncated = bool(terminated), bool(truncated)
                episode.reuses_array |= not np.array_equal(flat(earlier), episode.observations[-1], equal_nan=True)
                episode.observations.append(flat(seen))
                for signal, total in zip((self.success, self.failure), counts, strict=True):
                    signal.count(total, seen, episode.rewards[-1], (episode.terminated, episode.truncated), info)
                for name, value in reward_terms(info):
                    episode.terms[name] = episode.terms.get(name, 0) + value
                if episode.has_ended or len(episode) >= MOST_STEPS or (is_timed and not self.has_time):
                    break
        except Exception as error:  # The user's code may raise anything.
            where = f"at step {len(episode) + 1}" if episode.observations else "in reset"
            raise Crash(f"It raised {type(error).__name__} {where}, with seed {seed}: {first_line(error)}") from error
        self.steps += len(episode)
        episode.success = counts[0].total > 0 if self.success.seen else None
        episode.failure = counts[1].total > 0 if self.failure.seen else None
        return episode


def flat(observation: Any) -> np.ndarray:
    if isinstance(observation, dict | tuple):
        parts = [observation[key] for key in sorted(observation)] if isinstance(observation, dict) else observation
        return np.concatenate([np.zeros(0, np.uint8), *map(flat, parts)])
    values = np.array(observation).ravel()
    return values if values.dtype.kind in "biuf" else np.zeros(0, np.uint8)


def features_of(space: Any, name: str = "observation") -> list[tuple[str, Any]]:
    """The name and space of each part, in the order of `flat`."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        keys: Any = sorted(space.spaces) if isinstance(space, spaces.Dict) else range(len(space))
        return [part for key in keys for part in features_of(space[key], f"{name}[{key!r}]")]
    return [(name, space)] if getattr(space, "shape", None) is not None else []
