"""A run's episodes in order, and the comparison of its latest stretch with the one before."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from handrail.findings.finding import Curve
from handrail.runs import Run
from handrail.runs.tables import EPISODES, conform

FEWEST_EPISODES = 20
_RECENT_SHARE, _EARLIER_STRETCHES = 0.1, 3
_WAVES, _MOST_WORLDS = 3, 64
_STANDARD_ERRORS = 2.0
_PICTURE_POINTS = 60
_BEHAVIOUR = dict.fromkeys(("action_repeats", "action_flips", "coverage", "turning"), pl.Float64)
_CURIOSITY_TAGS = ("Policy/Curiosity Reward", "Policy/Rnd Reward")
# Where a log does not say how episodes ended, the longest ones are taken to have timed out.
_CUT_SHORT = (pl.col("ending") != "timeout").fill_null(pl.col("length") < pl.col("length").max()).alias("cut_short")


@dataclass(frozen=True)
class Course:
    """`rows` are episodes or, for a log that has only averages, its windows. What is unknown is null."""

    rows: pl.DataFrame
    unit: str = "episodes"

    @classmethod
    def of(cls, run: Run) -> Self:
        if not len(run.episodes):
            return cls(_windows(run).with_columns(_CUT_SHORT), "logged windows")
        rows = conform(run.episodes, EPISODES | _BEHAVIOUR).select(*EPISODES, *_BEHAVIOUR)
        numbers = pl.col(pl.Float64)
        rows = rows[_first_fair_episode(rows) :].with_columns(pl.when(numbers.is_finite()).then(numbers))
        return cls(rows.with_columns(_CUT_SHORT))

    def has(self, column: str) -> bool:
        return self.rows[column].count() > 0

    @cached_property
    def fair_sample(self) -> int:
        """The fewest episodes whose mean can be trusted, where parallel worlds time out together in waves.

        The steps of unfinished episodes pile up before a wave, and so show how many worlds there are.
        """
        length = self.rows["length"].fill_null(0).to_numpy()
        unfinished = self.rows["step"].to_numpy() - length.cumsum()
        worlds = round(np.ptp(unfinished) / length.max()) if length.any() else 0
        # A log that leaves episodes out looks like ever more worlds, and never drains.
        return _WAVES * worlds if worlds and (np.diff(unfinished) < 0).any() and worlds <= _MOST_WORLDS else 0

    @cached_property
    def recent(self) -> pl.DataFrame:
        """The last tenth of the steps; but at least 20 rows, and at most half of them."""
        steps = self.rows["step"]
        count = int((steps > steps[-1] - _RECENT_SHARE * (steps[-1] - steps[0])).sum())
        return self.rows.tail(min(max(count, FEWEST_EPISODES, self.fair_sample), len(steps) // 2))

    @cached_property
    def earlier(self) -> pl.DataFrame:
        return self.rows.head(-len(self.recent)).tail(_EARLIER_STRETCHES * len(self.recent))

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


def _first_fair_episode(episodes: pl.DataFrame) -> int:
    """With parallel worlds, the first episodes to end are the short ones, which may all be lucky successes.

    They are left out until most of the steps taken belong to episodes that have ended.
    """
    ended = episodes["length"].fill_null(0).cum_sum()
    return (2 * ended >= episodes["step"]).arg_max() or 0


def _windows(run: Run) -> pl.DataFrame:
    means = [signal for signal, logged in run.logged.items() if not logged.is_total]
    curves: dict[str, pl.DataFrame] = {
        signal: run.curve(signal) for signal in ("goals", "collisions") if signal in means
    }
    curves["curiosity_reward"] = run.statistic(*_CURIOSITY_TAGS)
    rows = run.curve("reward").rename({"value": "reward"}).sort("step")
    for name, curve in curves.items():
        rows = rows.join_asof(curve.rename({"value": name}).sort("step"), on="step")
    return conform(rows, EPISODES | _BEHAVIOUR | dict.fromkeys(curves, pl.Float64))
