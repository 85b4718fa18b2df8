"""What detectors are shown, and how they say that it is not enough."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from handrail.measures.curves import MIN_SETTLING_EPISODES, Settling, settling
from handrail.runs import Probes, Task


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
    episodes: pl.DataFrame
    task: Task
    values: ProbedValues | None = None
    why_no_values: str = "there are no checkpoints. Save some during training"

    def q_values(self) -> ProbedValues:
        if self.values is None:
            raise Missing(self.why_no_values)
        if not self.values.are_q_values:
            raise Missing("this policy has action probabilities but no Q-values, which only DQN-like agents have")
        return self.values

    def rewarded_episodes(self, at_least: int = 1) -> pl.DataFrame:
        episodes = self.episodes.filter(pl.col("reward").is_finite())
        if episodes.is_empty():
            raise Missing("episode rewards are unknown. Put the run's monitor.csv beside the checkpoints")
        if len(episodes) < at_least:
            raise Missing(f"it takes {at_least} episodes, and there are {len(episodes)}. Train for longer")
        return episodes

    def reward_settling(self) -> tuple[int, Settling]:
        """The step at which reward levelled off, and how."""
        episodes = self.rewarded_episodes(at_least=MIN_SETTLING_EPISODES)
        settled = settling(episodes["reward"].to_numpy())
        return episodes["step"][settled.episode], settled
