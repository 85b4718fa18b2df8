"""Find the runs under a path, and which files belong to each."""

import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from handrail.errors import HandrailError, nearest
from handrail.importers.columns import Mapped, check_mapping, squash
from handrail.importers.folder import Folder
from handrail.importers.kinds import MODEL_KINDS, Kind, kind_of
from handrail.runs import Checkpoint, Run, is_record, read_record
from handrail.runs.checkpoints import FOLDER
from handrail.runs.files import read_arrays

MAX_FILES = 1_000_000

_MODEL_FOLDERS = {
    "checkpoints",
    "checkpoint",
    "ckpt",
    "models",
    "model",
    "saved_models",
    "best_model",
    "best",
    "torch_save",
}
_LOG_FOLDERS = {"logs", "log", "monitor", "monitors", "sb3_logs", "eval", "eval_logs"}
_EVENT_FOLDERS = {"tb", "tb_logs", "tensorboard", "tensorboard_logs"}
_SKIPPED_FOLDERS = {"node_modules", "site-packages", "__pycache__", "__MACOSX"}

Files = list[tuple[Kind, Path]]


def load_run(path: str | os.PathLike[str], *, columns: Mapped | None = None) -> Run:
    """Open a Handrail record, another tool's folder, or a single file, that holds exactly one run."""
    runs = find_runs(path, columns=columns)
    if len(runs) > 1:
        names = ", ".join(run.name for run in runs)
        raise HandrailError(f"{path} holds {len(runs)} runs ({names}): name one, or use find_runs")
    return runs[0]


def find_runs(path: str | os.PathLike[str], *, columns: Mapped | None = None) -> list[Run]:
    """Every run at or under `path`. Unreadable files are named in `Run.notes`; if all are, this raises.

    `columns` names the column or tag of a step, reward, length, goals or collisions that is not recognised.
    """
    return find_all_runs([Path(path)], columns or {})


def find_all_runs(paths: Iterable[Path], mapped: Mapped) -> list[Run]:
    check_mapping(mapped)
    runs, problems = [], []
    for root in map(Path.expanduser, paths):
        if not root.exists():
            raise HandrailError(f"{root} does not exist")
        found, unread = _read_file(root, mapped) if root.is_file() else _read_tree(root, mapped)
        runs += found
        problems += unread or [f"{root} holds no run record, log, table or checkpoint that Handrail reads"] * (
            not found
        )
    if not runs:
        more = f" ({len(problems) - 1} more could not be read either)" if len(problems) > 1 else ""
        raise HandrailError(problems[0] + more)
    _check_mapping_was_used(runs, mapped)
    runs[0] = replace(runs[0], notes=[*runs[0].notes, *(f"not part of this run: {each}" for each in problems)])
    return runs


def _read_file(path: Path, mapped: Mapped) -> tuple[list[Run], list[str]]:
    if path.suffix.lower() == ".safetensors" and path.parent.name == FOLDER and is_record(path.parent.parent):
        step = read_arrays(path)[1]["step"]
        return [replace(read_record(path.parent.parent), checkpoints=[Checkpoint(step, path)])], []
    if is_record(path.parent) and path.stem in ("handrail", "episodes", "scalars"):
        return [read_record(path.parent)], []
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        return [], [f"{path} is a workbook: save it as CSV"]
    kind = kind_of(path) or ("json lines" if path.suffix.lower() in (".json", ".jsonl") else "table")
    name = path.resolve().parent.name if kind == "events" else path.stem
    return _read_folder(name, path, [(kind, path)], mapped)


def _read_tree(root: Path, mapped: Mapped) -> tuple[list[Run], list[str]]:
    if root.resolve().name == FOLDER and is_record(root / ".."):
        return [read_record(root.resolve().parent)], []
    records, files = _walk(root)
    runs, problems = [], []
    for folder in records:
        try:
            runs.append(replace(read_record(folder), name=_name(folder, root)))
        except HandrailError as error:
            problems.append(str(error))
    for folder, members in _group(files, root).items():
        found, unread = _read_folder(_name(folder, root), folder, members, mapped)
        runs += found
        problems += unread
    return sorted(runs, key=lambda run: run.name), problems


def _read_folder(name: str, path: Path, files: Files, mapped: Mapped) -> tuple[list[Run], list[str]]:
    folder = Folder(name, path, files, mapped)
    if not (runs := folder.runs()):
        return [], folder.problems or [f"{path} holds no episodes or statistics"]
    return [replace(runs[0], notes=runs[0].notes + folder.problems), *runs[1:]], []


def _walk(root: Path) -> tuple[list[Path], Files]:
    records, files, seen = [], Files(), 0
    for parent, folders, names in os.walk(root):
        if (seen := seen + len(names) + 1) > MAX_FILES:
            raise HandrailError(f"{root} holds more than {MAX_FILES:,} files: name a folder inside it")
        if is_record(Path(parent)):
            records.append(Path(parent))
            folders.clear()
            continue
        folders[:] = sorted(name for name in folders if name[0] != "." and name not in _SKIPPED_FOLDERS)
        visible = (Path(parent, name) for name in sorted(names) if name[0] != ".")
        files += [(kind, path) for path in visible if (kind := kind_of(path)) and path.is_file()]
    return records, files


def _group(files: Files, root: Path) -> dict[Path, Files]:
    groups: dict[Path, Files] = defaultdict(list)
    with_events = {path.parent for kind, path in files if kind == "events"}
    for kind, path in files:
        twin = path.with_suffix("")  # ML-Agents writes X.onnx, or in 2020 X.csv, beside the folder X.
        if twin in with_events and kind in ("table", "onnx"):
            groups[twin].append(("progress" if kind == "table" else kind, path))
        else:
            groups[_run_folder(path.parent, root)].append((kind, path))

    # Stable-Baselines3 puts events in a folder of their own, such as DQN_1. An only one belongs to the run above.
    below: dict[Path, list[Path]] = defaultdict(list)
    for folder in groups:
        if above := next((parent for parent in folder.parents if parent in groups), None):
            below[above].append(folder)
    for above, (folder, *others) in below.items():
        kinds, own = ({kind for kind, _ in groups.get(each, ())} for each in (folder, above))
        if not others and kinds == {"events"} and own & {"monitor", "zip"} and "events" not in own:
            groups[above] += groups.pop(folder)

    is_models_only = root in groups and all(kind in MODEL_KINDS for kind, _ in groups[root])
    if is_models_only and root.resolve().name.lower() in _MODEL_FOLDERS:
        groups[root] += [
            ("monitor", path) for path in sorted(root.resolve().parent.iterdir()) if kind_of(path) == "monitor"
        ]
    return groups


def _run_folder(folder: Path, root: Path) -> Path:
    """A folder such as `checkpoints` or `logs` is part of the run above it."""
    while folder != root and folder.name.lower() in _MODEL_FOLDERS | _LOG_FOLDERS | _EVENT_FOLDERS:
        folder = folder.parent
    return folder


def _name(folder: Path, root: Path) -> str:
    return root.resolve().name if folder == root else folder.relative_to(root).as_posix()


def _check_mapping_was_used(runs: list[Run], mapped: Mapped) -> None:
    """A misspelt --column must not pass for an unknown signal."""
    if not mapped:
        return
    tags = {tag for run in runs for tag in run.scalars["tag"].unique()}
    used = {squash(name.removeprefix("ray/tune/")) for name in tags.union(*(run.columns.values() for run in runs))}
    for signal, name in mapped.items():
        if squash(name.removeprefix("ray/tune/")) not in used:
            known = tags.union(*(run.other_columns for run in runs))
            hint = f"; the nearest is {nearest(name, known)!r}" if known else ""
            raise HandrailError(f"--column {signal}={name}: no run has that column or tag{hint}")
