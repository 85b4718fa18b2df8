"""What the list of runs shows of each, and those of last time, which stand in until a run has been read again."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import platformdirs
from pydantic import BaseModel, TypeAdapter, ValidationError

from handrail.core import VERSION
from handrail.diagnostics.facts import recent_means
from handrail.diagnostics.result import RunAudit, Standing
from handrail.io.runs.files import write_atomically


class Summary(BaseModel, ser_json_inf_nan="constants"):
    standing: Standing
    reason: str
    step: int
    progress: float | None
    means: dict[str, float]
    error: str | None

    @classmethod
    def of(cls, audit: RunAudit) -> Self:
        run, said = audit.run, {"standing": audit.standing, "reason": audit.reason}
        return cls(**said, step=run.last_step, progress=run.progress, means=recent_means(run), error=run.error)


_STORED = TypeAdapter(dict[str, dict[str, Summary]])


class Memory:
    """Summaries by the state of the files that gave them. It is only a cache, so it fails in silence."""

    def __init__(self, root: Path, options: Any) -> None:
        self._path = (
            platformdirs.user_cache_path("handrail-dashboard") / f"{_key((root.resolve(), options, VERSION))}.json"
        )
        self._earlier: dict[str, dict[str, Summary]] = {}
        with suppress(OSError, ValidationError):
            self._earlier = _STORED.validate_json(self._path.read_bytes())

    def recall(self, stamp: Any) -> dict[str, Summary]:
        return self._earlier.get(_key(stamp), {})

    def keep(self, summaries: list[tuple[Any, dict[str, Summary]]]) -> None:
        with suppress(OSError, ValueError):  # A name may not be valid text.
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_atomically(self._path, _STORED.dump_json({_key(stamp): each for stamp, each in summaries if each}))


def _key(value: Any) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:32]
