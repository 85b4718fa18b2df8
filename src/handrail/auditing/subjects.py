"""Whatever the user hands to an audit, as runs."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

from handrail.errors import HandrailError
from handrail.importers.discovery import find_all_runs
from handrail.own_code import import_named
from handrail.runs import Checkpoint, Run


def as_runs(subjects: Sequence[Any], columns: Mapping[str, str]) -> list[Run]:
    if not subjects:
        raise HandrailError("name at least one run to audit")
    paths, runs = [], []
    for subject in subjects:
        if not isinstance(subject, str | os.PathLike):
            runs.append(subject if isinstance(subject, Run) else _of_functions(subject))
        elif re.fullmatch(r"[\w.]{2,}:\w+", os.fspath(subject)) and not Path(subject).exists():
            runs.append(_of_functions(import_named(os.fspath(subject))))
        else:
            paths.append(Path(subject))
    runs = (find_all_runs(paths, columns) if paths else []) + runs
    # Runs from different places may share a name, as every monitor.csv does.
    counts = Counter(run.name for run in runs)
    return [run if counts[run.name] == 1 else replace(run, name=_full_name(run)) for run in runs]


def _full_name(run: Run) -> str:
    leaf = run.name.rpartition("/")[2]
    return run.path.as_posix() if leaf in (run.path.name, run.path.stem) else f"{run.path.as_posix()}/{leaf}"


def _of_functions(subject: Any) -> Run:
    functions = dict(subject) if isinstance(subject, Mapping) else {0: subject}
    if not (functions and all(isinstance(step, Integral) and callable(each) for step, each in functions.items())):
        raise HandrailError(f"cannot audit a {type(subject).__name__}: give a path, a function, or functions by step")
    name = getattr(subject, "__name__", "functions")
    checkpoints = [Checkpoint(int(step), Path(f"{name}[{step}]")) for step in sorted(functions)]
    return Run(name, Path(name), "function", checkpoints=checkpoints, functions=functions)
