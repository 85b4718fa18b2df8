"""NumPy, torch and JAX arrays alike, without importing a library that the user has not."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np


def is_array(value: Any) -> bool:
    return hasattr(value, "shape") and hasattr(value, "dtype") and not hasattr(value, "keys")


def is_torch(value: Any) -> bool:
    return hasattr(value, "detach")


def as_numbers(array: Any) -> Any:
    """Gymnasium gathers some kinds of `info` as objects, with None for each copy that had none."""
    is_objects = isinstance(array, np.ndarray) and array.dtype == object
    return np.array([each or 0 for each in array], float) if is_objects else array


def kept(array: Any) -> Any:
    """A copy, on its own device: simulators write each step into the same buffers."""
    return array.detach().clone() if is_torch(array) else array.copy() if isinstance(array, np.ndarray) else array


def to_host(array: Any) -> np.ndarray:
    """This waits for the device."""
    if is_torch(array):
        array = array.detach().cpu()
        return (array.float() if "bfloat16" in str(array.dtype) else array).numpy()
    values = np.asarray(array)
    return values.astype(np.float32) if "bfloat16" in str(values.dtype) else values


def joined_on_host(arrays: Sequence[Any]) -> np.ndarray:
    """Along their first axis, in one transfer."""
    if is_torch(arrays[0]):
        return to_host(sys.modules["torch"].cat(list(arrays)))
    return np.concatenate([to_host(each) for each in arrays])


def largest_sizes(array: Any) -> Any:
    """Over the second axis, which it keeps. A NaN wins."""
    sizes = abs(array)
    return sizes.amax(dim=1, keepdim=True) if is_torch(array) else sizes.max(axis=1, keepdims=True)


def leaves(tree: Any, name: str) -> dict[str, Any]:
    """The arrays in nested dicts, by name."""
    if is_array(tree):
        return {name: tree}
    if isinstance(tree, Mapping) or hasattr(tree, "batch_size"):  # A TensorDict is no Mapping.
        return {key: leaf for part, value in tree.items() for key, leaf in leaves(value, f"{name}[{part!r}]").items()}
    return {}
