"""What a repair asks of a trainer."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from pydantic import Field

from handrail.core.errors import HandrailError
from handrail.core.settings import Settings
from handrail.core.signals import SignalSource
from handrail.evaluation.reliability.progress import OnProgress

_WARM_UP, _IMITATING, _IMITATIONS = 0.1, 0.2, 400

PickStep = Callable[[Sequence[Any]], int]
"""For a baseline, such as RICE's: from any episode's observations, the step to restart at."""


class RepairSettings(Settings):
    steps: int | None = Field(None, ge=100, le=2_000_000_000)
    episodes: int = Field(300, ge=2, le=1_000_000)
    restarts: float = Field(0.5, ge=0, lt=1)
    penalty: float | None = Field(None, ge=0, le=1e9)
    learning_rate: float | None = Field(None, gt=0)
    seed: int = Field(0, ge=0, lt=2**31)


class Failure(NamedTuple):
    """How to bring an episode to the step at which it went wrong."""

    seed: int
    actions: Sequence[Any]
    """Up to that step, and with it."""
    reseeds: Mapping[int, int] = {}


class Correction(NamedTuple):
    """What a guard or a person did in place of the policy."""

    observation: Any
    action: Any
    is_own: bool = False
    """The policy was left to act here. Without such examples, it would learn to do the other thing everywhere."""


class Plan(NamedTuple):
    env: Any
    failure: SignalSource
    max_steps: int | None
    steps: int
    """Every environment step counts, also those that only return to a state."""
    restarts: float
    penalty: float
    failures: Sequence[Failure]
    saved: Sequence[Failure]
    """These are kept to the end, where those that were found in play give way to newer ones."""
    corrections: Sequence[Correction]
    learning_rate: float | None
    seed: int
    workers: int = 1
    pick_step: PickStep | None = None


class TrainingError(HandrailError):
    """The environment raised, and the policy is still worth saving."""


class Retrainer(Protocol):
    """Holds a copy of the policy, and trains that."""

    algorithm: str
    discount: float
    trained_steps: int
    """Before the repair."""
    steps: int
    restarts: int
    notes: list[str]

    def path_for(self, out: Path) -> Path:
        """Where the policy would go. A place that is taken is refused."""

    def train(self, plan: Plan, on_progress: OnProgress) -> None:
        """After Ctrl-C there is still a policy to save."""

    def save(self, path: Path) -> Any:
        """Returns the new policy."""


def learning_rate_share(progress: float) -> float:
    """It rises while a new optimiser finds its scale, and falls to 0 so that the last policy is a settled one."""
    return max(0, min(progress / _WARM_UP, (1 - progress) / (1 - _WARM_UP)))


def imitations_due(progress: float) -> float:
    """They come early. Kept up to the end, they would hold the policy at the level of its teacher."""
    return _IMITATIONS * min(1, progress / _IMITATING)
