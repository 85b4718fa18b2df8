"""The learner in someone's own training loop, and the changes that a supervisor may make to it."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from handrail.core.commands import HYPERPARAMETERS, SHAPING
from handrail.core.errors import HandrailError
from handrail.integrations.arrays import is_array, is_torch, to_host
from handrail.integrations.recording import Recording
from handrail.io.policies.loading import WEIGHTS_KIND
from handrail.io.runs.checkpoints import checkpoint_path, list_checkpoints
from handrail.io.runs.files import read_arrays
from handrail.io.runs.history import abandon_after
from handrail.io.runs.live import Controls

_NO_CONTROL_RUN = "only Handrail's own trainers can fork a control run"
_NO_SHAPING = "a Recorder cannot change rewards: wrap the environment in handrail.ShapeReward"
_NO_MODEL = "there are no checkpoints to go back to: give the Recorder its model"


def weights_of(model: Any) -> dict[str, np.ndarray]:
    """Of a torch module, under the names of its state dict; or of a tree of arrays, under their paths."""
    if hasattr(model, "named_parameters"):
        named = _tensors(model)
    else:
        named = {name: leaf for name, leaf in _flattened(model)[0] if is_array(leaf)}
    return {name: np.array(to_host(leaf)) for name, leaf in named.items() if "key<" not in str(leaf.dtype)}


def with_weights(model: Any, weights: dict[str, np.ndarray]) -> Any:
    """A torch module is changed in place. A tree of arrays is built anew."""
    if hasattr(model, "named_parameters"):
        torch = sys.modules["torch"]
        with torch.inference_mode():  # A normaliser's buffers may have been made in that mode.
            for name, tensor in _tensors(model).items():
                tensor.copy_(torch.from_numpy(weights[name]))
        return model
    named, rebuild = _flattened(model)
    return rebuild([_like(leaf, weights[name]) if name in weights else leaf for name, leaf in named])


def _tensors(module: Any) -> dict[str, Any]:
    return {name: value for name, value in module.state_dict().items() if is_torch(value)}


def _like(old: Any, values: np.ndarray) -> Any:
    if is_torch(old):
        return old.new_tensor(values)
    return (
        values.copy()
        if isinstance(old, np.ndarray | np.generic)
        else old.__array_namespace__().asarray(values, old.dtype)
    )


def _flattened(tree: Any) -> tuple[list[tuple[str, Any]], Callable[[list[Any]], Any]]:
    """Its leaves by path, and a function that puts others in their places."""
    if jax := sys.modules.get("jax"):  # It knows Flax's and Equinox's own classes. Only its users have imported it.
        paths, shape = jax.tree_util.tree_flatten_with_path(tree)
        return [(jax.tree_util.keystr(path), leaf) for path, leaf in paths], shape.unflatten
    if not isinstance(tree, dict | list | tuple):
        return [("", tree)], lambda leaves: leaves[0]
    parts = {key: _flattened(tree[key]) for key in (tree if isinstance(tree, dict) else range(len(tree)))}

    def rebuild(leaves: list[Any]) -> Any:
        remaining = iter(leaves)
        built = {key: make([next(remaining) for _ in named]) for key, (named, make) in parts.items()}
        return built if isinstance(tree, dict) else type(tree)(built.values())

    return [(f"[{key!r}]{name}", leaf) for key, (named, _) in parts.items() for name, leaf in named], rebuild


class OwnLearner:
    is_repeatable = False

    def __init__(self, recording: Recording, model: Any, optimizers: Sequence[Any], settings: dict[str, Any]) -> None:
        self._recording, self.model, self.optimizers, self.settings = recording, model, optimizers, settings
        self.step, self.planned_steps = 0, 0
        self.has_rolled_back = False
        self.first_step, self.first_weights = 0, dict[str, np.ndarray]()
        self.on_change: Callable[[str], None] = lambda what: None
        """An adapter's chance to pass a change on to its trainer."""

    def begin(self, step: int) -> None:
        self.step = step
        self.first_step, self.first_weights = step, self.policy()[0]  # Trouble may come before the first checkpoint.

    @property
    def progress(self) -> float:
        return self.step / self.planned_steps if self.planned_steps else 0.0

    def controls(self) -> Controls:
        values = {name: self.settings.get(name.replace("-", "_")) for name in HYPERPARAMETERS}
        if self.optimizers:
            values["learning-rate"] = float(self.optimizers[0].param_groups[0]["lr"])
        known = {name: float(f"{value:.6g}") for name, value in values.items() if isinstance(value, int | float)}
        refusals = {
            name: f"the Recorder has no hyperparameter {name.replace('-', '_')}"
            for name in values.keys() - known.keys()
        }
        refusals |= {"twin": _NO_CONTROL_RUN, **dict.fromkeys(SHAPING, _NO_SHAPING)}
        if self.model is None:
            refusals["rollback"] = _NO_MODEL
        points = {self.first_step, *(each.step for each in list_checkpoints(self._recording.out))}
        return Controls(hyperparameters=known, restore_points=sorted(points), refusals=refusals)

    def policy(self) -> tuple[dict[str, Any], dict[str, Any]]:
        return {} if self.model is None else weights_of(self.model), {"kind": WEIGHTS_KIND}

    def turn(self, hyperparameter: str, value: float) -> None:
        self.settings[hyperparameter.replace("-", "_")] = value
        if hyperparameter == "learning-rate":
            self.settings |= {"lr": value} if "lr" in self.settings else {}
            groups = [group for optimizer in self.optimizers for group in optimizer.param_groups]
            first = float(groups[0]["lr"]) if groups else 0
            for group in groups:  # A critic's rate, say, keeps its ratio to the actor's.
                group["lr"] = value * (group["lr"] / first) if first else value
        self.on_change(hyperparameter)

    def roll_back(self, step: int) -> Path | None:
        folder = self._recording.out
        weights = self.first_weights if step == self.first_step else read_arrays(checkpoint_path(folder, step))[0]
        if step < self.first_step:
            self.first_step, self.first_weights = step, weights
        self.model = with_weights(self.model, weights)
        for optimizer in self.optimizers:  # Adam's moments belong to the abandoned weights, and may be NaN.
            optimizer.state.clear()
        self.step, self.has_rolled_back = step, True
        self.on_change("step")
        return abandon_after(folder, step)

    def intervene(self, table: dict[str, Any]) -> None:
        raise HandrailError(_NO_SHAPING)

    def fork(self) -> Path:
        raise HandrailError(_NO_CONTROL_RUN)

    def save(self) -> None:
        """Saving the model is its owner's business."""
