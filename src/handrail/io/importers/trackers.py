"""The stores of experiment trackers: MLflow, Sacred and offline W&B.

MLflow's client may create folders in a store or migrate it, and Sacred has no reader, so those two are read directly.
"""

import json
import sqlite3
import struct
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from handrail.core.errors import HandrailError, first_line, require_extra
from handrail.core.settings import flattened
from handrail.io.importers.columns import Mapped
from handrail.io.importers.saved_settings import as_setting, read_structured
from handrail.io.importers.scalar_table import as_scalars, from_records
from handrail.io.importers.spreadsheet import check_table_size

_BLOCK, _CHUNK_HEADER, _WANDB_MARK = 32_768, struct.Struct("<IHB"), b":W&B"
_WHOLE, _LAST = 1, 4
_COLUMNS = {"tag": pl.String, "step": pl.Float64, "value": pl.Float64}


class Tracked(NamedTuple):
    name: str
    source: str
    scalars: pl.DataFrame
    settings: dict[str, Any]
    notes: list[str]
    error: str | None = None


def read_tracked(path: Path, mapped: Mapped) -> list[Tracked]:
    try:
        if path.suffix == ".wandb":
            return [_read_wandb(path, mapped)]
        return _read_mlflow_database(path) if path.suffix == ".db" else [_READERS[path.name](path.parent)]
    except HandrailError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, sqlite3.Error, pl.exceptions.PolarsError) as error:
        raise HandrailError(f"{path} is damaged: {first_line(error)}") from None


def _tracked(name: str, source: str, rows: Any, settings: dict[str, Any], error: str | None = None) -> Tracked:
    notes: list[str] = []
    table = pl.DataFrame(rows, _COLUMNS, orient="row")
    # A value that is logged without a step gets 0 every time.
    is_unnumbered = pl.col("step").max().over("tag") == 0
    table = table.with_columns(step=pl.when(is_unnumbered).then(pl.int_range(pl.len()).over("tag")).otherwise("step"))
    return Tracked(name, source, as_scalars(table, "the step", notes), settings, notes, error)


def _read_sacred(folder: Path) -> Tracked:
    metrics, run = read_structured(folder / "metrics.json"), read_structured(folder / "run.json")
    rows = [
        (tag, float(step), float(value["value"] if isinstance(value, dict) else value))  # As it saves NumPy's numbers.
        for tag, series in metrics.items()
        for step, value in zip(series["steps"], series["values"], strict=True)
    ]
    error = (run.get("fail_trace") or ["it failed"])[-1].strip() if run.get("status") == "FAILED" else None
    return _tracked("", "sacred", rows, flattened(read_structured(folder / "config.json")), error)


def _read_mlflow_folder(folder: Path) -> Tracked:
    def files(part: str) -> Iterator[tuple[str, str]]:
        for path in sorted(filter(Path.is_file, (folder / part).rglob("*"))):
            check_table_size(path)
            yield path.relative_to(folder / part).as_posix(), path.read_text("utf-8", "replace")

    lines = ((tag, line.split()) for tag, text in files("metrics") for line in text.split("\n")[:-1])
    rows = [(tag, float(cells[2]) if len(cells) > 2 else 0.0, float(cells[1])) for tag, cells in lines]
    meta = read_structured(folder / "meta.yaml")
    settings = {key: as_setting(text) for key, text in files("params")}
    return _tracked(
        str(meta.get("run_name", "")), "mlflow", rows, settings, "it failed" if meta.get("status") == 4 else None
    )


def _read_mlflow_database(path: Path) -> list[Tracked]:
    check_table_size(path)
    rows: dict[str, list[Any]] = defaultdict(list)
    settings: dict[str, dict[str, Any]] = defaultdict(dict)
    with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as database:
        if database.execute(
            "select 1 from sqlite_master where type = 'view' and name in ('runs', 'metrics', 'params')"
        ).fetchone():
            raise HandrailError(f"{path} is not MLflow's: it has queries in place of tables")
        runs = database.execute("select run_uuid, name, status from runs where lifecycle_stage = 'active'").fetchall()
        query = "select run_uuid, key, step, value, is_nan from metrics order by timestamp, step"
        for run, tag, step, value, is_nan in database.execute(query):
            rows[run].append((tag, float(step), float("nan") if is_nan else value))
        for run, key, value in database.execute("select run_uuid, key, value from params"):
            settings[run][key] = as_setting(value)
    names = [name for _, name, _ in runs]
    return [
        _tracked(
            name if names.count(name) == 1 else f"{name}-{run[:6]}",
            "mlflow",
            rows[run],
            settings[run],
            "it failed" if status == "FAILED" else None,
        )
        for run, name, status in runs
        if rows[run]
    ]


def _read_wandb(path: Path, mapped: Mapped) -> Tracked:
    require_extra("wandb", "wandb", purpose=f"reading {path.name}")
    from google.protobuf.message import DecodeError
    from wandb.proto.wandb_internal_pb2 import Record

    def values(items: Any) -> dict[str, Any]:
        return {"/".join(item.nested_key) or item.key: json.loads(item.value_json) for item in items}

    history, settings, notes, name, error = [], dict[str, Any](), list[str](), "", None
    try:
        for record in map(Record.FromString, _wandb_records(path)):
            if record.HasField("history"):
                history.append(values(record.history.item))
            settings |= values(record.run.config.update) | values(record.config.update)
            name = record.run.display_name or name
            error = f"it exited with code {record.exit.exit_code}" if record.exit.exit_code else error
    except (EOFError, DecodeError):
        notes.append(f"{path} is cut short or damaged: only what came before that was read")
    scalars = from_records(history, mapped, notes, counter="_step")
    return Tracked(name, "W&B", scalars, flattened(settings), notes, error)


def _wandb_records(path: Path) -> Iterator[bytes]:
    """LevelDB's log format: records in chunks, which never cross a block. W&B's Python package no longer reads it."""
    check_table_size(path)
    with path.open("rb") as file:
        if not file.read(_CHUNK_HEADER.size).startswith(_WANDB_MARK):
            raise HandrailError(f"{path} is not a W&B run")
        chunks = []
        while True:
            if (left := _BLOCK - file.tell() % _BLOCK) < _CHUNK_HEADER.size:
                file.read(left)
            if not (header := file.read(_CHUNK_HEADER.size)):
                return
            checksum, size, kind = _CHUNK_HEADER.unpack(header.ljust(_CHUNK_HEADER.size, b"\0"))
            chunks.append(file.read(size))
            if zlib.crc32(bytes([kind]) + chunks[-1]) != checksum:
                raise EOFError
            if kind in (_WHOLE, _LAST):
                yield b"".join(chunks)
                chunks.clear()


_READERS = {"metrics.json": _read_sacred, "meta.yaml": _read_mlflow_folder}
