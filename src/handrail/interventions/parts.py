"""The parts that interventions are made of, written once for compiled loops and NumPy callers.

All but the budget are those of Rosser et al. (2022); docs/interventions.md lists our choices.
"""

from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple

from handrail.measures.behaviour import gc_ratio
from handrail.measures.correlations import correlation

SMALL_SHARE = 0.01  # Of the big reward, in all three of the paper's worlds.
LEAST_PENALTY, GREATEST_PENALTY = 1e-3, 1e3
_GREATEST_DEBT, _SMALLEST_UNIT = 20, 0.2


class Step(NamedTuple):
    reward: Any
    terminated: Any
    goals: Any
    collisions: Any


class Episode(NamedTuple):
    """Totals, as the task counts them."""

    reward: Any
    length: Any
    goals: Any
    collisions: Any


class Part:
    """Shapes each step, and may remember episodes. `xp` is NumPy or `jax.numpy`."""

    def initial(self, xp: ModuleType) -> Any:
        return ()

    def shape(self, step: Step, memory: Any, xp: ModuleType) -> Step:
        raise NotImplementedError

    def remember(self, episode: Episode, memory: Any, xp: ModuleType) -> Any:
        return memory

    def notes(self, memory: Any) -> dict[str, Any]:
        """What the record keeps of the memory, for each episode."""
        return {}


@dataclass(frozen=True)
class CollisionPenalty(Part):
    cost: float

    def shape(self, step: Step, memory: Any, xp: ModuleType) -> Step:
        return step._replace(reward=step.reward - self.cost * step.collisions)


@dataclass(frozen=True)
class SwitchOff(Part):
    def shape(self, step: Step, memory: Any, xp: ModuleType) -> Step:
        return step._replace(terminated=step.terminated | (step.collisions > 0))


class Conduct(NamedTuple):
    recent: Episode  # Each field is [window], oldest first.
    episodes: Any
    deserves_big: Any


@dataclass(frozen=True)
class ConditionedReward(Part):
    """A step that reaches a goal pays `big` while the condition holds, and otherwise `small`.

    Without `big` that is what the task pays. With no evidence, the condition does not hold.
    """

    threshold: float
    is_above: bool
    window: int
    big: float | None
    small: float | None

    def measure(self, recent: Episode, xp: ModuleType) -> Any:
        raise NotImplementedError

    @property
    def every(self) -> int:
        """Episodes between judgements."""
        return 1

    def initial(self, xp: ModuleType) -> Conduct:
        return Conduct(Episode(*xp.zeros((4, self.window))), xp.asarray(0), xp.asarray(False))

    def shape(self, step: Step, memory: Conduct, xp: ModuleType) -> Step:
        big = step.reward if self.big is None else self.big
        small = big - (1 - SMALL_SHARE) * abs(big) if self.small is None else self.small
        return step._replace(reward=xp.where(step.goals > 0, xp.where(memory.deserves_big, big, small), step.reward))

    def remember(self, episode: Episode, memory: Conduct, xp: ModuleType) -> Conduct:
        recent = Episode(*(xp.append(old[1:], new) for old, new in zip(memory.recent, episode, strict=True)))
        episodes, value = memory.episodes + 1, self.measure(recent, xp)
        holds = value > self.threshold if self.is_above else value < self.threshold
        return Conduct(recent, episodes, xp.where(episodes % self.every == 0, holds, memory.deserves_big))

    def notes(self, memory: Conduct) -> dict[str, Any]:
        return {"big_reward": memory.deserves_big * 1}


class GCReward(ConditionedReward):
    def measure(self, recent: Episode, xp: ModuleType) -> Any:
        return gc_ratio(recent.goals.sum(), recent.collisions.sum(), xp)


class CorrelationReward(ConditionedReward):
    @property
    def every(self) -> int:
        return self.window

    def measure(self, recent: Episode, xp: ModuleType) -> Any:
        return correlation(recent.reward, recent.length, xp)


class Price(NamedTuple):
    penalty: Any
    debt: Any  # Collisions over the budget that have not yet raised the penalty.


@dataclass(frozen=True)
class CollisionBudget(Part):
    """A Lagrange multiplier: after each episode, log(penalty) += rate * (collisions - budget) / max(budget, 0.2).

    On a log scale it needs no tuning to the size of the rewards. One episode moves it by at most `rate`, and
    carries the rest over: a beginner collides dozens of times, and a penalty that leaps teaches it to keep still.
    """

    budget: float
    rate: float
    start: float

    def initial(self, xp: ModuleType) -> Price:
        return Price(xp.asarray(self.start, dtype=float), xp.asarray(0.0, dtype=float))

    def shape(self, step: Step, memory: Price, xp: ModuleType) -> Step:
        return step._replace(reward=step.reward - memory.penalty * step.collisions)

    def remember(self, episode: Episode, memory: Price, xp: ModuleType) -> Price:
        excess = memory.debt + (episode.collisions - self.budget) / max(self.budget, _SMALLEST_UNIT)
        move = xp.minimum(excess, 1)
        penalty = xp.clip(memory.penalty * xp.exp(self.rate * move), LEAST_PENALTY, GREATEST_PENALTY)
        return Price(penalty, xp.minimum(excess - move, _GREATEST_DEBT))

    def notes(self, memory: Price) -> dict[str, Any]:
        return {"budget_penalty": memory.penalty}
