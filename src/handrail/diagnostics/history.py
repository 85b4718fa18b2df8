"""A run's episodes in order, and the comparison of its latest stretch with the one before."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from handrail.core.finding import Curve
from handrail.io.runs import Run
from handrail.io.runs.tables import EPISODES, conform

FEWEST_EPISODES = 20
_RECENT_SHARE, _EARLIER_WINDOWS = 0.1, 3
_WAVES, _MOST_WORLDS = 3, 64
_STANDARD_ERRORS = 2.0
_PICTURE_POINTS = 60
_BEHAVIOUR = dict.fromkeys(("action_repeats", "action_flips", "coverage", "turning"), pl.Float64)
_CURIOSITY_TAGS = ("Policy/Curiosity Reward", "Policy/Rnd Reward")

_IS_LONGEST, _IS_CLEAN = pl.col("length") == pl.col("length").max(), pl.col("collisions").fill_null(0) < 0.5
_TIMED_OUT = pl.col("ending") == "timeout"
# Some logs do not say how episodes ended, and some environments report their time limit as a termination.
# There, the longest episodes are taken for timeouts, unless every one of them had a collision.
_AT_THE_LIMIT = _IS_LONGEST & (_IS_LONGEST & _IS_CLEAN).any() & ~_TIMED_OUT.any()
_CUT_SHORT = ~(_TIMED_OUT | _AT_THE_LIMIT).fill_null(False).alias("cut_short")


@dataclass(frozen=True)
class History:
    """`rows` are episodes or, for a log that has only averages, its windows. What is unknown is null."""

    rows: pl.DataFrame
    unit: str = "episodes"
    fair_sample: int = 0
    """With parallel worlds, the fewest episodes whose mean can be trusted."""

    @classmethod
    def of(cls, run: Run) -> Self:
        if not len(run.episodes):
            return cls(_windows(run).with_columns(_CUT_SHORT), "logged windows")
        rows = conform(run.episodes, EPISODES | _BEHAVIOUR).select(*EPISODES, *_BEHAVIOUR)
        fair_sample, unfair = _waves(rows)
        floats = [name for name, kind in rows.schema.items() if kind.is_float()]
        broken = pl.col([name for name in floats if not rows.select(pl.col(name).is_finite().all()).item()])
        rows = rows[unfair:].with_columns(pl.when(broken.is_finite()).then(broken))
        return cls(rows.with_columns(_CUT_SHORT), fair_sample=fair_sample)

    def has(self, column: str) -> bool:
        return self.rows[column].count() > 0

    @cached_property
    def recent(self) -> pl.DataFrame:
        """The last tenth of the steps; but at least 20 rows, and at most half of them."""
        steps = self.rows["step"]
        count = int((steps > steps[-1] - _RECENT_SHARE * (steps[-1] - steps[0])).sum())
        return self.rows.tail(min(max(count, FEWEST_EPISODES, self.fair_sample), len(steps) // 2))

    @cached_property
    def earlier(self) -> pl.DataFrame:
        return self.rows.head(-len(self.recent)).tail(_EARLIER_WINDOWS * len(self.recent))

    def level(self, measure: pl.Expr) -> float:
        """Its recent mean; NaN if it is unknown."""
        return _mean_and_error(self.recent, measure)[0]

    def is_rising(self, measure: pl.Expr, by: float) -> bool:
        """Whether the recent mean exceeds the earlier one by this much, and by more than chance would."""
        (now, error), (before, error_before) = (_mean_and_error(rows, measure) for rows in (self.recent, self.earlier))
        return bool(now - before > max(by, _STANDARD_ERRORS * np.hypot(error, error_before)))

    def levels(self, measure: pl.Expr) -> pl.Series:
        """Its moving mean, over as many rows as are recent."""
        window = max(len(self.recent), self.fair_sample)
        return self.rows.select(measure.cast(pl.Float64).rolling_mean(window)).to_series().drop_nulls()

    def onset(self, flag: pl.Expr) -> int:
        """The step from which the flag has been up more than half as often as it is now."""
        gains = self.rows.select(flag.fill_null(False)).to_series().to_numpy() - self.level(flag) / 2
        return int(self.rows["step"][len(gains) - 1 - int(gains[::-1].cumsum().argmax())])

    def curve(self, title: str, measure: pl.Expr) -> Curve:
        size = max(5, len(self.rows) // _PICTURE_POINTS)
        values = self.rows.select("step", value=measure.cast(pl.Float64))
        means = values.group_by((pl.int_range(pl.len(), 0, -1) - 1) // size, maintain_order=True).agg(
            pl.col("step").last(), pl.col("value").mean()
        )
        return Curve(title, means["step"].to_numpy(), means["value"].to_numpy())


def _mean_and_error(rows: pl.DataFrame, measure: pl.Expr) -> tuple[float, float]:
    values = rows.select(measure.cast(pl.Float64)).to_series().drop_nulls().to_numpy()
    return (float(values.mean()), float(values.std() / len(values) ** 0.5)) if len(values) else (np.nan, np.nan)


def _waves(episodes: pl.DataFrame) -> tuple[int, int]:
    """Parallel worlds time out together, and the episodes that end before a wave may all be successes.

    Returns how many episodes span a few waves, and how many to leave out before the first. The steps of
    unfinished episodes pile up before a wave, and so show how many worlds there are.
    """
    length = episodes["length"].fill_null(0).to_numpy()
    unfinished = episodes["step"].to_numpy() - (ended := length.cumsum())
    unfinished -= unfinished.min()  # A log may begin in mid-run.
    worlds = round(unfinished.max() / length.max()) if length.any() else 0
    # A log that leaves episodes out looks like ever more worlds, and never drains.
    if worlds > _MOST_WORLDS or not (np.diff(unfinished) < 0).any():
        return 0, 0
    return _WAVES * worlds, int(np.flatnonzero((ended < unfinished)[: _WAVES * worlds]).max(initial=-1)) + 1


def _windows(run: Run) -> pl.DataFrame:
    means = [signal for signal, logged in run.logged.items() if not logged.is_total]
    curves: dict[str, pl.DataFrame] = {
        signal: run.curve(signal) for signal in ("goals", "collisions") if signal in means
    }
    curves["curiosity_reward"] = run.statistic(*_CURIOSITY_TAGS)
    if "length" in means:
        curves["length"] = run.curve("length")
    rows = run.curve("reward").rename({"value": "reward"}).sort("step")
    if rows.is_empty() and "goals" in curves:  # Some benchmarks log only success.
        rows = curves["goals"].select("step").sort("step")
    for name, curve in curves.items():
        rows = rows.join_asof(curve.rename({"value": name}).sort("step"), on="step")
    return conform(rows, EPISODES | _BEHAVIOUR | dict.fromkeys(curves, pl.Float64))


def value_loss_of(run: Run) -> Curve:
    return _curve("Value loss", run.named("value loss"))


def entropy_of(run: Run) -> Curve:
    rows = run.named("entropy")
    return _curve("Entropy", rows if len(rows) else run.named("negative entropy").with_columns(-pl.col("value")))


def evaluations_of(run: Run) -> pl.DataFrame:
    """`step` and mean `value` of each evaluation; and its `episodes` and their `deviation`, where those are known."""
    reward = pl.col("reward")
    if len(run.evaluations):
        each = run.evaluations.filter(reward.is_finite()).group_by("step", maintain_order=True)
        return each.agg(value=reward.mean(), episodes=pl.when(pl.len() > 1).then(pl.len()), deviation=reward.std())
    logged = run.named("evaluation reward")
    logged = logged.clear() if logged.equals(run.curve("reward")) else logged  # It stands in for training's.
    return logged.with_columns(episodes=None, deviation=None)


def kl_of(run: Run) -> Curve:
    return _curve("KL divergence of an update", run.named("kl"))


def deviation_of(run: Run) -> Curve:
    return _curve("Standard deviation of actions", run.named("deviation"))


def _curve(title: str, rows: pl.DataFrame) -> Curve:
    return Curve(title, rows["step"].to_numpy(), rows["value"].to_numpy())
