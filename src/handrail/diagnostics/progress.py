"""How far a run has come: from its start, and towards what its task counts as success."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from handrail.diagnostics.history import History
from handrail.io.runs import Run
from handrail.metrics.curves import white_variance

_SOLVED_RATE, _POOR_RATE = 0.9, 0.5
_STANDARD_ERRORS = 3.5
_STRETCHES, _FEWEST_IN_A_LEVEL = 10, 5
_FEWEST_AT_THE_START, _FEW, _DEVIATIONS_IN_A_STEP = 3, 50, 1.5
# A gain matters if it is, for any of these pairs, that share of the start and that many times the noise.
_REAL_GAINS, _REAL_RATE = ((0.3, 0), (0.15, 1.5), (0, 5)), 0.1
_GOOD_RATE = 0.7
_LONGER = 1.5


class Climb(NamedTuple):
    """A measure's level at the start, in its best tenth of the steps and in its last."""

    start: float
    best: float
    final: float
    noise: float
    is_real: bool
    """The best is above the start by more than chance, and by enough to matter."""

    @property
    def kept(self) -> float:
        return (self.final - self.start) / (self.best - self.start) if self.is_real else np.nan


@dataclass(frozen=True)
class Progress:
    """What the run has no evidence for is None, or NaN."""

    reward: Climb | None
    goals: Climb | None
    has_learned: bool
    share_of_threshold: float
    has_met_threshold: bool
    is_solved: bool

    @classmethod
    def of(cls, run: Run, history: History, with_goals: History) -> Self:
        reached, collided = (pl.col(name).clip(0, 1) for name in ("goals", "collisions"))
        reward, goals, safety = climb(history, pl.col("reward")), climb(with_goals, reached, True), None
        if history.unit == "episodes":
            safety = climb(history, 1 - collided, True)
        climbs = [reward, goals, safety]
        if (length := climb(history, pl.col("length"))) and length.start > _LONGER * length.final:
            # A shorter time limit lowers the total, whatever the agent does.
            each_step = climb(history, pl.col("reward") / pl.col("length"))
            climbs += [each_step] if each_step and each_step.final > 0 else []

        share, threshold = np.nan, run.task.reward_threshold
        if reward and threshold is not None:
            share = 1.0 if reward.final >= threshold else (reward.final - reward.start) / (threshold - reward.start)
            share = share if reward.start < threshold or share == 1 else 0.0
        is_solved = goals.final >= _SOLVED_RATE if goals else share >= _SOLVED_RATE
        if goals is None and safety and np.isnan(share):  # It has learned to last.
            is_solved = safety.start < _POOR_RATE and safety.final >= _SOLVED_RATE
        has_met = bool(reward and threshold is not None and max(reward.start, reward.best) >= threshold)
        return cls(reward, goals, any(each.is_real for each in climbs if each), share, has_met, bool(is_solved))

    @property
    def was_good(self) -> bool:
        """It is known to have done its task at some time."""
        return bool(self.goals and max(self.goals.start, self.goals.best) >= _GOOD_RATE) or self.has_met_threshold

    @property
    def is_poor(self) -> bool:
        """It is known to be far from solving its task."""
        return self.goals.final < _POOR_RATE if self.goals else self.share_of_threshold < _POOR_RATE


def climb(history: History, measure: pl.Expr, is_rate: bool = False) -> Climb | None:
    if history.rows.is_empty():
        return None
    rows = history.rows.select("step", value=measure.cast(pl.Float64)).filter(pl.col("value").is_finite())
    if len(rows) < 2 * _FEWEST_IN_A_LEVEL:
        return None
    steps, values = rows["step"].to_numpy(), rows["value"].to_numpy()
    ends = np.searchsorted(steps, np.linspace(steps[0], steps[-1], _STRETCHES + 1)[1:], side="right")
    ends = np.maximum(ends, _FEWEST_IN_A_LEVEL)
    starts = np.minimum(np.append(0, ends[:-1]), ends - _FEWEST_IN_A_LEVEL)
    levels = np.array([values[first:last].mean() for first, last in zip(starts, ends, strict=True)])
    best = 1 + int(levels[1:].argmax())

    # A quick learner leaves its start within the first tenth, so shorter beginnings are tried too.
    are_means = not (history.unit == "episodes" and history.has("length"))  # Or they may be.
    counts = np.unique(np.geomspace(1 if are_means else _FEWEST_AT_THE_START, ends[0], 12).round().astype(int))
    beginnings, noise = np.cumsum(values[: ends[0]])[counts - 1] / counts, white_variance(values) ** 0.5
    doubt = _STANDARD_ERRORS
    if len(values) < _FEW and are_means:  # There a climb or a collapse is most of what passes for noise.
        noise, doubt = min(noise, _DEVIATIONS_IN_A_STEP * float(np.median(np.abs(np.diff(values))))), doubt / 2
    early_noise = noise if are_means else max(noise, white_variance(values[: ends[0]]) ** 0.5)
    errors = np.sqrt(early_noise**2 / counts + noise**2 / (ends[best] - starts[best]))
    first = int((beginnings + doubt * errors).argmin())
    start, gain = beginnings[first], levels[best] - beginnings[first]
    matters = any(gain > max(share * abs(start), deviations * noise) for share, deviations in _REAL_GAINS)
    matters = gain > _REAL_RATE if is_rate else matters
    is_real = gain > max(doubt * errors[first], 1e-6 * abs(start)) and matters
    return Climb(float(start if is_real else levels[0]), float(levels[best]), float(levels[-1]), noise, bool(is_real))
