"""The decorator that sends a batch of worlds to a compiled kernel."""

import platform
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp

from handrail.lab.worlds.simd.program import Unsupported

HAS_KERNELS = (platform.system(), platform.machine()) == ("Linux", "x86_64")
"""They have been tested only there, so llvmlite is installed only there."""
LEAST_COPIES = 8  # Fewer leave so many lanes empty that XLA is as quick.

_Function = TypeVar("_Function", bound=Callable[..., Any])


def vectorised(function: _Function) -> _Function:
    """Under `jax.vmap` on a CPU, run this function of one world as a kernel. It then has no gradient.

    Results differ by rounding, and where a number is NaN or too large for the integer that it is made into.
    """
    with_rule = jax.custom_batching.custom_vmap(function)

    @with_rule.def_vmap
    def batch(copies: int, is_batched: Any, *arguments: Any) -> tuple[Any, Any]:
        def for_each_copy(leaf: jax.Array, has_copies: bool) -> jax.Array:
            return leaf if has_copies else jnp.broadcast_to(leaf, (copies, *jnp.shape(leaf)))

        results = _on_batch(function, copies, jax.tree.map(for_each_copy, arguments, tuple(is_batched)))
        return results, jax.tree.map(lambda _: True, results)

    @wraps(function)
    def method(*arguments: Any) -> Any:
        return with_rule(*arguments)

    return cast(_Function, method)


def _on_batch(function: Callable[..., Any], copies: int, arguments: tuple[Any, ...]) -> Any:
    if HAS_KERNELS and copies >= LEAST_COPIES and jax.default_backend() == "cpu":
        from handrail.lab.worlds.simd.kernel import call_kernel

        with suppress(Unsupported):
            return call_kernel(function, arguments)
    return jax.vmap(function)(*arguments)
