"""What detectors are shown, and how they say that it is not enough."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import polars as pl

from handrail.diagnostics.facts import likely_rewards
from handrail.diagnostics.history import History
from handrail.diagnostics.progress import Progress
from handrail.diagnostics.trainer import Trainer
from handrail.diagnostics.trials import Trials
from handrail.io.runs import Probes, Run, is_record
from handrail.metrics.curves import MIN_SETTLING_EPISODES, Settling, settling

SIGNALS = {
    "reward": ("reward", "rewards are unknown. Name their column or tag with --column reward=NAME"),
    "length": ("length", "episodes' lengths are unknown. Log each episode, as handrail.RecordRun does"),
    "goals": ("goals", "goals are unknown. If the task has them, pass success= when recording, or --column goals=NAME"),
    "collisions": (
        "collisions",
        "collisions are unknown. If the task has them, pass failure= when recording, or --column collisions=NAME",
    ),
    "movement": (
        "coverage",
        "how the agent moved is unknown. handrail.RecordRun and the callback keep it in a new record",
    ),
    "curiosity": ("curiosity_reward", "no curiosity reward was recorded"),
}
"""For each signal that a detector may need: its column, and what to say when a run lacks it."""
NO_STEP_STATISTICS = (
    "the run has no statistics of its observations and actions. "
    "The callback and handrail.RecordRun keep them in a new record, and handrail check tests the environment itself"
)


class Missing(Exception):
    """A detector lacks a signal. The message says which, and how to supply it."""


@dataclass(frozen=True)
class ProbedValues:
    """Every checkpoint's answer on the probe states: [checkpoints, states, actions]."""

    steps: np.ndarray
    probes: Probes
    scores: np.ndarray
    visited_scores: np.ndarray | None = None
    are_q_values: bool = True
    finite_weights: np.ndarray | None = None

    @property
    def are_weak(self) -> bool:
        return self.probes.origin in ("synthetic", "assumed")


@dataclass(frozen=True)
class Evidence:
    run: Run
    values: ProbedValues | None = None
    why_no_values: str = "there are no checkpoints. Save some during training"
    unreadable_steps: list[int] = field(default_factory=list)
    trials: Trials | None = None

    @cached_property
    def history(self) -> History:
        return History.of(self.run)

    @cached_property
    def trainer(self) -> Trainer:
        return Trainer.of(self.run)

    @cached_property
    def progress(self) -> Progress:
        return Progress.of(self.run, self.history, self.with_goals)

    @cached_property
    def with_goals(self) -> History:
        """The history, or the log's means where only those have a success rate, as beside a monitor file."""
        if self.history.has("goals") or not {"goals", "reward"} <= self.run.logged.keys():
            return self.history
        return History.of(replace(self.run, episodes=self.run.episodes.clear()))

    def windows(self, source: str) -> pl.DataFrame:
        """The step statistics of observations, actions, reward terms or the reward."""
        if self.run.step_statistics.is_empty():
            raise Missing(NO_STEP_STATISTICS)
        return self.run.step_statistics.filter(source=source)

    def require(self, signals: Iterable[str]) -> None:
        for column, complaint in map(SIGNALS.__getitem__, signals):
            if self.history.rows.is_empty():
                self.reward_curve()
            if not self.history.has(column):
                raise Missing(complaint)

    def until(self, step: int) -> "Evidence":
        """What a check of the live run would have been shown at this step."""
        run, values = self.run, self.values
        names = "episodes", "evaluations", "scalars", "step_statistics"
        tables = {name: getattr(run, name).filter(pl.col("step") <= step) for name in names}
        checkpoints = [checkpoint for checkpoint in run.checkpoints if checkpoint.step <= step]
        run = replace(run, **tables, checkpoints=checkpoints, status="running", error=None)
        if values is None or not (kept := values.steps <= step).any():
            return Evidence(run)
        parts = {name: getattr(values, name) for name in ("steps", "scores", "visited_scores", "finite_weights")}
        return Evidence(run, replace(values, **{name: part[kept] for name, part in parts.items() if part is not None}))

    def q_values(self) -> ProbedValues:
        if self.values is None:
            raise Missing(self.why_no_values)
        if not self.values.are_q_values:
            raise Missing("this policy has action probabilities but no Q-values, which only DQN-like agents have")
        return self.values

    def reward_curve(self, at_least: int = 1) -> pl.DataFrame:
        curve = self.run.curve("reward")
        if curve.is_empty():
            if is_record(self.run.path):
                raise Missing("no episode has ended. Train for longer")
            advice = (
                likely_rewards(self.run.scalars) or "Name their tag with --column reward=TAG"
                if len(self.run.scalars)
                else "Put the run's monitor.csv or other log beside the checkpoints"
            )
            raise Missing(f"rewards are unknown. {advice}")
        if len(curve) < at_least:
            unit = "episodes" if self.run.is_episodic("reward") else "logged rewards"
            raise Missing(f"it takes {at_least} {unit}, and there are {len(curve)}. Train for longer")
        return curve

    def reward_settling(self) -> tuple[int, Settling]:
        """The step at which reward levelled off, and how."""
        curve = self.reward_curve(at_least=MIN_SETTLING_EPISODES)
        settled = settling(curve["value"].to_numpy())
        return curve["step"][settled.episode], settled
