"""A learner's state as named arrays, and back."""

from collections.abc import Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from handrail.errors import HandrailError

_State = TypeVar("_State")
_OPTIONAL = ("gait.",)  # Older snapshots lack these, and learning does not depend on them.


def to_arrays(state: Any) -> dict[str, np.ndarray]:
    return {_name(path): np.asarray(leaf) for path, leaf in jax.tree.leaves_with_path(state)}


def from_arrays(arrays: Mapping[str, np.ndarray], like: _State) -> _State:
    def restore(path: Any, template: jax.Array) -> jax.Array:
        stored = arrays.get(_name(path))
        if stored is None and _name(path).startswith(_OPTIONAL):
            return template
        if stored is None or stored.shape != template.shape:
            raise HandrailError(f"the saved state does not fit this learner at {_name(path)}: it cannot resume")
        return jnp.array(stored, template.dtype)

    return jax.tree.map_with_path(restore, like)


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")
