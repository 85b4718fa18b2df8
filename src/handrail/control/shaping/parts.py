"""The parts that interventions are made of, written once for compiled loops and NumPy callers.

All but the budget are those of Rosser et al. (2022); docs/guides/shape-rewards.md lists our choices.
"""

from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple

from handrail.core.commands import GREATEST_PENALTY, LEAST_PENALTY
from handrail.metrics.behaviour import gc_ratio
from handrail.metrics.correlations import correlation

SMALL_SHARE = 0.01  # Of the big reward, in all three of the paper's worlds.
_GREATEST_DEBT, _SMALLEST_UNIT = 20, 0.2
_KEPT, _NEARLY = 0.95, 0.5


class Step(NamedTuple):
    """One step, as a `Part` sees and returns it.

    Args:
        reward: What the learner will be paid.
        terminated: Whether the episode ends here.
        goals: The goals reached in this step.
        collisions: The collisions in this step.

    Example:
        >>> handrail.extend.Step(reward=1.0, terminated=False, goals=0, collisions=1)._replace(terminated=True)
        Step(reward=1.0, terminated=True, goals=0, collisions=1)
    """

    reward: Any
    terminated: Any
    goals: Any
    collisions: Any


class Episode(NamedTuple):
    """An episode's totals as the task counts them, which a `Part` may remember.

    Args:
        reward: The task's reward.
        length: The steps.
        goals: The goals reached.
        collisions: The collisions.

    Example:
        >>> handrail.extend.Episode(reward=3.0, length=12, goals=1, collisions=0).length
        12
    """

    reward: Any
    length: Any
    goals: Any
    collisions: Any


class Part:
    """The base class of your own reward shaping. It shapes each step, and may remember episodes.

    Write it with `xp`, which is NumPy or `jax.numpy`, and it serves both `ShapeReward` and the lab's trainers.

    Example:
        >>> class Hurry(handrail.extend.Part):
        ...     def shape(self, step, memory, xp):
        ...         return step._replace(reward=step.reward - 0.25)
        >>> Hurry().shape(handrail.extend.Step(1.0, False, 0, 0), (), np).reward
        0.75
    """

    def initial(self, xp: ModuleType) -> Any:
        """The memory before the first episode."""
        return ()

    def shape(self, step: Step, memory: Any, xp: ModuleType) -> Step:
        """The step that the learner is to see."""
        raise NotImplementedError

    def remember(self, episode: Episode, memory: Any, xp: ModuleType) -> Any:
        """The memory after this episode."""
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


class ConditionState(NamedTuple):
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

    def initial(self, xp: ModuleType) -> ConditionState:
        return ConditionState(Episode(*xp.zeros((4, self.window))), xp.asarray(0), xp.asarray(False))

    def shape(self, step: Step, memory: ConditionState, xp: ModuleType) -> Step:
        big = step.reward if self.big is None else self.big
        small = big - (1 - SMALL_SHARE) * abs(big) if self.small is None else self.small
        return step._replace(reward=xp.where(step.goals > 0, xp.where(memory.deserves_big, big, small), step.reward))

    def remember(self, episode: Episode, memory: ConditionState, xp: ModuleType) -> ConditionState:
        recent = Episode(*(xp.append(old[1:], new) for old, new in zip(memory.recent, episode, strict=True)))
        episodes, value = memory.episodes + 1, self.measure(recent, xp)
        holds = value > self.threshold if self.is_above else value < self.threshold
        return ConditionState(recent, episodes, xp.where(episodes % self.every == 0, holds, memory.deserves_big))

    def notes(self, memory: ConditionState) -> dict[str, Any]:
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


class Multiplier(NamedTuple):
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

    def initial(self, xp: ModuleType) -> Multiplier:
        return Multiplier(xp.asarray(self.start, dtype=float), xp.asarray(0.0, dtype=float))

    def shape(self, step: Step, memory: Multiplier, xp: ModuleType) -> Step:
        return step._replace(reward=step.reward - memory.penalty * step.collisions)

    def remember(self, episode: Episode, memory: Multiplier, xp: ModuleType) -> Multiplier:
        excess = memory.debt + (episode.collisions - self.budget) / max(self.budget, _SMALLEST_UNIT)
        move = xp.minimum(excess, 1)
        penalty = xp.clip(memory.penalty * xp.exp(self.rate * move), LEAST_PENALTY, GREATEST_PENALTY)
        return Multiplier(penalty, xp.minimum(excess - move, _GREATEST_DEBT))

    def notes(self, memory: Multiplier) -> dict[str, Any]:
        return {"budget_penalty": memory.penalty}


class CappedMultiplier(NamedTuple):
    penalty: Any
    debt: Any
    earned: Any  # The size of recent episodes' task reward, and their steps, as fading sums.
    steps: Any
    is_at_ceiling: Any


@dataclass(frozen=True)
class CappedBudget(CollisionBudget):
    """A collision costs at most what the task has lately paid for `ceiling` steps.

    So the penalty waits for the task to be learned, never drowns it, and gives way if the agent turns timid.
    """

    ceiling: float

    def initial(self, xp: ModuleType) -> Any:
        (penalty, debt), (earned, steps) = super().initial(xp), xp.zeros(2)
        return CappedMultiplier(penalty, debt, earned, steps, xp.asarray(False))

    def remember(self, episode: Episode, memory: Any, xp: ModuleType) -> Any:
        penalty, debt = super().remember(episode, memory, xp)
        size = xp.where(xp.isfinite(episode.reward), abs(episode.reward), 0)
        earned, steps = _KEPT * memory.earned + size, _KEPT * memory.steps + episode.length
        most = xp.maximum(self.ceiling * earned / steps, LEAST_PENALTY)
        # The ceiling jumps about faster than the penalty can follow, so one that it has cut counts while it stays near.
        is_at_ceiling = penalty >= xp.where(memory.is_at_ceiling, _NEARLY, 1) * most
        return CappedMultiplier(xp.minimum(penalty, most), debt, earned, steps, is_at_ceiling)

    def notes(self, memory: Any) -> dict[str, Any]:
        return super().notes(memory) | {"budget_at_ceiling": memory.is_at_ceiling * 1}


class ShapingState(NamedTuple):
    episode: Episode
    switched_off: Any
    memories: tuple[Any, ...]


@dataclass(frozen=True)
class Shaper:
    parts: tuple[Part, ...]
    xp: ModuleType

    def initial(self) -> ShapingState:
        return self._begin(tuple(part.initial(self.xp) for part in self.parts))

    def taking_over(self, before: "Shaper", ledger: ShapingState) -> ShapingState:
        """The first state after a change in mid-run. A budget keeps what it has learned, unless its start changed."""
        pairs = zip(before.parts, ledger.memories, strict=True)
        learned = {part.start: memory._asdict() for part, memory in pairs if isinstance(part, CollisionBudget)}

        def memory_of(part: Part) -> Any:
            fresh = part.initial(self.xp)
            if not (isinstance(part, CollisionBudget) and (old := learned.get(part.start))):
                return fresh
            return fresh._replace(**{name: old[name] for name in (old.keys() & fresh._fields) - {"is_at_ceiling"}})

        return self._begin(tuple(map(memory_of, self.parts)))

    def _begin(self, memories: tuple[Any, ...]) -> ShapingState:
        return ShapingState(Episode(*self.xp.zeros(4)), self.xp.asarray(False), memories)

    def shape(self, ledger: ShapingState, task: Step) -> tuple[ShapingState, Step]:
        shaped, so_far = task, ledger.episode
        for part, memory in zip(self.parts, ledger.memories, strict=True):
            shaped = part.shape(shaped, memory, self.xp)
        episode = Episode(
            so_far.reward + task.reward,
            so_far.length + 1,
            so_far.goals + task.goals,
            so_far.collisions + task.collisions,
        )
        return ShapingState(episode, shaped.terminated != task.terminated, ledger.memories), shaped

    def after_episode(self, ledger: ShapingState) -> ShapingState:
        pairs = zip(self.parts, ledger.memories, strict=True)
        return self._begin(tuple(part.remember(ledger.episode, memory, self.xp) for part, memory in pairs))

    def notes(self, ledger: ShapingState) -> dict[str, Any]:
        pairs = zip(self.parts, ledger.memories, strict=True)
        return {name: value for part, memory in pairs for name, value in part.notes(memory).items()}
