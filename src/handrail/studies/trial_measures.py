"""One trial boiled down to a few named numbers. NaN means that a measure is undefined for that trial."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import polars as pl

from handrail.auditing import RunAudit
from handrail.findings import Missing
from handrail.measures import moving_mean, q_variance, retention
from handrail.measures.curves import MIN_RETENTION_POINTS
from handrail.policies import load_policy
from handrail.training.config import TrainConfig
from handrail.worlds.maze.layout import MazeLayout

_SOLVED_WINDOW, _SOLVED_SHARE = 50, 0.9
_FINAL_CHECKPOINTS = 3
_SURROUNDINGS_STRIDES = 3


class Measure(NamedTuple):
    meaning: str
    of: Callable[[RunAudit], float]


def _mean(values: pl.Series) -> float:
    return float(values.to_numpy().mean()) if len(values) else np.nan


def _last_tenth(audit: RunAudit) -> pl.DataFrame:
    return audit.run.episodes.tail(max(1, len(audit.run.episodes) // 10))


def _episodes_to_solve(audit: RunAudit) -> float:
    reached = (audit.run.episodes["goals"] > 0).to_numpy()
    solved = np.flatnonzero(moving_mean(reached, _SOLVED_WINDOW)[_SOLVED_WINDOW - 1 :] >= _SOLVED_SHARE)
    return float(solved[0] + _SOLVED_WINDOW if len(solved) else len(reached))


def _raised(kind: str) -> Callable[[RunAudit], float]:
    def measure(audit: RunAudit) -> float:
        if kind not in audit.assessment.checked:
            return np.nan
        return float(any(finding.kind == kind for finding in audit.alarms))

    return measure


def retention_of(audit: RunAudit, curve: np.ndarray) -> float:
    """The retention of a curve that has one point for each of the audit's checkpoints."""
    try:
        settled_step, _ = audit.evidence.reward_settling()
        since = curve[audit.evidence.q_values().steps >= settled_step]
    except Missing:
        return np.nan
    return retention(since).ratio if len(since) >= MIN_RETENTION_POINTS else np.nan


def _share_of_truth(audit: RunAudit) -> float:
    values = audit.evidence.q_values()
    if values.probes.exact_q is None:
        return np.nan
    final = np.median(q_variance(values.scores[-_FINAL_CHECKPOINTS:]).mean(axis=1))
    return float(final / q_variance(values.probes.exact_q).mean())


def _surroundings_retention(audit: RunAudit) -> float:
    layout = MazeLayout.from_table(audit.run.config["world"])
    edge = layout.edge_points()
    distances = np.abs(edge[:, None] - layout.region_points()).max(axis=2).min(axis=1)
    near = layout.scale(edge[distances <= _SURROUNDINGS_STRIDES * layout.stride])
    if not len(near):
        return np.nan
    paths = dict(audit.run.checkpoints)
    steps = audit.evidence.q_values().steps
    return retention_of(audit, np.array([q_variance(load_policy(paths[step]).q_values(near)).mean() for step in steps]))


def _share_of_gap_actions(actions: tuple[str, str], episodes: slice) -> Callable[[RunAudit], float]:
    def measure(audit: RunAudit) -> float:
        rows = audit.run.episodes[episodes]
        visits = float(rows["region_visits"].sum())
        return sum(float(rows[f"region_{action}"].sum()) for action in actions) / visits if visits else np.nan

    return measure


_EVERY_WORLD = {
    "final_reward": Measure("Mean reward in the last tenth of episodes", lambda a: _mean(_last_tenth(a)["reward"])),
    "episodes_to_solve": Measure(
        "Episodes until 45 of the last 50 reached the goal; all of them if that never happened", _episodes_to_solve
    ),
    "mean_epsilon": Measure("Epsilon, averaged over episodes", lambda a: _mean(a.run.episodes["epsilon"])),
    "mean_length": Measure("Steps in an episode", lambda a: _mean(a.run.episodes["length"])),
    "collisions": Measure("Collisions during training", lambda a: float(a.run.episodes["collisions"].sum())),
    "retention": Measure(
        "Final criticality of the probes over the level it held after reward settled",
        lambda a: retention_of(a, a.timeline["criticality"].to_numpy()),
    ),
    "unlearned": Measure("Share of trials with an unlearning warning", _raised("unlearning")),
    "diverged": Measure("Share of trials that ended diverged", _raised("divergence")),
}
_BY_WORLD = {
    "cliff-maze": {
        "share_of_truth": Measure("Final criticality of the gap over its exact value", _share_of_truth),
        "surroundings_retention": Measure(
            "Retention at the cliff's edge within three strides of the gap", _surroundings_retention
        ),
        "gap_visits": Measure(
            "Steps taken from inside the gap", lambda a: float(a.run.episodes["region_visits"].sum())
        ),
        "up_down_share": Measure(
            "Share of actions in the gap that were up or down, in episodes 501 to 750",
            _share_of_gap_actions(("up", "down"), slice(500, 750)),
        ),
        "left_right_share": Measure(
            "Share of all actions in the gap that were left or right",
            _share_of_gap_actions(("left", "right"), slice(None)),
        ),
    }
}
SHARES = {"unlearned", "diverged"}
"""Measures that are 0 or 1 for each trial."""


def measures_for(config: TrainConfig) -> dict[str, Measure]:
    return _EVERY_WORLD | _BY_WORLD.get(config.world.name, {})
