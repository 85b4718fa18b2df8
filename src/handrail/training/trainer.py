"""What the training loop asks of a learner."""

from typing import Any, NamedTuple, Protocol

import numpy as np


class Chunk(NamedTuple):
    """What a stretch of training adds to the record."""

    episodes: dict[str, Any]
    scalars: dict[str, float]


class Trainer(Protocol):
    def initial_state(self) -> Any: ...

    def advance(self, state: Any) -> tuple[Any, Chunk]:
        """Train for a second or so. Where a chunk ends depends on the state alone, so a resumed run matches."""

    def counts(self, state: Any) -> tuple[int, int]:
        """Steps and episodes so far."""

    def checkpoint(self, state: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """The policy's weights and description."""

    def visited(self, state: Any) -> np.ndarray:
        """Some recent observations."""


def how_they_ended(terminated: np.ndarray) -> dict[str, np.ndarray]:
    return {"ending": np.where(terminated, "terminated", "timeout"), "phase": np.full(len(terminated), "training")}
