"""Writing a record, so that it can be read, or its writer killed, at any moment."""

import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import numpy as np
import polars as pl
from filelock import FileLock, Timeout

from handrail.core.errors import HandrailError, first_line
from handrail.core.settings import differences
from handrail.io.runs.checkpoints import checkpoint_path, thin_checkpoints
from handrail.io.runs.files import PARTIAL_SUFFIX, write_arrays
from handrail.io.runs.header import Header, Status, is_record, read_header, status_after, write_header
from handrail.io.runs.journal import JOURNAL_FILE
from handrail.io.runs.live import LOCK_FILE, clear_live_folder, withdraw_controls
from handrail.io.runs.probes import Probes, write_probes
from handrail.io.runs.tables import (
    EPISODES,
    SCALARS,
    SCHEMAS,
    STEP_STATISTICS,
    append_row,
    append_rows,
    conform,
    drop_unfinished_row,
    read_rows,
    stored_columns,
    table_path,
)

_MAX_ERROR_LENGTH = 300
_LOCK_SECONDS = 0.2  # Someone who only asks whether a run is live holds its lock for an instant.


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
    elif taken := [path for path in _appended_files(folder) if path.exists()]:
        raise HandrailError(f"{taken[0]} is not Handrail's, and would be written to: choose another folder")


def _appended_files(folder: Path) -> list[Path]:
    return [folder / JOURNAL_FILE, *(table_path(folder, table) for table in SCHEMAS)]


def require_empty(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise HandrailError(f"{folder} is a file: choose a folder for the output")
    # A writer killed before its first file leaves these, and nothing of value.
    if any(path.name != LOCK_FILE and path.suffix != PARTIAL_SUFFIX for path in folder.glob("*")):
        raise HandrailError(f"{folder} already holds other files: choose a new or empty folder")


def lock_folder(folder: Path) -> FileLock:
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / LOCK_FILE, thread_local=False)
    try:
        lock.acquire(timeout=_LOCK_SECONDS)
    except Timeout:
        raise FolderInUse(f"{folder} is being written by another process") from None
    return lock


class RunWriter:
    """The only writer of one record. As a context manager it sets the final status: `ending`, if nothing is raised.

    With `shares_folder`, the folder may hold the user's other files, such as their logs.
    """

    def __init__(self, folder: Path, header: Header, resume: bool = False, shares_folder: bool = False) -> None:
        check_destination(folder, header, resume, shares_folder)
        self._lock = lock_folder(folder)
        self.folder = folder
        self.header = read_header(folder) if resume and is_record(folder) else header
        for path in _appended_files(folder):
            drop_unfinished_row(path)
        withdraw_controls(folder)  # A killed run's.
        self.ending: Status = "finished"
        self._columns: list[str] = []
        self._clocks: dict[str, float] = {}
        self.header.error = None
        self.set_status("running")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self.close(error)

    def close(self, error: BaseException | None = None) -> None:
        """Set the final status: `ending`, unless this error cut the run short."""
        status = status_after(error) if error else self.ending
        if isinstance(error, Exception):
            self.header.error = f"{type(error).__name__}: {first_line(error)}"[:_MAX_ERROR_LENGTH]
        try:
            self.set_status(status)
            if status == "finished":
                clear_live_folder(self.folder)
        finally:
            self._lock.release()

    def set_status(self, status: Status) -> None:
        clocks = {"wall_seconds": time.monotonic(), "cpu_seconds": time.process_time()}
        spent = {
            name: round(getattr(self.header, name) + now - self._clocks.get(name, now), 3)
            for name, now in clocks.items()
        }
        self._clocks = clocks
        self.amend(status=status, **spent)

    def amend(self, **fields: Any) -> None:
        self.header = self.header.model_copy(update=fields)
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

    def add_step_statistics(self, step: int, columns: Mapping[str, Any]) -> None:
        names = [" ".join(name.splitlines()) for name in columns["name"]]
        rows = {**columns, "step": np.full(len(names), step), "name": names}
        append_rows(self.folder, "step_statistics", pl.DataFrame(rows, schema=STEP_STATISTICS))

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
