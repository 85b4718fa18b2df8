"""Find the runs under a path, and which files belong to each."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from handrail.core.errors import HandrailError, nearest
from handrail.io.importers.columns import Mapped, checked_mapping
from handrail.io.importers.folder import Folder
from handrail.io.importers.grouping import MODEL_KINDS, Files, Groups, group_files, kind_of, run_folder
from handrail.io.runs import Checkpoint, Run, is_record, read_header, read_record
from handrail.io.runs.checkpoints import FOLDER
from handrail.io.runs.files import read_arrays
from handrail.io.runs.history import ABANDONED_FOLDER
from handrail.io.runs.names import squash

MAX_FILES = 1_000_000

_SKIPPED_FOLDERS = {"node_modules", "site-packages", "__pycache__", "__MACOSX"}


class Source(NamedTuple):
    """One run's record, or the files that another tool left for it, or both: found but not yet read."""

    name: str
    folder: Path
    files: Files
    is_record: bool = False

    def read(self, mapped: Mapped) -> tuple[list[Run], list[str]]:
        """Its runs, and why there are none if so."""
        if not self.is_record:
            return _read_folder(self.name, self.folder, self.files, mapped)
        try:
            record = replace(read_record(self.folder), name=self.name)
        except HandrailError as error:
            return [], [str(error)]
        return Folder(self.name, self.folder, self.files, mapped).runs_beside(record) if self.files else [record], []


def find_sources(root: Path, confined: bool = False) -> list[Source]:
    """`confined` leaves out whatever lies outside `root`, where links or a run's layout would lead."""
    bounds = root.resolve()

    def is_allowed(path: Path) -> bool:
        return not confined or path.resolve().is_relative_to(bounds)

    records, files = _walk(root, is_allowed)
    groups = {
        folder: allowed
        for folder, members in group_files(files, root, records).items()
        if (allowed := [(kind, path) for kind, path in members if is_allowed(path)])
    }
    folders = dict.fromkeys((*records, *groups))
    return [Source(_name(folder, root), folder, groups.get(folder, []), folder in records) for folder in folders]


def load_run(path: str | os.PathLike[str], *, columns: Mapped | None = None) -> Run:
    """Open one training run.

    Args:
        path: A run record, another tool's folder, or a single log, table or checkpoint. It must hold exactly one run.
        columns: The column or tag of `step`, `reward`, `length`, `success` or `failure`, where it is not recognised.

    Returns:
        The `Run`.

    Example:
        >>> handrail.load_run("runs/cartpole").checkpoints[-1].step
        600
    """
    runs = find_runs(path, columns=columns)
    if is_record(folder := Path(path).expanduser()):
        runs = [run for run in runs if run.path == folder and run.status] or [read_record(folder)]
    if len(runs) > 1:
        names = ", ".join(run.name for run in runs)
        raise HandrailError(f"{path} holds {len(runs)} runs ({names}): name one, or use find_runs")
    return runs[0]


def find_runs(path: str | os.PathLike[str], *, columns: Mapped | None = None) -> list[Run]:
    """Open every training run at or under a path.

    A file that cannot be read is named in a run's `notes`. If none can be, this raises `HandrailError`.

    Args:
        path: A folder, or a single file.
        columns: As for `load_run`.

    Returns:
        The runs, in order of name.

    Example:
        >>> [run.name for run in handrail.find_runs("runs")]
        ['cartpole']
    """
    return find_all_runs([Path(path)], columns or {})


def find_all_runs(paths: Iterable[Path], mapped: Mapped) -> list[Run]:
    mapped = checked_mapping(mapped)
    roots = list(map(Path.expanduser, paths))
    for root in roots:
        if not root.exists():
            raise HandrailError(f"{root} does not exist")
    groups = _named_together(roots)
    grouped = {path for files in groups.values() for _, path in files}
    results = [_read_folder(folder.name, folder, files, mapped) for folder, files in groups.items()]
    results += [(_read_file if root.is_file() else _read_tree)(root, mapped) for root in roots if root not in grouped]
    runs = [run for found, _ in results for run in found]
    problems = [problem for _, unread in results for problem in unread]
    if not runs:
        more = f" ({len(problems) - 1} more could not be read either)" if len(problems) > 1 else ""
        raise HandrailError(problems[0] + more)
    _check_mapping_was_used(runs, mapped)
    notes = [*runs[0].notes, *(f"not part of this run: {each}" for each in problems)]
    runs[0] = replace(runs[0], notes=notes, unreadable=runs[0].unreadable + problems)
    return runs


def _named_together(paths: list[Path]) -> Groups:
    """One run's checkpoints and logs, given file by file, as `checkpoints/*.zip monitor.csv` does."""
    groups: Groups = defaultdict(list)
    for path in filter(Path.is_file, paths):
        if (kind := kind_of(path)) and kind != "table":
            groups[run_folder(path.resolve().parent)].append((kind, path))
    return {
        folder: files
        for folder, files in groups.items()
        if len(files) > 1 and any(kind in MODEL_KINDS for kind, _ in files)
    }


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
        return _read_tree(root.resolve().parent, mapped)
    results = [source.read(mapped) for source in find_sources(root)]
    runs = [run for found, _ in results for run in found]
    problems = [problem for _, unread in results for problem in unread]
    if not (runs or problems):
        problems.append(f"{root} holds no run record, log, table or checkpoint that Handrail reads")
    return sorted(runs, key=lambda run: run.name), problems


def _read_folder(name: str, path: Path, files: Files, mapped: Mapped) -> tuple[list[Run], list[str]]:
    folder = Folder(name, path, files, mapped)
    if not (runs := folder.runs()):
        return [], folder.problems or [f"{path} holds no episodes or statistics"]
    return [replace(runs[0], notes=runs[0].notes + folder.problems, unreadable=folder.unreadable), *runs[1:]], []


def _walk(root: Path, is_allowed: Callable[[Path], bool]) -> tuple[list[Path], Files]:
    records, files, seen = set[Path](), Files(), 0
    visited = set()
    for parent, folders, names in os.walk(root, followlinks=True):
        place = Path(parent).resolve()
        if place in visited or place in root.resolve().parents or not is_allowed(place):
            folders.clear()
            continue
        visited.add(place)
        if (seen := seen + len(names) + 1) > MAX_FILES:
            raise HandrailError(f"{root} holds more than {MAX_FILES:,} files: name a folder inside it")
        if is_record(Path(parent)):
            records.add(Path(parent))
            if not _shares_folder(Path(parent)):
                folders.clear()
                continue
            folders[:] = [name for name in folders if name not in (ABANDONED_FOLDER, "twins")]
        if any(kind_of(Path(parent, name)) == "tracked" for name in names if name != "mlflow.db"):
            folders.clear()  # A tracker keeps copies there of the logs that it has read.
        folders[:] = sorted(name for name in folders if name[0] != "." and name not in _SKIPPED_FOLDERS)
        folders.sort(key=lambda name: Path(parent, name).is_symlink())  # So that `latest` does not rename a run.
        visible = (Path(parent, name) for name in sorted(names) if name[0] != ".")
        files += [(kind, path) for path in visible if (kind := kind_of(path)) and path.is_file()]
    # Tables in a record's folder are its own, or its user's notes.
    return sorted(records), [
        (kind, path) for kind, path in files if kind != "table" or records.isdisjoint(path.parents)
    ]


def _shares_folder(record: Path) -> bool:
    """Whether it is a wrapper's record, whose own trainer may write there too."""
    try:
        return read_header(record).source != "handrail"
    except HandrailError:
        return False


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
