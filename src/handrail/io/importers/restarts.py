"""One history from a log whose steps go backwards."""

import numpy as np
import polars as pl

from handrail.io.runs.names import REWARD_TERMS, first_named, tags_for

_FEWEST_ROWS_UNDONE = 3
_BEGINNING = 0.05
_SHORT, _WHOLE, _AT_THE_LIMIT = 0.1, 0.9, 0.3


def falls_of(steps: np.ndarray) -> np.ndarray:
    """The rows at which training went back, and carried on from there.

    Frequent falls mean that rows are in another order, and slight ones that parallel environments log out of turn.
    """
    changes = np.diff(steps)
    falls = np.flatnonzero(changes < 0) + 1
    if not len(falls) or (changes > 0).sum() < 3 * len(falls):
        return falls[:0]
    later = steps[np.minimum(falls + 1, len(steps) - 1)]
    earlier = steps[np.maximum(falls - _FEWEST_ROWS_UNDONE, 0)]
    is_deep = steps[falls - 1] - steps[falls] > steps.max() / 100
    return falls[(steps[falls] <= earlier) & (later <= steps[falls - 1]) & (is_deep | (steps[falls] <= steps[1]))]


def in_one_history(rows: pl.DataFrame, subject: str) -> tuple[pl.DataFrame, list[str]]:
    """The rows in order of `step`, and notes.

    A count that starts again is carried on from where it stood. One that goes back to a later point was resumed from
    a checkpoint, so the rows that it went back on are left out.
    """
    if rows["step"].is_sorted():
        return rows, []
    rows, notes = _without_stray_steps(rows, subject)
    steps = rows["step"].to_numpy()
    offsets, is_kept, since = np.zeros_like(steps), np.ones(len(steps), bool), 0
    for fall in falls_of(steps):
        if steps[fall] <= max(steps[1], steps[0] + _BEGINNING * (steps[fall - 1] - steps[0])):
            offsets[fall:], since = offsets[fall] + steps[fall - 1], fall
            notes.append(f"{subject} starts again, so later rows are read as more of the same run")
        else:
            is_kept[since:fall] &= steps[since:fall] < steps[fall]
            notes.append(f"{subject} goes back, as after a resume, so the rows that it went back on are left out")
    rows = rows.with_columns(step=steps + offsets).filter(is_kept)
    return rows.sort("step", maintain_order=True), list(dict.fromkeys(notes))


def _without_stray_steps(rows: pl.DataFrame, subject: str) -> tuple[pl.DataFrame, list[str]]:
    """A row that was cut within its step, with the next appended, leaps far beyond the rest and is not followed."""
    step = pl.col("step")
    leaps = ((step > step.shift(-1)) & (step.shift(1) <= step.shift(-1))).fill_null(False)
    is_stray = rows.select(leaps & (step > 2 * step.filter(~leaps).max())).to_series()
    notes = [
        f"{subject} leaps to {each:,.0f} for one row, which is left out" for each in rows["step"].filter(is_stray)[:5]
    ]
    return rows.filter(~is_stray), notes


def each_tag_in_one_history(scalars: pl.DataFrame, subject: str) -> tuple[pl.DataFrame, list[str]]:
    parts = [in_one_history(rows, subject) for rows in scalars.partition_by("tag")]
    notes = dict.fromkeys(note for _, notes in parts for note in notes)
    return pl.concat([scalars.clear(), *(rows for rows, _ in parts)]), list(notes)


def without_first_episodes(scalars: pl.DataFrame, parts: list[pl.DataFrame], notes: list[str]) -> pl.DataFrame:
    """After a restart the first episodes to end are the short ones, so the means dip until whole ones have ended."""
    tags = scalars["tag"].unique()
    length = first_named(tags_for("length"), tags)
    means = [length, first_named(tags_for("reward"), tags)]
    if None in means:
        return scalars
    is_early, usual, most = pl.lit(False), 0.0, max(_FEWEST_ROWS_UNDONE, len(scalars.filter(tag=length)) // 4)
    for rows in (part.filter(pl.col("value").is_finite(), tag=length) for part in parts):
        steps, lengths = rows["step"].to_numpy(), rows["value"].to_numpy()
        if not len(steps):
            continue
        # Its time limit may be shorter than before: a mean is a whole number, over and over, only at a limit.
        is_capped = lengths.max() % 1 == 0 and np.mean(lengths == lengths.max()) > max(_AT_THE_LIMIT, 3 / len(lengths))
        is_whole = lengths >= _WHOLE * (min(usual, lengths.max()) if is_capped else usual)
        if lengths[0] < _SHORT * usual and (
            early := min(int(is_whole.argmax()) if is_whole.any() else len(steps), most)
        ):
            is_early |= pl.col("step").is_between(steps[0], steps[early - 1])
        usual = float(np.median(lengths[is_whole][-20:])) if is_whole.any() else usual
    kept = scalars.filter(~(is_early & (pl.col("tag").is_in(means) | pl.col("tag").str.contains(REWARD_TERMS))))
    if len(kept) < len(scalars):
        notes.append(
            "the first episodes to end after a restart are short, so the means are left out until whole ones had"
        )
    return kept
