"""Copies of a task that can be saved, and put back."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space


class Step(NamedTuple):
    observations: Any
    rewards: np.ndarray
    ended: np.ndarray
    collided: np.ndarray


class Simulator(ABC):
    """Runs one copy for each seed that it is given. Copies with the same seed have the same luck."""

    observations: Space[Any]
    actions: Space[Any]
    action_names: Sequence[str] | None = None
    width: int
    """The most copies that it runs at once."""
    method: str
    """How it returns to a state, in words."""
    reports_collisions = True
    draws_luck: bool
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
