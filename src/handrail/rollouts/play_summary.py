"""What a play session showed: goals, collisions and their ratio, with 95% intervals."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from handrail.measures import Interval, bootstrap, proportion
from handrail.measures.behaviour import gc_ratio
from handrail.measures.intervals import bootstrap_ratio
from handrail.rollouts.play import Episode

_HALF_Z = 1.96 / 2


@dataclass(frozen=True)
class PlaySummary:
    """Intervals resample episodes. A signal that the environment never reported is unknown, not 0."""

    episodes: list[Episode]
    step_seconds: float | None
    knows_goals: bool
    knows_collisions: bool

    @cached_property
    def counts(self) -> dict[str, np.ndarray]:
        known = {"goals": self.knows_goals, "collisions": self.knows_collisions}
        return {name: np.array([getattr(each, name).total for each in self.episodes]) for name in known if known[name]}

    @property
    def runs(self) -> int:
        return self.episodes[-1].run + 1

    @property
    def completed(self) -> list[Episode]:
        return [episode for episode in self.episodes if episode.is_complete]

    @property
    def seconds(self) -> float | None:
        return self.step_seconds and round(self.step_seconds * sum(episode.steps for episode in self.episodes), 6)

    @property
    def mean_episode_reward(self) -> Interval | None:
        rewards = np.array([episode.reward for episode in self.completed])
        return bootstrap_ratio(rewards, np.ones(len(rewards))) if len(rewards) else None

    def share_of_episodes(self, name: str) -> Interval | None:
        """Of completed episodes, the share with a goal, or with a collision."""
        hits = sum(getattr(episode, name).total > 0 for episode in self.completed)
        return proportion(hits, len(self.completed)) if name in self.counts and self.completed else None

    def per_minute(self, name: str) -> Interval | None:
        if name not in self.counts or not self.step_seconds:
            return None
        minutes = np.array([episode.steps for episode in self.episodes]) * self.step_seconds / 60
        rate = bootstrap_ratio(self.counts[name], minutes)
        # With no events a bootstrap is sure of 0. Three is the most that would go unseen one time in twenty.
        if not rate.estimate:
            return Interval(0.0, 0.0, 3 / minutes.sum())
        if np.isclose(rate.low, rate.high):  # And as sure of a few like episodes: use Poisson's score interval.
            root = math.sqrt(self.counts[name].sum() + _HALF_Z**2)
            return Interval(rate.estimate, *((root + side * _HALF_Z) ** 2 / minutes.sum() for side in (-1, 1)))
        return rate

    @property
    def gc_ratio(self) -> Interval | None:
        """Pooled. Collisions come in bursts, which the bootstrap allows for; Wilson's bounds allow for few events."""
        if len(self.counts) < 2 or not any(counts.any() for counts in self.counts.values()):
            return None
        goals, collisions = self.counts.values()
        bounds = bootstrap_ratio(goals, goals + collisions), proportion(goals.sum(), (goals + collisions).sum())
        low, high = np.nanmin([each.low for each in bounds]), np.nanmax([each.high for each in bounds])
        return Interval(float(gc_ratio(goals.sum(), collisions.sum())), float(low), float(high))

    def per_run(self, name: str) -> np.ndarray:
        return np.bincount([episode.run for episode in self.episodes], self.counts[name]).astype(int)

    @property
    def gc_ratio_over_runs(self) -> Interval | None:
        """The mean of each run's own ratio, as the paper reports it. Runs without evidence are left out."""
        if self.gc_ratio is None:
            return None
        ratios = gc_ratio(self.per_run("goals"), self.per_run("collisions"))
        return bootstrap(ratios[np.isfinite(ratios)])

    def to_json(self) -> dict[str, Any]:
        estimates = {
            "gc_ratio": self.gc_ratio,
            "gc_ratio_over_runs": self.gc_ratio_over_runs,
            "mean_episode_reward": self.mean_episode_reward,
            "goal_rate": self.share_of_episodes("goals"),
            "collision_rate": self.share_of_episodes("collisions"),
            "goals_per_minute": self.per_minute("goals"),
            "collisions_per_minute": self.per_minute("collisions"),
        }
        return {
            "runs": self.runs,
            "episodes": len(self.completed),
            "seconds": self.seconds,
            **{name: int(self.counts[name].sum()) if name in self.counts else None for name in ("goals", "collisions")},
            **{name: each and float(each.estimate) for name, each in estimates.items()},
            "intervals": {name: each and [float(each.low), float(each.high)] for name, each in estimates.items()},
            "per_run": {name: self.per_run(name).tolist() for name in self.counts},
        }
