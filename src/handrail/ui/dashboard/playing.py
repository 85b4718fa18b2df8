"""Where a watched run's agent plays, and the process that plays it, so that the page never waits."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

from handrail.core.errors import HandrailError
from handrail.core.process import serve_parent
from handrail.evaluation.environments import environment_id, make_environment
from handrail.io.runs import Run


class Place(NamedTuple):
    own: str | dict[str, Any] | None
    """What the record names."""
    given: str | None
    """With --env."""

    @classmethod
    def of(cls, run: Run, given: str | None) -> "Place":
        if run.source in ("handrail", "repair") and isinstance(world := run.config.get("world"), dict):
            return cls(world, None)
        # An id with a colon would import a module, and a record must not make us run code.
        own = run.task.environment if ":" not in (run.task.environment or "") else None
        if not (own or given):
            raise HandrailError("To see this agent act, start handrail dashboard with --env and its environment.")
        return cls(own, given)

    def chosen(self) -> Any:
        """The record's own, unless the given one is that same environment, with the user's wrappers and settings."""
        if not (self.own and self.given):
            return self.own or self.given
        with make_environment(self.given) as env:
            return self.given if environment_id(env) == self.own else self.own


def start_player() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start)


def stop_player(pool: ProcessPoolExecutor | None) -> None:
    for process in multiprocessing.active_children():
        if process.pid in (getattr(pool, "_processes", None) or ()):
            process.kill()


def _start() -> None:
    serve_parent()
    if hasattr(os, "nice"):
        os.nice(5)  # Training comes first.
