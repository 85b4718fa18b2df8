"""What a file's name says that it is."""

import re
from pathlib import Path
from typing import Literal

Kind = Literal["monitor", "evaluations", "events", "progress", "json lines", "table", "zip", "onnx", "torch"]

MODEL_KINDS: set[Kind] = {"zip", "onnx", "torch"}
_BY_NAME: dict[str, Kind] = {
    "evaluations.npz": "evaluations",
    "progress.csv": "progress",
    "progress.txt": "progress",
    "progress.json": "json lines",
    "result.json": "json lines",
}
_BY_SUFFIX: dict[str, Kind] = {
    **dict.fromkeys((".csv", ".tsv", ".parquet"), "table"),
    **dict.fromkeys((".pt", ".pth", ".cleanrl_model"), "torch"),
    ".zip": "zip",
    ".onnx": "onnx",
    ".npz": "evaluations",
}


def is_evaluation(name: str) -> bool:
    return bool(re.match(r"eval(uation)?s?(?![a-z])|.*[-_.]eval(uation)?[-_.\d]*monitor", name.lower()))


def kind_of(path: Path) -> Kind | None:
    name = path.name.lower()
    if name.endswith("monitor.csv"):
        return "monitor"
    if "tfevents" in name:
        return "events"
    is_other_arrays = name.endswith(".npz") and "eval" not in name
    return None if is_other_arrays else _BY_NAME.get(name) or _BY_SUFFIX.get(path.suffix.lower())
