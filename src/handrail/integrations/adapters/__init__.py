"""`handrail.record`: one line that attaches a `Recorder` to another library's trainer."""

import os
from importlib import import_module
from typing import Any

from handrail.core.errors import HandrailError
from handrail.integrations.recorder import Recorder

_ADAPTERS = {"rsl_rl": "rsl_rl", "torchrl": "torchrl", "tianshou": "tianshou", "ray": "rllib"}


def record(trainer: Any, out: str | os.PathLike[str], **options: Any) -> Recorder:
    """Record and steer the training of rsl_rl, TorchRL, Tianshou or RLlib. Call it before training begins.

    Args:
        trainer: rsl_rl's runner, TorchRL's collector, Tianshou's training collector or RLlib's config.
        out: The folder for the run record.
        **options: As for `Recorder`.

    Returns:
        The `Recorder`. With Tianshou and RLlib, close it after training, or use it in a `with`.

    Example:
        >>> handrail.record("runner", "runs/walk")
        Traceback (most recent call last):
        handrail.core.errors.HandrailError: record takes...
    """
    for ancestor in type(trainer).__mro__:
        if name := _ADAPTERS.get(ancestor.__module__.partition(".")[0]):
            return import_module(f"{__name__}.{name}").attach(trainer, out, options)
    raise HandrailError(
        f"record takes rsl_rl's runner, TorchRL's or Tianshou's collector, or RLlib's config, not a "
        f"{type(trainer).__name__}. Stable-Baselines3 has HandrailCallback, and any other loop handrail.Recorder"
    )
