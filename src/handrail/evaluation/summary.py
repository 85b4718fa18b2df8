"""What a play session showed: goals, collisions and their ratio, with 95% intervals."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import gammaincinv

from handrail.evaluation.play import Episode
from handrail.metrics import Interval, intervals, proportion
from handrail.metrics.behaviour import gc_ratio


@dataclass(frozen=True)
class PlaySummary:
    """Intervals are over episodes. A signal that the environment never reported is unknown, not 0."""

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
        return intervals.mean(rewards) if len(rewards) else None

    def share_of_episodes(self, name: str) -> Interval | None:
        """Of completed episodes, the share with a goal, or with a collision."""
        hits = sum(getattr(episode, name).total > 0 for episode in self.completed)
        return proportion(hits, len(self.completed)) if name in self.counts and self.completed else None

    def per_minute(self, name: str) -> Interval | None:
        if name not in self.counts or not self.step_seconds:
            return None
        minutes = np.array([episode.steps for episode in self.episodes]) * self.step_seconds / 60
        rate, events = intervals.ratio(self.counts[name], minutes, paired=True), self.counts[name].sum()
        if events and not np.isclose(rate.low, rate.high):
            return rate
        # Episodes that are all alike show no spread, so the events are taken for Poisson's.
        low, high = np.nan_to_num(gammaincinv([events, events + 1], [0.025, 0.975])) / minutes.sum()
        return Interval(rate.estimate, float(low), float(high))

    @property
    def gc_ratio(self) -> Interval | None:
        """Pooled, with the wider of two intervals: one allows for bursts of collisions, and one for few events."""
        if len(self.counts) < 2 or not any(counts.any() for counts in self.counts.values()):
            return None
        goals, collisions = self.counts.values()
        events = goals + collisions
        bounds = intervals.ratio(goals, events, paired=True).clipped(0, 1), proportion(goals.sum(), events.sum())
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
        return intervals.mean(ratios[np.isfinite(ratios)]).clipped(0, 1)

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
