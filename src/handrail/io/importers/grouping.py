"""Which files belong to one run, judged by where they lie."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Literal

from handrail.io.importers.bare_series import is_named_reward, is_printed_log
from handrail.io.policies.names import MODEL_FOLDERS, is_numbered_folder

Kind = Literal[
    "monitor",
    "evaluations",
    "events",
    "progress",
    "json lines",
    "scalar file",
    "printed",
    "tracked",
    "table",
    "zip",
    "onnx",
    "torch",
]

MODEL_KINDS: set[Kind] = {"zip", "onnx", "torch"}
_BY_NAME: dict[str, Kind] = {
    "evaluations.npz": "evaluations",
    "progress.csv": "progress",
    "progress.txt": "progress",
    "progress.json": "json lines",
    **dict.fromkeys(("result.json", "scores.jsonl", "metrics.jsonl", "history.json"), "json lines"),
    "mlflow.db": "tracked",
}
_BY_SUFFIX: dict[str, Kind] = {
    **dict.fromkeys((".csv", ".tsv", ".parquet"), "table"),
    **dict.fromkeys((".pt", ".pth", ".cleanrl_model"), "torch"),
    ".zip": "zip",
    ".onnx": "onnx",
    ".npz": "evaluations",
    ".wandb": "tracked",
}

_LOG_FOLDERS = {"logs", "log", "monitor", "monitors", "sb3_logs", "eval", "eval_logs"}
_EVENT_FOLDERS = {"tb", "tb_logs", "tensorboard", "tensorboard_logs"}
_PARTS_OF_A_RUN = MODEL_FOLDERS | _LOG_FOLDERS | _EVENT_FOLDERS | {"nn"}

_PRINTED, _TAG_DEPTH = (".log", ".txt", ".out"), 4
_RECORD: Kind = "monitor"  # A record stands in the grouping as a log of episodes.

Files = list[tuple[Kind, Path]]
Groups = dict[Path, Files]


def is_evaluation(name: str) -> bool:
    return bool(re.match(r"eval(uation)?s?(?![a-z])|.*[-_.]eval(uation)?[-_.\d]*monitor", name.lower()))


def kind_of(path: Path) -> Kind | None:
    name = path.name.lower()
    if name.endswith("monitor.csv"):
        return "monitor"
    if "tfevents" in name:
        return "events"
    if (name == "metrics.json" and path.with_name("run.json").exists()) or (
        name == "meta.yaml" and path.with_name("metrics").is_dir()
    ):
        return "tracked"
    if name.endswith(".csv") and any(parent.name == "scalars" for parent in path.parents[:_TAG_DEPTH]):
        return "scalar file"
    if name.endswith((".npy", ".txt")) and is_named_reward(name):
        return "table"
    if name.endswith(_PRINTED) and name not in _BY_NAME:
        with suppress(OSError):
            return "printed" if path.is_file() and is_printed_log(path) else None
    is_other_arrays = name.endswith(".npz") and "eval" not in name
    return None if is_other_arrays else _BY_NAME.get(name) or _BY_SUFFIX.get(path.suffix.lower())


def group_files(files: Files, root: Path, records: Collection[Path]) -> Groups:
    """A record's folder keeps whatever its trainer saved in it."""
    groups: Groups = defaultdict(list, {record: [(_RECORD, record)] for record in records})
    with_events = {path.parent for kind, path in files if kind == "events"}
    printed = Counter(path.parent for kind, path in files if kind == "printed")
    for kind, path in files:
        namesake = path.with_suffix("")  # ML-Agents writes X.onnx, or in 2020 X.csv, beside the folder X.
        if namesake in with_events and kind in ("table", "onnx"):
            groups[namesake].append(("progress" if kind == "table" else kind, path))
        elif kind == "scalar file" or (kind == "events" and path.parent.name == "summaries" != root.name):
            inner = next(parent for parent in path.parents if parent.name in ("scalars", "summaries"))
            groups[inner.parent if inner.is_relative_to(root) and inner != root else root].append((kind, path))
        elif kind == "printed" and printed[path.parent] > 1:  # As a cluster writes one for each job.
            groups[namesake].append((kind, path))
        elif kind == "events" and is_evaluation(path.parent.name):  # Joined to training's, they would be a restart.
            groups[path.parent].append((kind, path))
        else:
            owner = next((folder for folder in path.parents if folder in records), root)
            groups[run_folder(path.parent, owner)].append((kind, path))
    _adopt_only_children(groups)
    _pair_parallel_folders(groups, root)
    for record in records:
        groups[record].remove((_RECORD, record))
    _split_seeds(groups, records)

    if groups.get(root) and _kinds(groups[root]) <= MODEL_KINDS and root.resolve().name.lower() in MODEL_FOLDERS:
        above = sorted(root.resolve().parent.iterdir())
        groups[root] += [("monitor", path) for path in above if kind_of(path) == "monitor"]
    return groups


def run_folder(folder: Path, root: Path | None = None) -> Path:
    """A folder such as `checkpoints` or `logs` is part of the run above it."""
    if folder != root and is_numbered_folder(folder) and len(list(folder.glob("*.*"))) == 1:
        folder = folder.parent
    while folder != root and folder.name.lower() in _PARTS_OF_A_RUN:
        folder = folder.parent
    return folder


def _kinds(files: Files) -> set[Kind]:
    return {kind for kind, _ in files}


def _adopt_only_children(groups: Groups) -> None:
    """A run's only folder of events (Stable-Baselines3's DQN_1, say), or of models, is its own."""
    below: dict[Path, list[Path]] = defaultdict(list)
    for folder in groups:
        above = next((parent for parent in folder.parents if parent in groups), None)
        if above and not is_evaluation(folder.name):
            below[above].append(folder)
    for above, folders in below.items():
        events = [folder for folder in folders if _kinds(groups[folder]) == {"events"}]
        models = [folder for folder in folders if _kinds(groups[folder]) <= MODEL_KINDS]
        if above not in groups or len(events) + len(models) < len(folders):
            continue
        own = _kinds(groups[above])
        if len(events) == 1 and own & {"monitor", "zip"} and "events" not in own:
            groups[above] += groups.pop(events[0])
        if len(models) == 1 and own & {"monitor", "events", "progress"} and not own & MODEL_KINDS:
            groups[above] += groups.pop(models[0])


def _pair_parallel_folders(groups: Groups, root: Path) -> None:
    """models/DQN goes with logs/DQN, or with logs/DQN_1."""
    alike: dict[str, list[Path]] = defaultdict(list)
    for folder in groups:
        parts = [part for part in folder.relative_to(root).parts if part.lower() not in _PARTS_OF_A_RUN]
        alike[re.sub(r"_[01]$", "", "/".join(parts))].append(folder)
    for folders in alike.values():
        models = [folder for folder in folders if _kinds(groups[folder]) <= MODEL_KINDS]
        logs = [folder for folder in folders if not _kinds(groups[folder]) & MODEL_KINDS]
        if len(folders) == 2 and models and logs and models[0].parent != logs[0].parent:
            groups[logs[0]] += groups.pop(models[0])


def _split_seeds(groups: Groups, records: Collection[Path]) -> None:
    """seed0.monitor.csv and seed1.monitor.csv are two runs, where 0.monitor.csv and 1.monitor.csv are one."""
    for folder, files in list(groups.items()):
        if folder not in records and len({_seed_in(path) for kind, path in files if kind == "monitor"} - {""}) > 1:
            del groups[folder]
            for kind, path in files:
                groups[folder / _seed_in(path)].append((kind, path))


def _seed_in(path: Path) -> str:
    found = re.search(r"seed[-_=]?(\d+)", path.name.lower())
    return f"seed-{found[1]}" if found else ""
