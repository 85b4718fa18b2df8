"""Writing a record, so that it can be read, or its writer killed, at any moment."""

import os
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import numpy as np
import polars as pl
from filelock import FileLock, Timeout

from handrail.errors import HandrailError
from handrail.runs.checkpoints import checkpoint_path, list_checkpoints, thin_checkpoints
from handrail.runs.files import PARTIAL_SUFFIX, read_arrays, write_arrays, write_atomically
from handrail.runs.header import Header, Plan, Status, is_record, read_header, status_after, write_header
from handrail.runs.probes import Probes, write_probes
from handrail.runs.tables import (
    EPISODES,
    SCALARS,
    SCHEMAS,
    append_row,
    append_rows,
    conform,
    drop_unfinished_row,
    read_rows,
    stored_columns,
    table_path,
)
from handrail.settings import differences

SNAPSHOT_FILE = "resume.safetensors"
ABANDONED_FOLDER = "abandoned"
_LOCK_FILE = "writer.lock"


class FolderInUse(HandrailError):
    """Another writer holds the record."""


def check_destination(folder: Path, header: Header, resume: bool, shares_folder: bool) -> None:
    """Refuse a folder that holds anything but this very run, or this run when it is not to be resumed."""
    if is_record(folder):
        stored = read_header(folder)
        changes = differences({"source": stored.source, **stored.config}, {"source": header.source, **header.config})
        if changes:
            raise HandrailError(f"{folder} holds a different run ({'; '.join(changes)}): choose another folder")
        if not resume:
            raise HandrailError(f"{folder} already holds a run like this: resume it, or choose another folder")
    elif not (shares_folder and folder.is_dir()):
        require_empty(folder)
    elif taken := [path for path in (table_path(folder, table) for table in SCHEMAS) if path.exists()]:
        raise HandrailError(f"{taken[0]} is not Handrail's, and would be written to: choose another folder")


def require_empty(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise HandrailError(f"{folder} is a file: choose a folder for the output")
    # A writer killed before its first file leaves these, and nothing of value.
    if any(path.name != _LOCK_FILE and path.suffix != PARTIAL_SUFFIX for path in folder.glob("*")):
        raise HandrailError(f"{folder} already holds other files: choose a new or empty folder")


def lock_folder(folder: Path) -> FileLock:
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / _LOCK_FILE, thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise FolderInUse(f"{folder} is being written by another process") from None
    return lock


class RunWriter:
    """The only writer of one record. As a context manager it sets the final status.

    With `shares_folder`, the folder may hold the user's other files, such as their logs.
    """

    def __init__(self, folder: Path, header: Header, resume: bool = False, shares_folder: bool = False) -> None:
        check_destination(folder, header, resume, shares_folder)
        self._lock = lock_folder(folder)
        self.folder = folder
        self.header = read_header(folder) if resume and is_record(folder) else header
        for table in SCHEMAS:
            drop_unfinished_row(table_path(folder, table))
        self._columns: list[str] = []
        self._clocks: dict[str, float] = {}
        self.set_status("running")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self.close(status_after(error))

    def close(self, status: Status) -> None:
        try:
            self.set_status(status)
        finally:
            self._lock.release()

    def set_status(self, status: Status) -> None:
        clocks = {"wall_seconds": time.monotonic(), "cpu_seconds": time.process_time()}
        spent = {
            name: round(getattr(self.header, name) + now - self._clocks.get(name, now), 3)
            for name, now in clocks.items()
        }
        self.header, self._clocks = self.header.model_copy(update={"status": status, **spent}), clocks
        write_header(self.folder, self.header)

    def set_plan(self, plan: Plan) -> None:
        self.header = self.header.model_copy(update={"plan": plan})
        write_header(self.folder, self.header)

    def add_episodes(self, columns: Mapping[str, Any]) -> None:
        """Columns beyond the standard ones are numbers. A table keeps the columns that it began with."""
        rows = conform(columns, EPISODES)
        names = self._episode_columns(rows.columns)
        append_rows(
            self.folder, "episodes", rows.select(name if name in rows else pl.lit(None).alias(name) for name in names)
        )

    def add_episode(self, row: Mapping[str, Any]) -> None:
        append_row(
            self.folder, "episodes", {name: row.get(name) for name in self._episode_columns(EPISODES | dict(row))}
        )

    def _episode_columns(self, offered: Iterable[str]) -> list[str]:
        self._columns = self._columns or stored_columns(self.folder, "episodes") or list(offered)
        return self._columns

    def add_scalars(self, step: int, values: Mapping[str, float]) -> None:
        tags = [" ".join(tag.splitlines()) for tag in values]  # A row must stay one line.
        columns = {"tag": tags, "step": [step] * len(tags), "value": list(values.values())}
        append_rows(self.folder, "scalars", pl.DataFrame(columns, schema=SCALARS))

    def add_checkpoint(
        self, step: int, weights: Mapping[str, Any], description: Mapping[str, Any], cap_mb: float
    ) -> None:
        path = checkpoint_path(self.folder, step)
        path.parent.mkdir(exist_ok=True)
        write_arrays(path, weights, {**description, "step": step})
        thin_checkpoints(self.folder, cap_mb * 1e6)

    def set_probes(self, probes: Probes) -> None:
        write_probes(self.folder, probes)

    def last_step(self) -> int:
        steps = read_rows(self.folder, "episodes")["step"]
        return steps[-1] if len(steps) else 0

    def abandon_after(self, step: int) -> Path | None:
        """Training is going back to `step`. What came later moves to a numbered folder under `abandoned`."""
        tables = {table: read_rows(self.folder, table) for table in SCHEMAS}
        later = [checkpoint.path for checkpoint in list_checkpoints(self.folder) if checkpoint.step > step]
        if not later and not any((rows["step"] > step).any() for rows in tables.values()):
            return None
        aside = self.folder / ABANDONED_FOLDER / str(len(list(self.folder.glob(f"{ABANDONED_FOLDER}/*"))) + 1)
        aside.mkdir(parents=True)
        for table, rows in tables.items():
            if len(rows):
                rows.filter(pl.col("step") > step).write_csv(table_path(aside, table))
                kept = rows.filter(pl.col("step") <= step).write_csv()
                write_atomically(table_path(self.folder, table), kept.encode())
        for path in later:
            path.rename(aside / path.name)
        return aside

    def save_snapshot(self, step: int, state: Mapping[str, Any]) -> None:
        """Keep the trainer's whole state, with how much of each table belongs to it."""
        paths = {table: table_path(self.folder, table) for table in SCHEMAS}
        sizes = {table: path.stat().st_size for table, path in paths.items() if path.exists()}
        write_arrays(self.folder / SNAPSHOT_FILE, state, {"step": step, "table_bytes": sizes})

    def rewind_to_snapshot(self) -> dict[str, np.ndarray] | None:
        """Return the last snapshot, and drop what came after it: the trainer will write that again."""
        path = self.folder / SNAPSHOT_FILE
        beginning: dict[str, Any] = {"step": -1, "table_bytes": {}}
        state, position = read_arrays(path) if path.exists() else (None, beginning)
        for table in SCHEMAS:
            if table_path(self.folder, table).exists():
                os.truncate(table_path(self.folder, table), position["table_bytes"].get(table, 0))
        for checkpoint in list_checkpoints(self.folder):
            if checkpoint.step > position["step"]:
                checkpoint.path.unlink()
        return state
