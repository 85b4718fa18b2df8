"""What the supervisor asks of whatever is training."""

from pathlib import Path
from typing import Any, Protocol

from handrail.runs.live import Controls

NO_EPSILON = "this learner has no epsilon: only DQN and its kin explore that way"


class Learner(Protocol):
    is_repeatable: bool
    """The same seed gives the same run, so its rules should not depend on the clock."""

    @property
    def step(self) -> int: ...

    @property
    def progress(self) -> float: ...

    def controls(self) -> Controls: ...

    def policy(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Its weights and description, as for a checkpoint."""

    def turn(self, knob: str, value: float) -> None: ...

    def intervene(self, table: dict[str, Any]) -> None: ...

    def roll_back(self, step: int) -> Path | None:
        """Settings that were changed stay changed. Returns where the abandoned history went."""

    def fork(self) -> Path:
        """Fork an untouched twin, which starts at `save`, and return its record."""

    def save(self) -> None:
        """Make everything so far survive a kill, where the learner can be resumed."""
