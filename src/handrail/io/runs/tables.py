"""The record's append-only tables.

They are CSV because a line is either whole or last: a reader drops the unfinished tail that a live
or killed writer leaves, and resuming is a truncation.
"""

import csv
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl

from handrail.core.errors import HandrailError, first_line

Schema = dict[str, Any]

EPISODES: Schema = {
    "step": pl.Int64,
    "reward": pl.Float64,
    "length": pl.Int64,
    "goals": pl.Int64,
    "collisions": pl.Int64,
    "ending": pl.String,
    "phase": pl.String,
    "shaped_reward": pl.Float64,
    "curiosity_reward": pl.Float64,
    "epsilon": pl.Float64,
}
SCALARS: Schema = {"tag": pl.String, "step": pl.Int64, "value": pl.Float64}
STEP_STATISTICS: Schema = {
    "step": pl.Int64,
    **dict.fromkeys(("source", "name", "kind"), pl.String),
    "count": pl.Int64,
    **dict.fromkeys(("mean", "std", "min", "max"), pl.Float64),
    "peak_step": pl.Int64,
    **dict.fromkeys(("low", "high"), pl.Float64),
    **dict.fromkeys(("below", "above", "nan", "infinite"), pl.Int64),
}
SCHEMAS = {"episodes": EPISODES, "scalars": SCALARS, "step_statistics": STEP_STATISTICS}


def conform(columns: pl.DataFrame | Mapping[str, Any], schema: Schema) -> pl.DataFrame:
    """The schema's columns first, null where unknown, then any others."""
    frame = pl.DataFrame(columns, strict=False)
    if not frame.width:
        return pl.DataFrame(schema=schema)
    known = [(pl.col(name) if name in frame else pl.lit(None)).cast(kind).alias(name) for name, kind in schema.items()]
    return frame.with_columns(known).select(*schema, pl.exclude(*schema))


def table_path(folder: Path, table: str) -> Path:
    return folder / f"{table}.csv"


def stored_columns(folder: Path, table: str) -> list[str]:
    if not table_path(folder, table).exists():
        return []
    with table_path(folder, table).open(encoding="utf-8") as file:
        return next(csv.reader(file), [])


def append_rows(folder: Path, table: str, rows: pl.DataFrame) -> None:
    with table_path(folder, table).open("ab") as file:
        file.write(rows.write_csv(include_header=file.tell() == 0).encode())


def append_row(folder: Path, table: str, row: Mapping[str, Any]) -> None:
    """One row of numbers and plain words, a hundred times as fast as building a frame for it."""
    line = ",".join(["" if cell is None else str(cell) for cell in row.values()])
    with table_path(folder, table).open("ab", buffering=0) as file:
        content = (f"{line}\n" if file.tell() else f"{','.join(row)}\n{line}\n").encode()
        if file.write(content) < len(content):
            raise OSError("the disk took only part of a row")


def drop_unfinished_row(path: Path) -> None:
    content = path.read_bytes() if path.exists() else b""
    if content and not content.endswith(b"\n"):
        os.truncate(path, content.rfind(b"\n") + 1)


def read_rows(folder: Path, table: str) -> pl.DataFrame:
    path, schema = table_path(folder, table), SCHEMAS[table]
    content = path.read_bytes() if path.exists() else b""
    whole_lines = content[: content.rfind(b"\n") + 1]
    if not whole_lines:
        if not ",".join(schema).encode().startswith(content[: len(",".join(schema))]):
            raise HandrailError(f"{path} is damaged: it has no header")
        return conform({}, schema)
    try:
        names = pl.read_csv(whole_lines[: whole_lines.find(b"\n") + 1]).columns
        if "step" not in names:
            raise HandrailError(f"{path} was changed after Handrail wrote it: it has no step column")
        kinds = {name: schema.get(name, pl.Float64) for name in names}
        return conform(pl.read_csv(whole_lines, schema=kinds).drop_nulls("step"), schema)
    except pl.exceptions.PolarsError as error:
        raise HandrailError(f"{path} is damaged: {first_line(error)}") from None
