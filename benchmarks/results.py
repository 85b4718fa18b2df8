"""Store a benchmark's figures in docs/results, with the commit, command and machine that gave them."""

import json
import os
import platform
import re
import shlex
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

ROOT = Path(__file__).resolve().parents[1]
_PACKAGES = {
    "jax",
    "numpy",
    "polars",
    "torch",
    "stable-baselines3",
    "highway-env",
    "envpool",
    "tbparse",
    "reward-scope",
    "rsl-rl-lib",
    "pydsmc",
    "sequentialized-barnard-tests",
}
# Read at the start: the tree may move on while a benchmark runs.
COMMIT = subprocess.run(
    ["git", "describe", "--always", "--dirty"], cwd=ROOT, capture_output=True, text=True
).stdout.strip()


def store(name: str, figures: dict[str, Any]) -> None:
    versions = {each.name.lower().replace("_", "-"): each.version for each in distributions()}
    script = Path(sys.argv[0]).resolve().relative_to(ROOT).as_posix()
    provenance = {
        "commit": COMMIT,
        "command": shlex.join(["python", script, *sys.argv[1:]]),
        "machine": f"{_processor()}, {os.cpu_count()} cores",
        "versions": {
            "python": platform.python_version(),
            **{key: versions[key] for key in sorted(_PACKAGES & {*versions})},
        },
    }
    path = ROOT / "docs" / "results" / f"{name}.json"
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({**provenance, **figures}, indent=1) + "\n")


def kept(path: Path, work: Callable[[], Any]) -> None:
    """Write what the work gives to this file, unless it is there or another process is at it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with suppress(Timeout), FileLock(path.with_suffix(".lock"), timeout=0):
        if not path.exists():
            path.write_text(text := json.dumps(work(), default=lambda number: number.item()))
            print(text, flush=True)


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return named[1] if named else platform.processor()
