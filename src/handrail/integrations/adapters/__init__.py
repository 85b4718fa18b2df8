"""`handrail.record`: one line that attaches a `Recorder` to another library's trainer."""

import os
from collections.abc import Mapping
from importlib import import_module
from typing import Any

from handrail.core.errors import HandrailError
from handrail.core.signals import SignalSource
from handrail.integrations.recorder import Recorder

_ADAPTERS = {"rsl_rl": "rsl_rl", "torchrl": "torchrl", "tianshou": "tianshou", "ray": "rllib"}


def record(
    trainer: Any,
    out: str | os.PathLike[str],
    *,
    model: Any = None,
    optimizer: Any = None,
    hyperparameters: Any = None,
    total_steps: int | None = None,
    seed: int | None = None,
    success: SignalSource = None,
    failure: SignalSource = None,
    checkpoint_every: float | None = None,
    checkpoint_cap_mb: float | None = None,
    rules: Mapping[str, str] | None = None,
    notify: Any = None,
    max_failure_rate: float | None = None,
    resume: bool = False,
) -> Recorder:
    """Record and steer the training of rsl_rl, TorchRL, Tianshou or RLlib. Call it before training begins.

    Args:
        trainer: rsl_rl's runner, TorchRL's collector, Tianshou's training collector or RLlib's config.
        out: The folder for the run record.
        model: What to checkpoint and roll back. By default, the networks that the trainer holds.
        optimizer: Whose learning rate commands may change. Only TorchRL's collector does not know its own.
        hyperparameters: Settings to record beside the trainer's own.
        total_steps: How long training is to last, where the trainer does not say.
        seed: The run's seed, likewise.
        success: What counts as a goal, as for `Recorder`.
        failure: What counts as a failure, likewise.
        checkpoint_every: Steps between checkpoints.
        checkpoint_cap_mb: Older checkpoints are thinned evenly beyond this size.
        rules: Commands to give on a kind or severity of finding.
        notify: Whom to tell of each warning.
        max_failure_rate: The share of episodes that a settled agent may end in a crash.
        resume: Add to the record that is already in `out`.

    Returns:
        The `Recorder`. With Tianshou and RLlib, close it after training, or use it in a `with`.

    Example:
        >>> handrail.record("runner", "runs/walk")
        Traceback (most recent call last):
        handrail.core.errors.HandrailError: record takes...
    """
    options = {name: value for name, value in locals().items() if name not in ("trainer", "out") and value is not None}
    for ancestor in type(trainer).__mro__:
        if name := _ADAPTERS.get(ancestor.__module__.partition(".")[0]):
            return import_module(f"{__name__}.{name}").attach(trainer, out, options)
    raise HandrailError(
        f"record takes rsl_rl's runner, TorchRL's or Tianshou's collector, or RLlib's config, not a "
        f"{type(trainer).__name__}. Stable-Baselines3 has HandrailCallback, and any other loop handrail.Recorder"
    )
