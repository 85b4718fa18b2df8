"""What went first when a run blew up: a sensor, a reward term, or the policy's own actions."""

from typing import NamedTuple

import polars as pl

from handrail.io.runs import Run
from handrail.io.runs.names import NO_REWARD_TERMS, REWARD_TERMS
from handrail.io.runs.tags import HUGE, TIMES_THE_LARGEST

# Within one step, each of these feeds the next.
_SOURCES = {"action": "The policy's {}", "observation": "{}", "term": "The reward term {}", "reward": "The reward"}
_TIMES_BEFORE_A_FAILURE, _SHORTLY_BEFORE = 30, 0.8


class BlowUp(NamedTuple):
    source: str
    name: str
    step: int
    how: str

    def __str__(self) -> str:
        return f"{_SOURCES[self.source].format(self.name)} {self.how} at step {self.step:,}"


def logged_terms(run: Run) -> pl.DataFrame:
    """`step`, `name` and `value` of the reward terms that a trainer logged."""
    tags = run.scalars["tag"].unique()
    terms = tags.filter(tags.str.contains(REWARD_TERMS) & ~tags.str.contains(NO_REWARD_TERMS))
    rows = run.scalars.filter(pl.col("tag").is_in(terms.implode()))
    return rows.select("step", name=pl.col("tag").str.replace(REWARD_TERMS, ""), value="value")


def first_blow_up(run: Run, failed_at: int | None = None) -> BlowUp | None:
    """The first value that was not finite, or huge. Shortly before a failure, a smaller spike counts too."""
    rows = _windows(run)
    size, step = pl.col("size"), pl.col("peak_step")
    rows = rows.with_columns(before=size.cum_max().shift().over("source", "name"))
    is_broken = pl.col("nan") + pl.col("infinite") > 0
    has_spiked = (size > HUGE) & (size > TIMES_THE_LARGEST * pl.col("before"))
    if failed_at is not None:
        is_near = step.is_between(_SHORTLY_BEFORE * failed_at, failed_at) & (pl.col("before") > 0)
        has_spiked |= is_near & (size > _TIMES_BEFORE_A_FAILURE * pl.col("before"))
    has_spiked = has_spiked.fill_null(False)
    rows = rows.filter(is_broken | has_spiked).with_columns(
        spiked=has_spiked,
        at=pl.when(has_spiked).then(step).otherwise("step"),
        order=pl.col("source").replace_strict({source: index for index, source in enumerate(_SOURCES)}, default=None),
    )
    if rows.is_empty():
        return None
    first = rows.drop_nulls("order").sort("at", "order", -size / pl.col("before")).row(0, named=True)
    spike = f"spiked to a size of {first['size']:.3g}, from at most {first['before'] or 0:.3g},"
    how = spike if first["spiked"] else "was NaN" if first["nan"] else "was infinite"
    return BlowUp(first["source"], first["name"], first["at"], how)


def _windows(run: Run) -> pl.DataFrame:
    if len(run.step_statistics):
        size = pl.when(pl.col("count") > 0).then(pl.max_horizontal(pl.col("min", "max").abs())).otherwise(0)
        return run.step_statistics.select("step", "source", "name", "peak_step", "nan", "infinite", size=size)
    value = pl.col("value")
    # Some trainers log NaN until an episode has ended.
    terms = logged_terms(run).filter(value.is_finite().cum_sum().over("name") > 0)
    return terms.select(
        "step",
        "name",
        source=pl.lit("term"),
        peak_step="step",
        nan=(value.is_nan() & (value.is_finite().cum_sum(reverse=True).over("name") == 0)).cast(pl.Int64),
        infinite=value.is_infinite().cast(pl.Int64),
        size=pl.when(value.is_finite()).then(value.abs()).otherwise(0),
    )
