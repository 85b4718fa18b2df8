"""The record's header: what was run, with what, and how it stands."""

import json
import math
import platform
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from handrail.core import VERSION
from handrail.core.errors import HandrailError, first_line
from handrail.io.runs.files import write_atomically

FORMAT_VERSION = 1
HEADER_FILE = "handrail.json"

Status = Literal["running", "finished", "interrupted", "failed"]


def status_after(error: BaseException | None) -> Status:
    return "finished" if error is None else "failed" if isinstance(error, Exception) else "interrupted"


class Task(BaseModel):
    """What is known of the task, as far as judging a run needs it. An integration may add keys of its own."""

    model_config = ConfigDict(extra="allow")

    discount: float | None = None
    value_range: tuple[float, float] | None = None
    action_names: tuple[str, ...] | None = None
    environment: str | None = None
    """The Gymnasium id of the environment, where a wrapper or callback records it."""
    reward_threshold: float | None = None
    """The reward at which the task counts as solved."""
    max_failure_rate: float | None = None

    def allowing(self, *values: float) -> Self:
        """With a range that spans these values, or with none if they are unbounded."""
        span = (min(values), max(values)) if all(map(math.isfinite, values)) else None
        return self.model_copy(update={"value_range": span})


class Plan(BaseModel):
    """How long training was meant to last, which tells an agent in warm-up from one that has had its chance."""

    steps: int | None = None
    episodes: int | None = None


class Header(BaseModel):
    format_version: int = FORMAT_VERSION
    source: str
    config: dict[str, Any] = {}
    seed: int | None = None
    task: Task = Task()
    plan: Plan = Plan()
    """For a user's own trainer. Our own trainers have theirs in `config`."""
    hyperparameters: dict[str, Any] = {}
    """Of a user's own trainer, when it last began to train."""
    versions: dict[str, str] = {}
    created: datetime = Field(default_factory=lambda: datetime.now(UTC))
    status: Status = "running"
    error: str | None = None
    """What a failed run raised."""
    wall_seconds: float = 0.0
    cpu_seconds: float = 0.0


def package_versions(*packages: str) -> dict[str, str]:
    return {"python": platform.python_version(), "handrail": VERSION, **{name: version(name) for name in packages}}


def is_record(folder: Path) -> bool:
    return (folder / HEADER_FILE).is_file()


def write_header(folder: Path, header: Header) -> None:
    write_atomically(folder / HEADER_FILE, header.model_dump_json(indent=2).encode())


def read_header(folder: Path) -> Header:
    path = folder / HEADER_FILE
    try:
        fields = json.loads(path.read_bytes())
        stored_version = fields["format_version"]
        if stored_version <= FORMAT_VERSION:
            return Header.model_validate(fields)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise HandrailError(f"{path} is damaged: {first_line(error)}") from None
    raise HandrailError(
        f"{folder} has record format {stored_version}, and this Handrail reads up to {FORMAT_VERSION}: upgrade Handrail"
    )
