"""Choose the reader for a checkpoint."""

import os
from pathlib import Path

from handrail.errors import HandrailError
from handrail.policies import actor, mlp, sb3_zip
from handrail.policies.policy import Policy
from handrail.policies.sb3_zip import read_sb3_zip, sb3_checkpoints
from handrail.policies.unity_onnx import UnityPolicy
from handrail.runs import is_record
from handrail.runs.checkpoints import list_checkpoints
from handrail.runs.files import read_arrays


def load_policy(path: str | os.PathLike[str]) -> Policy:
    """Open one of our checkpoints, a Stable-Baselines3 zip or an ML-Agents ONNX file, without running any code stored in it.

    A run folder means its last checkpoint. A network that cannot be rebuilt for certain raises
    `HandrailError` with the reason.
    """
    path = Path(path).expanduser()
    if not path.exists():
        raise HandrailError(f"{path} does not exist")
    if path.is_dir():
        path = _last_checkpoint(path)
    suffix = path.suffix.lower()
    if suffix == ".safetensors":
        weights, description = read_arrays(path)
        if description.get("kind") == sb3_zip.KIND:
            return sb3_zip.rebuild(path, description["data"], weights, description["normalisation"])
        if description.get("kind") == actor.KIND:
            return actor.Actor(weights, description)
        if description.get("kind") != mlp.KIND:
            raise HandrailError(f"{path} is not a checkpoint: those are in the run's checkpoints folder")
        return mlp.QNetwork(weights, description)
    if suffix == ".zip":
        return read_sb3_zip(path).load()
    if suffix == ".onnx":
        return UnityPolicy(path)
    raise HandrailError(f"{path} is not a checkpoint that Handrail reads (.safetensors, .zip or .onnx)")


def _last_checkpoint(folder: Path) -> Path:
    if is_record(folder):
        checkpoints = list_checkpoints(folder)
    else:
        series, problems = sb3_checkpoints(path for path in folder.rglob("*") if path.suffix.lower() == ".zip")
        if len(series) > 1:
            last = ", ".join(str(models[-1].path) for models in series)
            raise HandrailError(f"{folder} holds checkpoints of several runs; choose one of {last}")
        if problems:  # The damaged one may be the last, and an older one must not stand in for it.
            raise HandrailError(problems[0])
        checkpoints = [model.checkpoint for models in series for model in models]
    if not checkpoints:
        raise HandrailError(f"{folder} holds no checkpoints")
    return checkpoints[-1].path
