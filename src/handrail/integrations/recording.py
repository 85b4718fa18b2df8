"""What `Recorder`, the wrappers and the callback share: a supervised record whose faults never reach training."""

import re
import sys
import warnings
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from handrail.control.supervision.alerts import Alerts
from handrail.control.supervision.supervisor import Learner, Supervisor
from handrail.core.errors import HandrailError, HandrailWarning, first_line
from handrail.core.signals import SignalSource
from handrail.integrations.episodes import EpisodeTracker
from handrail.integrations.step_statistics import StepStatistics
from handrail.io.runs import RunWriter
from handrail.io.runs.header import Status
from handrail.io.runs.tags import UPDATES, WEIGHT_CHANGE
from handrail.io.runs.writer import FolderInUse

_EPISODES_BEFORE_COMPLAINING = 100
_RUNNING_STATISTIC = re.compile(r"normali[sz]er|running_|_rms")  # It changes without any update.
_LAST_OPENED: "weakref.WeakValueDictionary[Path, Recording]" = weakref.WeakValueDictionary()


class Recording:
    def __init__(self, out: Path, goal: SignalSource, collision: SignalSource) -> None:
        self.out = out
        self.tracker = EpisodeTracker(goal, collision)
        self.statistics = StepStatistics()
        self.writer: RunWriter | None = None
        self.supervisor: Supervisor | None = None
        self._episodes = 0
        self.seen_signals: set[str] = set()
        """Those that reached the record without the tracker."""
        self._has_failed = self._has_complained = self._was_replaced = False

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of a recorded environment plays out a what-if, which does not belong in the record."""
        return Recording, (self.out, None, None)

    def open(self, make_writer: Callable[[], RunWriter], unclosed: Status) -> None:
        """A folder that holds another run is the user's to settle, before training: that error is raised."""
        self.close("interrupted")
        if self._has_failed:
            return
        try:
            self.writer = self._take_over(make_writer)
        except OSError as error:
            self._fail(error)
        else:
            _LAST_OPENED[self.out], self._was_replaced = self, False
            self._close_if_dropped = weakref.finalize(
                self, _close_dropped, self.writer, self.statistics, unclosed, _last_uncaught()
            )

    def guard(self, work: Callable[..., Any], *arguments: Any) -> Any:
        """What `work` returns, or None once recording has stopped."""
        if self._was_replaced:
            self._was_replaced = False
            self._fail(HandrailError("a newer recorder has taken the folder over"))
        if self.writer is not None:
            try:
                return work(*arguments)
            except HandrailWarning:
                raise  # Only raised where the user has asked for warnings to be errors.
            except Exception as error:
                self._fail(error)
        return None

    def add_episode(self, row: dict[str, Any]) -> None:
        assert self.writer is not None
        self.writer.add_episode(row)
        self._count(1)

    def add_episodes(self, columns: Mapping[str, Any]) -> None:
        assert self.writer is not None
        if count := len(columns["step"]):
            self.writer.add_episodes(columns)
            self._count(count)

    def add_steps(self, step: int, observations: Any, actions: Any, rewards: Any, infos: Any) -> bool:
        """One step of each copy, as the learner sees it. Returns whether a value has just blown up."""
        assert self.writer is not None
        has_blown_up = self.statistics.see(step, observations, actions, rewards, infos)
        if has_blown_up or self.statistics.is_due:
            self.statistics.write(self.writer)
        return has_blown_up

    def supervise(self, learner: Learner, rules: Mapping[str, str], alerts: Alerts) -> None:
        self.supervisor = Supervisor(self.out, learner, rules, alerts)

    def add_checkpoint(self, learner: Learner, first: Mapping[str, Any], updates: int | None, cap_mb: float) -> None:
        """`first` are the weights that training began with."""
        assert self.writer is not None
        weights, description = learner.policy()
        self.writer.add_checkpoint(learner.step, weights, description, cap_mb)
        with np.errstate(all="ignore"):
            floats = [name for name in first if first[name].dtype.kind == "f" and not _RUNNING_STATISTIC.search(name)]
            moved = sum(np.square(np.subtract(weights[name], first[name], dtype=float)).sum() for name in floats)
            size = sum(np.square(first[name], dtype=float).sum() for name in floats)
        progress = {WEIGHT_CHANGE: float(np.sqrt(moved / size))} if size else {}
        self.writer.add_scalars(learner.step, progress | ({} if updates is None else {UPDATES: updates}))

    def finish(self, error: BaseException | None = None) -> None:
        """Close the record after a last check."""
        supervisor, self.supervisor = self.supervisor, None
        if supervisor and self.writer and not error:
            self.guard(self.statistics.write, self.writer)
            self.guard(supervisor.close)
        self.close("interrupted" if supervisor and supervisor.state == "stopped" else "finished", error)

    def close(self, status: Status, error: BaseException | None = None) -> None:
        """An `error` that cut the run short overrides the status."""
        if self.writer is not None:
            self.guard(self.statistics.write, self.writer)
        if self.writer is not None:
            self._close_if_dropped.detach()
            self.writer.ending = status
            self.guard(self.writer.close, error)
            self.writer = None
            self._complain()

    def _take_over(self, make_writer: Callable[[], RunWriter]) -> RunWriter:
        """Ctrl-C, or a notebook cell that is run again, leaves an earlier recorder open in this process."""
        try:
            return make_writer()
        except FolderInUse:
            earlier = _LAST_OPENED.get(self.out)
            if earlier is None or earlier.writer is None:
                raise
        earlier.close("interrupted")
        earlier._was_replaced = True
        return make_writer()

    def _count(self, episodes: int) -> None:
        self._episodes += episodes
        if self._episodes >= _EPISODES_BEFORE_COMPLAINING and not self._has_complained:
            self._complain()

    def _complain(self) -> None:
        unseen = [signal for signal in (self.tracker.goal, self.tracker.collision) if not signal.seen]
        unseen = [signal for signal in unseen if signal.name not in self.seen_signals]
        if self._episodes and not (self._has_complained or self._has_failed):
            self._has_complained = True
            for signal in unseen:
                warnings.warn(f"Handrail: {signal.complaint}.", HandrailWarning, stacklevel=2)

    def _fail(self, error: Exception) -> None:
        cause = f"{type(error).__name__}: {first_line(error)}"
        if self.writer is not None:
            _close_quietly(self.writer, HandrailError(f"recording stopped, and training went on ({cause})"))
            self._close_if_dropped.detach()
        self.writer, self._has_failed = None, True
        warnings.warn(f"Handrail has stopped recording to {self.out} ({cause}). Training goes on.", HandrailWarning, 2)


def _last_uncaught() -> BaseException | None:
    return getattr(sys, "last_value", None)


def _close_dropped(
    writer: RunWriter, statistics: StepStatistics, usual: Status, earlier_error: BaseException | None
) -> None:
    """Many scripts never close their environment, so only an uncaught error tells that one ended badly."""
    error = _last_uncaught()
    writer.ending = usual
    with suppress(OSError):
        statistics.write(writer)
    _close_quietly(writer, None if error is earlier_error else error)


def _close_quietly(writer: RunWriter, error: BaseException | None) -> None:
    with suppress(OSError):
        writer.close(error)
