"""The runs under a folder, read and audited in the background as their files grow."""

import threading
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from handrail.control.supervision.alerts import Alerts, news
from handrail.core.errors import HandrailError, first_line
from handrail.diagnostics.audit import audit_again
from handrail.diagnostics.effects import Effect, effects_of
from handrail.diagnostics.result import RunAudit
from handrail.io.importers.columns import checked_mapping
from handrail.io.importers.discovery import Source, find_sources
from handrail.io.policies.loading import Loader
from handrail.io.runs import Run
from handrail.io.runs.journal import Alarm, Entry
from handrail.io.runs.live import current_status, read_controls
from handrail.ui.dashboard.summaries import Memory, Summary

_GROWING_SECONDS = 300  # ML-Agents may write its statistics only every few minutes.

Stamp = dict[Path, tuple[float, int]]

_SCAN_SECONDS, _FOCUS_SECONDS, _MEMORY_SECONDS = 0.3, 5, 60
_READERS = 2  # So that one huge run does not hold up the rest.
_REST_FOR_WORK = 4  # The machine is there to train.
_REST_WHILE_UNREAD = 40  # A first verdict matters more than a fresher one.
BAD_ENDS = {"died": "Its process died before the end.", "failed": "It ended with an error."}


@dataclass(frozen=True, eq=False)
class Reading:
    audit: RunAudit
    charts: dict[Any, Any] = field(default_factory=dict)
    """The last that was drawn, by its range of steps."""

    @cached_property
    def facts(self) -> list[str]:
        return self.audit.facts

    @cached_property
    def effects(self) -> list[Effect]:
        return effects_of(self.audit.run)


def stamp_of(source: Source) -> Stamp:
    paths = [path for _, path in source.files]
    if source.is_record:
        names = "handrail.json", "episodes.csv", "scalars.csv", "journal.jsonl", "checkpoints", "probes.safetensors"
        paths += [*(source.folder / name for name in names), *source.folder.glob("twins/*/episodes.csv")]
    stamp = {}
    for path in paths:
        with suppress(OSError):
            status = path.stat()
            stamp[path] = status.st_mtime, status.st_size
    return stamp


def has_grown(earlier: Stamp, now: Stamp) -> bool:
    """A recent time of change is not enough, since a copy has one too."""
    return any(0 < size < now[path][1] for path, (_, size) in earlier.items() if path in now)


def state_of(source: Source, grew_at: float) -> str:
    if not source.is_record:
        return "growing" if time.monotonic() - grew_at < _GROWING_SECONDS else "log"
    try:
        status = current_status(source.folder)
    except HandrailError:
        return "damaged"
    if status != "running":
        return "stopped" if status == "interrupted" else status
    controls = read_controls(source.folder)
    return "paused" if controls and controls.is_paused else "training"


def read(source: Source, root: Path, columns: Mapping[str, str]) -> list[Run]:
    if source.is_record:
        for path in source.folder.rglob("*"):
            if path.is_symlink() and not path.resolve().is_relative_to(root.resolve()):
                raise HandrailError(f"{path.name} links to a file outside the watched folder, so this run is not read")
    runs, problems = source.read(columns)
    if not runs:
        raise HandrailError(problems[0])
    return runs


@dataclass
class Slot:
    """One record, or one folder of another tool's files, which may hold several runs."""

    source: Source
    state: str = ""
    is_history: bool = False
    """It had ended before watching began, so nobody is told of it."""
    stamp: Any = None
    grew_at: float = float("-inf")
    readings: dict[str, Reading] = field(default_factory=dict)
    summaries: dict[str, Summary] = field(default_factory=dict)
    """Before its first reading they are those of last time, if its files are the same."""
    problem: str | None = None
    read_stamp: Any = None
    is_being_read: bool = False
    rests_until: float = 0.0
    viewed_at: float = float("-inf")
    told: dict[str, list[Entry]] = field(default_factory=dict)

    @property
    def is_live(self) -> bool:
        return self.state in ("training", "paused", "growing")

    @property
    def is_troubled(self) -> bool:
        return any(each.standing in ("critical", "warning") for each in self.summaries.values())

    @property
    def is_in_view(self) -> bool:
        return time.monotonic() - self.viewed_at < _FOCUS_SECONDS


class Board:
    def __init__(self, root: Path, alerts: Alerts | None, columns: Mapping[str, str], loader: Loader) -> None:
        if not root.is_dir():
            raise HandrailError(f"{root} is not a folder" if root.exists() else f"{root} does not exist")
        self.root, self._alerts, self._columns, self._loader = root, alerts, checked_mapping(columns), loader
        self._memory, self._is_kept = Memory(root, (columns, loader)), True
        self.slots: dict[str, Slot] = {}
        self.problem: str | None = None
        self._readers, self._is_closed, self._wake = ThreadPoolExecutor(_READERS), False, threading.Event()
        self._scan()
        for slot in self.slots.values():
            slot.is_history, slot.summaries = not slot.is_live, self._memory.recall(slot.stamp)
        self._scanner = threading.Thread(target=self._keep_up, daemon=True)
        self._scanner.start()

    def find(self, name: str) -> Slot | None:
        slots = self.slots
        return slots.get(name) or next((slot for slot in slots.values() if name in slot.summaries), None)

    def close(self) -> None:
        self._is_closed = True
        self._scanner.join()
        self._readers.shutdown()
        self._remember()
        if self._alerts:
            self._alerts.flush()

    def _keep_up(self) -> None:
        scan_due = memory_due = 0.0
        while not self._is_closed:
            if (began := time.monotonic()) > scan_due:
                try:
                    self._scan()
                    self.problem = None
                except (HandrailError, OSError) as error:
                    self.problem = first_line(error)
                rest = _REST_FOR_WORK if all(each.read_stamp for each in self.slots.values()) else _REST_WHILE_UNREAD
                scan_due = time.monotonic() + max(_SCAN_SECONDS, rest * (time.monotonic() - began))
            if (
                time.monotonic() > memory_due
                and not self._is_kept
                and all(each.read_stamp for each in self.slots.values())
            ):
                self._remember()
                memory_due = time.monotonic() + _MEMORY_SECONDS
            self._wake.clear()
            self._start_reading()
            self._wake.wait(_SCAN_SECONDS / 3)

    def _remember(self) -> None:
        self._is_kept = True
        ended = (slot for slot in self.slots.values() if not (slot.is_live or slot.is_being_read))
        self._memory.keep(
            [(slot.read_stamp or slot.stamp, slot.summaries) for slot in ended if slot.read_stamp in (None, slot.stamp)]
        )

    def _scan(self) -> None:
        slots = {}
        for source in find_sources(self.root, confined=True):
            slot = slots[source.name] = self.slots.get(source.name) or Slot(source)
            files = stamp_of(source)
            if not source.is_record and slot.stamp and has_grown(slot.stamp[0], files):
                if slot.is_history:  # It is live after all, and nobody has been told of it.
                    slot.told, slot.is_history = {}, False
                slot.grew_at = time.monotonic()
            slot.source, slot.state = source, state_of(source, slot.grew_at)
            if slot.read_stamp is None and slot.stamp != (files, slot.state):
                slot.summaries = {}
            slot.stamp = files, slot.state
        self.slots = slots

    def _start_reading(self) -> None:
        slots, now = self.slots.values(), time.monotonic()
        stale = [
            slot
            for slot in slots
            if slot.stamp != slot.read_stamp and not slot.is_being_read and (slot.is_in_view or slot.rests_until < now)
        ]
        stale.sort(key=lambda slot: (not slot.is_in_view, slot.rests_until, not slot.is_live, not slot.is_troubled))
        for slot in stale[: _READERS - sum(slot.is_being_read for slot in slots)]:
            slot.is_being_read = True
            self._readers.submit(self._read, slot)

    def _read(self, slot: Slot) -> None:
        began, stamp, earlier = time.monotonic(), slot.stamp, slot.readings
        try:
            runs = read(slot.source, self.root, self._columns)
            if slot.state == "growing":  # Mistakes during warm-up are not misbehaviour.
                runs = [replace(run, status="running") for run in runs]
            audits = [
                audit_again(run, earlier[run.name].audit if run.name in earlier else None, self._loader) for run in runs
            ]
            summaries = {audit.run.name: Summary.of(audit) for audit in audits}
            slot.readings, slot.summaries = {audit.run.name: Reading(audit) for audit in audits}, summaries
            slot.problem, self._is_kept = None, False
            self._tell(slot)
        except Exception as error:  # One broken run must not blank the page.
            slot.readings, slot.summaries, slot.problem = {}, {}, first_line(error)
        finally:
            slot.rests_until = time.monotonic() + _REST_FOR_WORK * (time.monotonic() - began)
            slot.read_stamp, slot.is_being_read = stamp, False
            self._wake.set()

    def _tell(self, slot: Slot) -> None:
        for name, reading in slot.readings.items():
            told, step = slot.told.setdefault(name, []), slot.summaries[name].step
            alarms = [alarm for alarm, _ in news(reading.audit.assessment, step, told)]
            if (end := BAD_ENDS.get(slot.state)) and not any(str(each).endswith(end) for each in told[-1:]):
                alarms.append(Alarm(step=step, kind=slot.state, severity="critical", message=end))
            told += alarms
            if self._alerts and not slot.is_history:
                for alarm in alarms:
                    self._alerts.tell(name, alarm)
        slot.is_history &= not slot.source.is_record  # A log stays history until it is seen to grow.
