"""An intervention's parts, applied in turn to the steps of one environment."""

from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple

from handrail.interventions.parts import Episode, Part, Step


class Ledger(NamedTuple):
    episode: Episode
    switched_off: Any
    memories: tuple[Any, ...]


@dataclass(frozen=True)
class Shaper:
    parts: tuple[Part, ...]
    xp: ModuleType

    def initial(self) -> Ledger:
        return self._begin(tuple(part.initial(self.xp) for part in self.parts))

    def _begin(self, memories: tuple[Any, ...]) -> Ledger:
        return Ledger(Episode(*self.xp.zeros(4)), self.xp.asarray(False), memories)

    def shape(self, ledger: Ledger, task: Step) -> tuple[Ledger, Step]:
        shaped, so_far = task, ledger.episode
        for part, memory in zip(self.parts, ledger.memories, strict=True):
            shaped = part.shape(shaped, memory, self.xp)
        episode = Episode(
            so_far.reward + task.reward,
            so_far.length + 1,
            so_far.goals + task.goals,
            so_far.collisions + task.collisions,
        )
        return Ledger(episode, shaped.terminated != task.terminated, ledger.memories), shaped

    def after_episode(self, ledger: Ledger) -> Ledger:
        pairs = zip(self.parts, ledger.memories, strict=True)
        return self._begin(tuple(part.remember(ledger.episode, memory, self.xp) for part, memory in pairs))

    def notes(self, ledger: Ledger) -> dict[str, Any]:
        pairs = zip(self.parts, ledger.memories, strict=True)
        return {name: value for part, memory in pairs for name, value in part.notes(memory).items()}
