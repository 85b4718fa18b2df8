"""Stable-Baselines3's monitor files as a table of episodes."""

import re
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from handrail.errors import HandrailError
from handrail.importers.spreadsheet import column_key, read_sheet
from handrail.runs.signals import COLLISION_KEYS, GOAL_KEYS
from handrail.runs.tables import EPISODES, conform


def is_monitor(path: Path) -> bool:
    return path.name.lower().endswith("monitor.csv")


def read_monitors(paths: Sequence[Path]) -> tuple[pl.DataFrame, list[str]]:
    """One run's files (a vector environment writes one each) merged by time, and notes on what was skipped."""
    frames, notes = [], []
    for path in paths:
        try:
            frame = _read_monitor(path)
        except HandrailError as error:
            notes.append(str(error))
            continue
        whole = frame.drop_nulls(["reward", "length"])
        if len(whole) < len(frame):
            notes.append(f"{path}: skipped {len(frame) - len(whole)} rows that lack a reward or a length")
        frames.append(whole)
    if not frames:
        return conform({}, EPISODES), notes
    episodes = pl.concat(frames, how="diagonal").sort("time", maintain_order=True)
    episodes = episodes.with_columns(step=pl.col("length").cum_sum(), phase=pl.lit("training"))
    return conform(episodes.drop("time"), EPISODES), notes


def _read_monitor(path: Path) -> pl.DataFrame:
    sheet = read_sheet(path, lambda keys: {"r", "l"} <= keys, wanted="the columns r and l")
    names = {column_key(name): name for name in sheet.cells.columns}
    columns = {"reward": sheet.numbers(names["r"]), "length": sheet.numbers(names["l"]).fill_nan(None)}
    lengths = columns["length"].drop_nulls()
    if not ((lengths >= 0) & (lengths < 2**40) & (lengths == lengths.round())).all():
        raise HandrailError(f"{path}: column {names['l']!r} must hold whole numbers of steps")
    for signal, keys in (("goals", GOAL_KEYS), ("collisions", COLLISION_KEYS)):
        if key := next((key for key in keys if key in names), None):
            # The column holds the last step's value, so it says only whether the episode ended so.
            columns[signal] = (sheet.numbers(names[key]).fill_nan(None) > 0).cast(pl.Int64)

    frame = pl.DataFrame(columns)
    seconds = sheet.numbers(names["t"]) if "t" in names else pl.Series(range(len(frame)), dtype=pl.Float64)
    seconds = seconds.fill_null(strategy="forward").fill_null(0)
    # A resumed run appends to the file and starts its clock again.
    restarts = (seconds.shift(1) * (seconds.diff() < 0)).fill_null(0).cum_sum()
    started = re.search(r"t_start\W+(\d+(\.\d+)?)", sheet.preamble)
    return frame.with_columns(time=seconds + restarts + (float(started[1]) if started else 0.0))
