"""Find the runs under a path."""

import os
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from handrail.errors import HandrailError
from handrail.importers.monitor import is_monitor
from handrail.importers.sb3_folder import read_sb3_folder
from handrail.runs import Checkpoint, Run, is_record, read_record
from handrail.runs.checkpoints import FOLDER
from handrail.runs.files import read_arrays

MAX_FILES = 1_000_000

_MODEL_FOLDERS = {"checkpoints", "checkpoint", "ckpt", "models", "model", "saved_models", "best_model", "best"}
_LOG_FOLDERS = {"logs", "log", "monitor", "monitors"}
_SKIPPED_FOLDERS = {"node_modules", "site-packages", "__pycache__", "__MACOSX"}


def load_run(path: str | os.PathLike[str]) -> Run:
    """Open a Handrail record, another tool's folder, or a single file, that holds exactly one run."""
    runs = find_runs(path)
    if len(runs) > 1:
        names = ", ".join(run.name for run in runs)
        raise HandrailError(f"{path} holds {len(runs)} runs ({names}): name one, or use find_runs")
    return runs[0]


def find_runs(path: str | os.PathLike[str]) -> list[Run]:
    """Every run at or under `path`. Unreadable files are named in `Run.notes`; if all are, this raises."""
    root = Path(path).expanduser()
    if not root.exists():
        raise HandrailError(f"{root} does not exist")
    runs, problems = _read_file(root) if root.is_file() else _read_tree(root)
    if not runs:
        raise HandrailError(
            problems[0] if problems else f"{root} holds no Handrail record, Stable-Baselines3 zip or monitor.csv"
        )
    runs[0] = replace(runs[0], notes=[*runs[0].notes, *problems])
    return runs


def _read_file(path: Path) -> tuple[list[Run], list[str]]:
    if path.suffix.lower() == ".safetensors" and path.parent.name == FOLDER and is_record(path.parent.parent):
        step = read_arrays(path)[1]["step"]
        return [replace(read_record(path.parent.parent), checkpoints=[Checkpoint(step, path)])], []
    if is_record(path.parent):
        return [read_record(path.parent)], []
    if path.suffix.lower() == ".zip":
        return read_sb3_folder(path.stem, path, monitors=[], zips=[path])
    return read_sb3_folder(path.stem, path, monitors=[path], zips=[])


def _read_tree(root: Path) -> tuple[list[Run], list[str]]:
    if root.resolve().name == FOLDER and is_record(root / ".."):
        return [read_record(root.resolve().parent)], []
    records, files = _walk(root)
    runs, problems = [], []
    for folder in records:
        try:
            runs.append(replace(read_record(folder), name=_name(folder, root)))
        except HandrailError as error:
            problems.append(str(error))

    by_run = defaultdict(list)
    for file in files:
        by_run[_run_folder(file.parent, root)].append(file)
    for folder, members in by_run.items():
        monitors = [file for file in members if is_monitor(file)]
        zips = [file for file in members if not is_monitor(file)]
        if not monitors and folder == root and root.resolve().name.lower() in _MODEL_FOLDERS:
            monitors = sorted(filter(is_monitor, root.resolve().parent.iterdir()))
        found, unread = read_sb3_folder(_name(folder, root), folder, monitors, zips)
        runs += found
        problems += unread
    return sorted(runs, key=lambda run: run.name), problems


def _walk(root: Path) -> tuple[list[Path], list[Path]]:
    records, files, seen = [], [], 0
    for parent, folders, names in os.walk(root):
        if (seen := seen + len(names) + 1) > MAX_FILES:
            raise HandrailError(f"{root} holds more than {MAX_FILES:,} files: name a folder inside it")
        if is_record(Path(parent)):
            records.append(Path(parent))
            folders.clear()
            continue
        folders[:] = sorted(name for name in folders if name[0] != "." and name not in _SKIPPED_FOLDERS)
        visible = (Path(parent, name) for name in sorted(names) if name[0] != ".")
        files += [path for path in visible if path.is_file() and (is_monitor(path) or path.suffix.lower() == ".zip")]
    return records, files


def _run_folder(folder: Path, root: Path) -> Path:
    """A folder such as `checkpoints` or `logs` is part of the run above it."""
    while folder != root and folder.name.lower() in _MODEL_FOLDERS | _LOG_FOLDERS:
        folder = folder.parent
    return folder


def _name(folder: Path, root: Path) -> str:
    return root.resolve().name if folder == root else folder.relative_to(root).as_posix()
