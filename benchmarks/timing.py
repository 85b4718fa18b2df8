"""What the benchmarks share: one core, and contenders that take turns so that noise falls on all alike."""

import os
import statistics
import time
from collections.abc import Callable, Mapping

from handrail.core.process import use_one_core

ROUNDS = 3


def pin_to_one_core() -> None:
    use_one_core()
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


def timed(function: Callable, spent: list[float]) -> Callable:
    """The same function, which adds the time of each call to `spent`."""

    def call(*arguments, **named):
        began = time.perf_counter()
        try:
            return function(*arguments, **named)
        finally:
            spent.append(time.perf_counter() - began)

    return call


def race(title: str, contenders: Mapping[str, Callable[[], int]], rounds: int = ROUNDS, unit: str = "steps") -> dict:
    """Return each contender's rate in every round. A contender does some steps, and returns how many.

    The first call warms up, and the first name is the peer.
    """
    rates: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, contender in contenders.items():
            began = time.perf_counter()
            rates[name].append(contender() / (time.perf_counter() - began))
    peer = next(iter(rates.values()))[1:]
    print(title)
    for name, (_, *timed) in rates.items():
        ratios = [ours / theirs for ours, theirs in zip(timed, peer, strict=True)]
        print(
            f"  {name:<34}{statistics.median(timed):>12,.1f} {unit}/s"
            f"{statistics.median(ratios):>9.3f} times ({min(ratios):.3f} to {max(ratios):.3f})",
            flush=True,
        )
    return {title: {"unit": unit, "rates": {name: timed for name, (_, *timed) in rates.items()}}}


def stepping(envs, copies: int, actions: int, batches: int) -> Callable[[], int]:
    """A contender that steps a vector environment with random actions."""
    import numpy as np  # Not before the caller has pinned itself to one core.

    chosen = np.random.default_rng(0).integers(actions, size=(batches, copies), dtype=np.int32)
    envs.reset()

    def run() -> int:
        for batch in chosen:
            envs.step(batch)
        return chosen.size

    return run
