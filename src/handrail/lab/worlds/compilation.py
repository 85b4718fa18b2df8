"""`jax.jit`, tuned for loops of many small operations."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any, TypeVar, cast

import jax

from handrail.lab.worlds.lockstep import CURRENT_BATCH

_CPU_OPTIONS: dict[str, Any] = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}
# XLA's kernel library takes longer to enter than a small operation takes to run: without it the maze's
# DQN gains half as much again. From this many activations in a layer, its matrix products repay that.
_LIBRARY_OPTION, _WIDE_LAYER = "xla_cpu_experimental_ynn_fusion_type", 32 * 256

_Function = TypeVar("_Function", bound=Callable[..., Any])


def compiled(activations: Callable[[Any], int] = lambda _: 0, **jit_options: Any) -> Callable[[_Function], _Function]:
    """Decorate an outermost function; JAX refuses compiler options on a nested one.

    `activations`, those of the widest layer for a whole batch, is asked of the function's first argument.
    """

    def decorate(function: _Function) -> _Function:
        @cache
        def jitted(is_wide: bool) -> Any:
            return jax.jit(function, compiler_options=_supported_options(is_wide), **jit_options)

        @wraps(function)
        def call(*arguments: Any) -> Any:
            if batch := CURRENT_BATCH.get():
                return batch.call(function, *arguments)
            return jitted(activations(arguments[0]) >= _WIDE_LAYER)(*arguments)

        return cast(_Function, call)

    return decorate


@cache
def _supported_options(is_wide: bool) -> dict[str, Any]:
    """XLA renames its options between releases, and they only affect speed."""
    wanted = {**_CPU_OPTIONS, _LIBRARY_OPTION: "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT" if is_wide else ""}
    supported = {}
    for name, value in wanted.items():
        try:
            jax.jit(lambda: 0, compiler_options={name: value}).lower().compile()
        except jax.errors.JaxRuntimeError:
            continue
        supported[name] = value
    return supported
