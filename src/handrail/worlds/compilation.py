"""`jax.jit`, tuned for loops of many small operations."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any, TypeVar, cast

import jax

# Measured on the maze's DQN, the first of these alone gains half as much again.
_CPU_OPTIONS: dict[str, Any] = {
    "xla_cpu_experimental_ynn_fusion_type": "",  # Its kernels take longer to enter than ours to run.
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}

_Function = TypeVar("_Function", bound=Callable[..., Any])


def compiled(**jit_options: Any) -> Callable[[_Function], _Function]:
    """Decorate an outermost function; JAX refuses compiler options on a nested one."""

    def decorate(function: _Function) -> _Function:
        jitted = cache(lambda: jax.jit(function, compiler_options=_supported_options(), **jit_options))
        return cast(_Function, wraps(function)(lambda *arguments: jitted()(*arguments)))

    return decorate


@cache
def _supported_options() -> dict[str, Any]:
    """XLA renames its options between releases, and they only affect speed."""
    supported = {}
    for name, value in _CPU_OPTIONS.items():
        try:
            jax.jit(lambda: 0, compiler_options={name: value}).lower().compile()
        except jax.errors.JaxRuntimeError:
            continue
        supported[name] = value
    return supported
