"""Logs with no header to go by: a column or two of numbers, an array of returns, and a printed table."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import polars as pl

from handrail.core.errors import HandrailError, first_line
from handrail.io.importers.columns import Mapped
from handrail.io.importers.scalar_table import from_records, read_wide
from handrail.io.importers.spreadsheet import Sheet, check_table_size, read_headerless

_OTHER_THAN_REWARD = re.compile(
    r"loss|entropy|len(gth)?s?\b|epsilon|\blr\b|rate|kl\b|grad|fps|time|q.?val|cost|step|std|var\b|min\b|max\b|error|eps\b|alpha|seeds",
    re.I,
)
_PRINTED_ROW = re.compile(r"\| ( *)([^|]+?) *\| *([^|]*?) *\|\s*$")
_FIRST_LINES = 2000
_MOST_SEEDS = 100


def may_be_reward(name: str) -> bool:
    words = name.replace("_", " ")
    return is_named_reward(name) or not _OTHER_THAN_REWARD.search(words)


def is_named_reward(name: str) -> bool:
    return bool(re.search("(?i)reward|return|score", name)) and not re.search("(?i)(^|[\\W_])(std|var|m(in|ax))", name)


def read_scalar_file(path: Path) -> pl.DataFrame:
    """TorchRL's CSV logger writes `step,value` to a file for each tag, under `scalars`."""
    root = next(parent for parent in path.parents if parent.name == "scalars")
    if (sheet := read_headerless(path)) is None or sheet.cells.width != 2:
        raise HandrailError(f"{path} does not hold rows of a step and a value")
    return read_wide(sheet, "step", {"value": path.relative_to(root).with_suffix("").as_posix()})


def read_array(path: Path) -> Sheet:
    """An array of returns; of rows of a step and a return; or with a row of returns for each seed."""
    check_table_size(path)
    try:
        values = np.squeeze(np.load(path, allow_pickle=False))
    except (ValueError, EOFError) as error:
        raise HandrailError(f"{path} is not an array of numbers from numpy.save ({first_line(error)})") from None
    columns: dict[str, np.ndarray] = {}
    if values.dtype.kind in "iuf" and values.ndim == 1:
        columns = {"value": values}
    elif values.dtype.kind in "iuf" and values.ndim == 2:
        rows = values if values.shape[0] >= values.shape[1] else values.T
        steps = rows[:, 0]
        if rows.shape[1] == 2 and (np.diff(steps) > 0).all() and (steps == steps.round()).all():
            columns = {"step": steps.astype(np.int64), "value": rows[:, 1]}
        elif rows is not values and len(values) <= _MOST_SEEDS:
            columns = {"seed": np.repeat(np.arange(len(values)), values.shape[1]), "value": values.ravel()}
    if not columns:
        raise HandrailError(
            f"{path} holds {values.dtype} of shape {list(values.shape)}. Returns are [episodes] or [seeds, episodes], "
            "or [episodes, 2] with rising steps first"
        )
    cells = pl.DataFrame(
        {name: np.ascontiguousarray(each, float if name == "value" else int) for name, each in columns.items()}
    )
    return Sheet(path, "", cells.cast(pl.String), pl.int_range(1, len(cells) + 1, eager=True), ",")


def is_printed_log(path: Path) -> bool:
    with path.open(encoding="utf-8", errors="replace") as file:
        start = "".join(islice(iter(lambda: file.readline(1000), ""), _FIRST_LINES))
    return bool(re.search(r"\| +total[_ ]timesteps +\|", start))


def read_printed_log(path: Path, mapped: Mapped) -> tuple[pl.DataFrame, list[str]]:
    """The tables that Stable-Baselines3 prints, among whatever else was printed."""
    check_table_size(path)
    notes = [f"{path} is a printed log, whose values have three digits"]
    return from_records(_printed_tables(path), mapped, notes), notes


def _printed_tables(path: Path) -> Iterator[dict[str, float]]:
    table: dict[str, float] = {}
    with path.open(encoding="utf-8", errors="replace") as file:
        group = ""
        for line in file:
            if row := _PRINTED_ROW.search(line[-1000:]):
                indent, name, value = row.groups()
                group = name if name.endswith("/") and not value else group if indent else ""
                if re.fullmatch(r"[-+]?([\d.]+(e[-+]?\d+)?|nan|inf)", value) and value.count(".") < 2:
                    table[group + name] = float(value)
            elif table and "-----" in line:
                yield table
                table, group = {}, ""
