"""Stable-Baselines3's monitor files as a table of episodes."""

import re
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from handrail.errors import HandrailError
from handrail.importers.columns import EPISODE_COLUMNS, Mapped, first_named
from handrail.importers.kinds import is_evaluation
from handrail.importers.spreadsheet import column_key, read_sheet
from handrail.runs.signals import COLLISION_KEYS, GOAL_KEYS
from handrail.runs.tables import EPISODES, conform


def is_monitor(path: Path) -> bool:
    """Whether it is Stable-Baselines3's, and not a table of the user's under the same name."""
    with path.open("rb") as file:
        return bool(re.search(rb"(?i)t_start|\br\W+l\b", file.read(10_000)))


def read_monitors(
    paths: Sequence[Path], folder: Path, mapped: Mapped
) -> tuple[pl.DataFrame, dict[str, str], list[str]]:
    """One run's files (a vector environment writes one each) merged by time; the columns used; and notes."""
    frames, used, notes = [], dict[str, str](), list[str]()
    for path in paths:
        try:
            frame = _read_monitor(path, mapped, used, notes)
        except HandrailError as error:
            notes.append(str(error))
            continue
        whole = frame.drop_nulls(["reward", "length"])
        if len(whole) < len(frame):
            notes.append(f"{path}: skipped {len(frame) - len(whole)} rows that lack a reward or a length")
        evaluates = is_evaluation(path.name) or (path.parent != folder and is_evaluation(path.parent.name))
        frames.append(whole.with_columns(phase=pl.lit("evaluation" if evaluates else "training")))
    if not frames:
        return conform({}, EPISODES), used, notes
    episodes = pl.concat(frames, how="diagonal").sort("time", maintain_order=True)
    if len(episodes) and (episodes["phase"] == "evaluation").all():
        notes.append("the only monitor files are those of evaluation, so their episodes stand in for training's")
        episodes = episodes.with_columns(phase=pl.lit("training"))
    episodes = episodes.with_columns(step=(pl.col("length") * (pl.col("phase") == "training")).cum_sum())
    return conform(episodes.drop("time"), EPISODES), used, notes


def _read_monitor(path: Path, mapped: Mapped, used: dict[str, str], notes: list[str]) -> pl.DataFrame:
    sheet = read_sheet(path, lambda keys: {"r", "l"} <= keys, wanted="the columns r and l")
    notes += sheet.notes
    names = {column_key(name): name for name in sheet.cells.columns}
    columns = {"reward": sheet.numbers(names["r"]), "length": sheet.numbers(names["l"]).fill_nan(None)}
    lengths = columns["length"].drop_nulls()
    if not ((lengths >= 0) & (lengths < 2**40) & (lengths == lengths.round())).all():
        raise HandrailError(f"{path}: column {names['l']!r} must hold whole numbers of steps")
    for signal, keys in (("goals", GOAL_KEYS), ("collisions", COLLISION_KEYS)):
        if name := first_named([mapped.get(signal, keys[0]), *keys, *sorted(EPISODE_COLUMNS[signal])], names.values()):
            # The column holds only the last step's value: a count so far, or how the episode ended.
            columns[signal] = (sheet.numbers(name).fill_nan(None)).ceil().clip(0, 2**40).cast(pl.Int64)
            used[signal] = name

    frame = pl.DataFrame(columns)
    seconds = sheet.numbers(names["t"]) if "t" in names else pl.Series(range(len(frame)), dtype=pl.Float64)
    seconds = seconds.fill_null(strategy="forward").fill_null(0)
    # A resumed run appends to the file and starts its clock again.
    restarts = (seconds.shift(1) * (seconds.diff() < 0)).fill_null(0).cum_sum()
    started = re.search(r"t_start\W+(\d+(\.\d+)?)", sheet.preamble)
    return frame.with_columns(time=seconds + restarts + (float(started[1]) if started else 0.0))
