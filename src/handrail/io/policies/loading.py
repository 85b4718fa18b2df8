"""Choose the reader for a checkpoint."""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from handrail.core.errors import Declined, HandrailError
from handrail.core.plugins import load_plugin
from handrail.core.user_code import import_from_here, import_named, is_import_path
from handrail.io.guards import is_guard
from handrail.io.policies import actor, mlp, sb3_zip
from handrail.io.policies.functions import FunctionPolicy, NetworkPolicy, TorchFunction
from handrail.io.policies.names import family, step_in_name
from handrail.io.policies.onnx_file import Graph, OnnxPolicy, reading_onnx
from handrail.io.policies.policy import Policy
from handrail.io.policies.sb3_zip import read_sb3_zip, sb3_checkpoints
from handrail.io.policies.torch_file import read_torch_file
from handrail.io.policies.unity_onnx import UnityPolicy, is_from_unity
from handrail.io.runs import Checkpoint, is_record
from handrail.io.runs.checkpoints import list_checkpoints
from handrail.io.runs.files import read_arrays

Source = str | os.PathLike[str] | Callable[..., Any] | Any

WEIGHTS_KIND = "weights"
"""A checkpoint of a network that only its own trainer can build."""

_TORCH_SUFFIXES = (".pt", ".pth", ".cleanrl_model")
_OUR_LEARNERS: dict[str, Callable[..., Policy]] = {
    actor.KIND: actor.Actor,
    mlp.KIND: mlp.QNetwork,
    mlp.ACTOR_CRITIC_KIND: mlp.ActorCritic,
}


def load_policy(path: Source, *, activation: str = "relu", trust_pickle: bool = False) -> Policy:
    """Open a saved policy, without running any code in the file.

    A network that cannot be rebuilt for certain raises `HandrailError`, with the reason.

    Args:
        path: A Handrail checkpoint, a Stable-Baselines3 zip, an ONNX file or a PyTorch state dict. A folder means its
            last checkpoint. A Stable-Baselines3 model, a torch module or a function is taken as it is, and so is the
            one that `module:name` imports. A function maps a batch of observations to Q-values, or one to an action.
        activation: What lies between the layers of a state dict, which does not store it.
        trust_pickle: Run the code in custom Stable-Baselines3 policies and `VecNormalize` files.

    Returns:
        The `Policy`.

    Example:
        >>> handrail.load_policy("runs/cartpole").action_count
        2
    """
    return Loader(activation, trust_pickle).load(path)


@dataclass(frozen=True)
class Loader:
    activation: str = "relu"
    trust_pickle: bool = False

    def __post_init__(self) -> None:
        if self.activation not in mlp.ACTIVATIONS:
            raise HandrailError(f"the activation must be one of {', '.join(mlp.ACTIVATIONS)}, not {self.activation!r}")

    def load(self, source: Source) -> Policy:
        if not isinstance(source, str | os.PathLike):
            return _in_memory(source)
        if names_code(source):
            return _in_memory(import_named(os.fspath(source)))
        path = Path(source).expanduser()
        if not path.exists():
            raise HandrailError(f"{path} does not exist")
        if is_guard(path):
            return load_plugin("guard")(path, trust_pickle=self.trust_pickle).as_policy()
        path = checkpoints_in(path)[-1] if path.is_dir() else path
        match path.suffix.lower():
            case ".safetensors":
                return _our_own(path)
            case ".zip":
                if self.trust_pickle:
                    import_from_here()
                return read_sb3_zip(path).load(self.trust_pickle)
            case ".onnx":
                with reading_onnx(path) as model:
                    return UnityPolicy(model, path) if is_from_unity(model) else OnnxPolicy(Graph(model))
            case suffix if suffix in _TORCH_SUFFIXES:
                layers = read_torch_file(path).layers()
                network = mlp.QNetwork(*mlp.describe_q_network(layers, layers[0][0].shape[:1], self.activation))
                network.assumptions = (
                    f"the state dict is taken to be a Q-network with {self.activation} between its layers, "
                    "which the file does not store: --activation sets another",
                )
                return network
        raise HandrailError(f"{path} is not a checkpoint that Handrail reads (.safetensors, .zip, .onnx, .pt or .pth)")


def names_code(source: str | os.PathLike[str]) -> bool:
    """It is a `module:attribute`, and not a path."""
    return is_import_path(os.fspath(source)) and not Path(source).exists()


def _in_memory(given: Any) -> Policy:
    if isinstance(given, Policy):
        return given
    if hasattr(given, "as_policy"):  # A guard.
        return given.as_policy()
    if hasattr(given, "learn") or hasattr(given, "obs_to_tensor"):
        from handrail.io.policies.sb3_normalisation import statistics_of
        from handrail.io.policies.sb3_policy import SB3Policy

        if not hasattr(given, "learn"):
            return SB3Policy(given)
        return SB3Policy(given.policy, statistics_of(given.get_env() or given.get_vec_normalize_env()))
    if hasattr(given, "named_parameters"):
        return NetworkPolicy(TorchFunction(given))
    if not callable(given) or isinstance(given, type):
        raise HandrailError(f"a policy is a path, a model, a torch module or a function, not {given!r:.60}")
    return FunctionPolicy(given)


def _our_own(path: Path) -> Policy:
    weights, description = read_arrays(path)
    match str(description.get("kind")):
        case sb3_zip.KIND if "declined" in description:
            raise Declined(f"{path} cannot be matched to its agent: {description['declined']}")
        case sb3_zip.KIND:
            return sb3_zip.rebuild(path, description["data"], weights, description["normalisation"])
        case kind if kind == WEIGHTS_KIND:
            raise Declined(f"{path.name} holds the weights of your own network, which only your code can build")
        case kind if kind in _OUR_LEARNERS:
            return policy_from_arrays(weights, description)
    raise HandrailError(f"{path} is not a checkpoint: those are in the run's checkpoints folder")


def policy_from_arrays(weights: Mapping[str, Any], description: Mapping[str, Any]) -> Policy:
    """From a checkpoint of one of our own learners."""
    return _OUR_LEARNERS[description["kind"]](weights, description)


def checkpoints_in(folder: Path) -> list[Path]:
    """Those of the one run in it, earliest first."""
    if is_record(folder) and (own := list_checkpoints(folder)):
        series = [own]
    else:
        files = [path for path in folder.rglob("*") if path.name[0] != "."]
        series = _zip_series(files) or _named_series(files, (".onnx",)) or _named_series(files, _TORCH_SUFFIXES)
    if len(series) > 1:
        last = ", ".join(str(checkpoints[-1].path) for checkpoints in series)
        raise HandrailError(f"{folder} holds checkpoints of several runs; choose one of {last}")
    if not any(series):
        raise HandrailError(f"{folder} holds no checkpoints")
    return [checkpoint.path for checkpoint in series[0]]


def _zip_series(files: list[Path]) -> list[list[Checkpoint]]:
    zips = [path for path in files if path.suffix.lower() == ".zip" and not sb3_zip.is_other_archive(path)]
    series, problems = sb3_checkpoints(zips)
    if problems:  # The damaged one may be the last, and an older one must not stand in for it.
        raise HandrailError(problems[0])
    return [[model.checkpoint for model in models] for models in series]


def _named_series(files: list[Path], suffixes: tuple[str, ...]) -> list[list[Checkpoint]]:
    series = defaultdict(list)
    for path in files:
        if path.suffix.lower() in suffixes:
            series[family(path).rstrip("-_")].append(Checkpoint(step_in_name(path), path))
    return [sorted(checkpoints) for checkpoints in series.values()]
