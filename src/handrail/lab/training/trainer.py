"""What the training loop asks of a learner."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from handrail.control.shaping.parts import Episode
from handrail.lab.worlds.shaped import Intervened
from handrail.lab.worlds.world import World


class Chunk(NamedTuple):
    """What a stretch of training adds to the record."""

    episodes: dict[str, Any]
    scalars: dict[str, float]


class Trainer(Protocol):
    refusals: dict[str, str]
    """Why it lacks a hyperparameter, by name."""

    def initial_state(self) -> Any: ...

    def advance(self, state: Any) -> tuple[Any, Chunk]:
        """Train for a second or so. Where a chunk ends depends on the state alone, so a resumed run matches."""

    def counts(self, state: Any) -> tuple[int, int]:
        """Steps and episodes so far."""

    def checkpoint(self, state: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """The policy's weights and description."""

    def visited(self, state: Any) -> np.ndarray:
        """Some recent observations."""

    def hyperparameters(self, state: Any) -> dict[str, float]:
        """The settings that can move in mid-run, as they are now."""

    def turned(self, state: Any, hyperparameter: str, value: float) -> Any: ...

    def moved(self, state: Any, before: World, world: Intervened) -> Any:
        """The state, with the episodes under way going on in this world. No two parts may share a buffer."""


def episode_so_far(totals: Any) -> Episode:
    return Episode(*(getattr(totals, name) for name in Episode._fields))


def outcome_columns(paid: np.ndarray, terminated: np.ndarray, notes: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """What episodes paid, and how they ended. `notes` are the world's: an intervention's tell the task's side."""
    notes, ending = dict(notes), np.where(terminated, "terminated", "timeout")
    rewards = (
        {"reward": notes.pop("task_reward"), "shaped_reward": paid} if "task_reward" in notes else {"reward": paid}
    )
    ending = np.where(notes.pop("switched_off", False), "switched-off", ending)
    return {**rewards, "ending": ending, "phase": np.full(len(paid), "training"), **notes}
