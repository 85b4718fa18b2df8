"""Stable-Baselines3's monitor files as a table of episodes."""

import re
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from handrail.core.errors import HandrailError, first_line
from handrail.core.signals import COLLISION_KEYS, GOAL_KEYS
from handrail.io.importers.columns import EPISODE_COLUMNS, Mapped
from handrail.io.importers.episode_table import signal_columns
from handrail.io.importers.grouping import is_evaluation
from handrail.io.importers.spreadsheet import Sheet, column_key, read_pieces
from handrail.io.runs.names import first_named
from handrail.io.runs.tables import EPISODES, conform

MAX_UNPACKED_BYTES = 1_000_000_000
_COLUMNS = {"results": "reward", "ep_lengths": "length", "successes": "goals"}


class Monitor(NamedTuple):
    rows: pl.DataFrame
    evaluates: bool
    columns: dict[str, str]
    notes: list[str]


def is_monitor(path: Path) -> bool:
    """Whether it is Stable-Baselines3's, and not a table of the user's under the same name."""
    with path.open("rb") as file:
        return bool(re.search(rb"(?i)t_start|\br\W+l\b", file.read(10_000)))


def read_monitor(path: Path, folder: Path, mapped: Mapped) -> Monitor:
    pieces = []
    for sheet in read_pieces(path, lambda keys: {"r", "l"} <= keys, wanted="the columns r and l"):
        pieces.append(_numbers_of(sheet, columns := _signal_names(sheet, mapped)))
    rows, started = pl.concat(pieces), re.search(r"t_start\W+(\d+(\.\d+)?)", sheet.preamble)
    clock = rows["clock"].fill_null(strategy="forward").fill_null(0) if rows["clock"].has_nulls() else rows["clock"]
    if not clock.is_sorted():  # A resumed run appends to the file and starts its clock again.
        clock += (clock.shift(1) * (clock.diff() < 0)).fill_null(0).cum_sum()
    evaluates = is_evaluation(path.name) or (path.parent != folder and is_evaluation(path.parent.name))
    return Monitor(
        rows.with_columns(time=clock + (float(started[1]) if started else 0)), evaluates, columns, sheet.notes
    )


def _signal_names(sheet: Sheet, mapped: Mapped) -> dict[str, str]:
    """Such a column holds only the last step's value: a count so far, or how the episode ended."""
    return {
        signal: name
        for signal, keys in (("goals", GOAL_KEYS), ("collisions", COLLISION_KEYS))
        if (
            name := first_named(
                [mapped.get(signal, keys[0]), *keys, *sorted(EPISODE_COLUMNS[signal])], sheet.cells.columns
            )
        )
    }


def _numbers_of(sheet: Sheet, signals: dict[str, str]) -> pl.DataFrame:
    names = {column_key(name): name for name in sheet.cells.columns}
    rows = signal_columns(sheet, {"reward": names["r"], "length": names["l"], **signals}, needed=("reward", "length"))
    if (sheet.numbers(names["l"]) % 1 > 0).sum() > len(rows) / 2:
        raise HandrailError(f"{sheet.path}: column {names['l']!r} must hold whole numbers of steps")
    clock = sheet.numbers(names["t"]) if "t" in names else sheet.rows.cast(pl.Float64)
    return rows.with_columns(pl.col("length").cast(pl.Int64), clock=clock).drop_nulls("length")


def join_monitors(monitors: Sequence[Monitor]) -> tuple[pl.DataFrame, pl.DataFrame, list[str]]:
    """One run's files (a vector environment writes one each) merged by time: training, evaluation, and notes.

    Training episodes keep the `clock` that Monitor gave them, by which a checkpoint names them.
    """
    if not monitors:
        return conform({}, EPISODES), conform({}, EPISODES), []
    notes, has_training = (
        [note for each in monitors for note in each.notes],
        not all(each.evaluates for each in monitors),
    )
    if not has_training:
        notes.append("the only monitor files are those of evaluation, so their episodes stand in for training's")
    rows = pl.concat(
        [each.rows.with_columns(trains=not (each.evaluates and has_training)) for each in monitors], how="diagonal"
    )
    rows = (rows if rows["time"].is_sorted() else rows.sort("time", maintain_order=True)).drop("time")
    rows = rows.with_columns(
        step=(rows["length"] if rows["trains"].all() else rows["length"] * rows["trains"]).cum_sum()
    )
    rows = rows.drop_nulls("reward") if rows["reward"].has_nulls() else rows
    evaluation = rows.filter(trains=False).drop("trains", "clock").with_columns(phase=pl.lit("evaluation"))
    training = (
        (rows.filter(trains=True) if len(evaluation) else rows).drop("trains").with_columns(phase=pl.lit("training"))
    )
    return conform(training, EPISODES), conform(evaluation, EPISODES), notes


def read_evaluations(path: Path) -> pl.DataFrame:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise HandrailError(f"{path} unpacks to more than the {MAX_UNPACKED_BYTES // 10**9} GB allowed")
        with np.load(path, allow_pickle=False) as arrays:
            steps, count = arrays["timesteps"], arrays["results"].size
            columns = {name: arrays[key].ravel().astype(float) for key, name in _COLUMNS.items() if key in arrays}
            columns["step"] = np.repeat(steps, count // max(len(steps), 1))
        whole = {name: values for name, values in columns.items() if len(values) == count}
        return conform(pl.DataFrame(whole).with_columns(pl.col("step"), phase=pl.lit("evaluation")), EPISODES)
    except HandrailError:
        raise
    except Exception as error:  # Damage to a zip, or to an array in it, raises anything.
        raise HandrailError(f"{path} is damaged, or does not hold evaluations ({first_line(error)})") from None
