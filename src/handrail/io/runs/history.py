"""Going back in a record: to a snapshot after a kill, or to an earlier step on purpose."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from handrail.io.runs.checkpoints import Checkpoint, checkpoint_path, list_checkpoints, thin_checkpoints
from handrail.io.runs.files import read_arrays, write_arrays, write_atomically
from handrail.io.runs.journal import JOURNAL_FILE
from handrail.io.runs.live import live_folder
from handrail.io.runs.tables import SCHEMAS, read_rows, table_path

SNAPSHOT_FILE = "resume.safetensors"
ABANDONED_FOLDER = "abandoned"


class Snapshot(NamedTuple):
    """A trainer's whole state, the settings changed since it began, and how much of each table belongs to it."""

    step: int
    state: Mapping[str, np.ndarray]
    changed: dict[str, Any]
    table_bytes: dict[str, int]


def table_sizes(record: Path) -> dict[str, int]:
    return {table: path.stat().st_size for table in SCHEMAS if (path := table_path(record, table)).exists()}


def save_snapshot(record: Path, snapshot: Snapshot) -> None:
    journal = record / JOURNAL_FILE
    sizes = {**snapshot.table_bytes, "journal": journal.stat().st_size if journal.exists() else 0}
    _write(record / SNAPSHOT_FILE, snapshot._replace(table_bytes=sizes))


def rewind_to_snapshot(record: Path) -> Snapshot | None:
    """Return the last snapshot, and drop what came after it: the trainer will write that again."""
    snapshot = read_snapshot(record / SNAPSHOT_FILE) if (record / SNAPSHOT_FILE).exists() else None
    step, sizes = (snapshot.step, snapshot.table_bytes) if snapshot else (-1, {})
    tables = {table: table_path(record, table) for table in SCHEMAS}
    for name, path in {**tables, "journal": record / JOURNAL_FILE}.items():
        if path.exists():
            os.truncate(path, sizes.get(name, 0))
    _drop_checkpoints_after(record, step)
    return snapshot


def save_restore_point(record: Path, snapshot: Snapshot, cap_mb: float) -> None:
    """A checkpoint holds only the policy. This is the rest, kept for a rollback until the run has finished."""
    path = checkpoint_path(live_folder(record), snapshot.step)
    path.parent.mkdir(parents=True, exist_ok=True)
    _write(path, snapshot)
    thin_checkpoints(live_folder(record), cap_mb * 1e6)


def restore_points(record: Path) -> list[Checkpoint]:
    return list_checkpoints(live_folder(record))


def read_snapshot(path: Path) -> Snapshot:
    state, position = read_arrays(path)
    return Snapshot(position["step"], state, position.get("changed", {}), position["table_bytes"])


def copy_aside(record: Path, step: int) -> Path | None:
    """Copy what came after `step`, if anything did, to a numbered folder under `abandoned`."""
    tables = {table: read_rows(record, table).filter(pl.col("step") > step) for table in SCHEMAS}
    later = [checkpoint.path for checkpoint in list_checkpoints(record) if checkpoint.step > step]
    if not later and not any(map(len, tables.values())):
        return None
    aside = record / ABANDONED_FOLDER / str(len(list(record.glob(f"{ABANDONED_FOLDER}/*"))) + 1)
    aside.mkdir(parents=True)
    for table in table_sizes(record):
        tables[table].write_csv(table_path(aside, table))
    for path in later:
        shutil.copy(path, aside)
    return aside


def abandon_after(record: Path, step: int) -> Path | None:
    """For a record without snapshots: training is going back to `step`, and what came later moves aside."""
    if aside := copy_aside(record, step):
        for table in table_sizes(record):
            kept = read_rows(record, table).filter(pl.col("step") <= step)
            write_atomically(table_path(record, table), kept.write_csv().encode() if len(kept) else b"")
        _drop_checkpoints_after(record, step)
    return aside


def _write(path: Path, snapshot: Snapshot) -> None:
    position = snapshot._asdict()
    write_arrays(path, position.pop("state"), position)


def _drop_checkpoints_after(record: Path, step: int) -> None:
    for checkpoint in list_checkpoints(record) + restore_points(record):
        if checkpoint.step > step:
            checkpoint.path.unlink()
