"""Instability: value-loss spikes, or entropy that collapses or swings, beyond what is usual for PPO.

Usually value loss rises as larger rewards are found, and entropy sinks as reward rises. Neither is reported.
"""

import numpy as np
import polars as pl
from numpy.lib.stride_tricks import sliding_window_view

from handrail.core.finding import Curve, Finding
from handrail.core.text import short_number
from handrail.diagnostics.detectors.detector import (
    HALVE_LEARNING_RATE,
    Detector,
)
from handrail.diagnostics.evidence import Evidence, Missing
from handrail.diagnostics.history import History, entropy_of, value_loss_of

_FEWEST_POINTS = 10
_SPIKE = 5.0
_COLLAPSE_POINTS, _COLLAPSED_TO, _DECIDED_BELOW = 3, 0.25, 0.15
_SWING, _FEWEST_SWINGS = 0.25, 4
_PICTURE_POINTS = 400


def instability(evidence: Evidence) -> list[Finding]:
    run = evidence.run
    loss, entropy = value_loss_of(run), entropy_of(run)
    if max(len(loss.steps), len(entropy.steps)) < _FEWEST_POINTS:
        raise Missing(
            f"it takes {_FEWEST_POINTS} logged values of entropy or value loss, as PPO and A2C have, "
            f"and there are {max(len(loss.steps), len(entropy.steps))}"
        )
    if evidence.progress.is_solved:  # Nothing is left to explore, and one rare failure is a spike.
        return []
    found = (
        _spike(loss, evidence.history),
        _collapse(entropy, evidence.history),
        _swings(entropy, evidence),
    )
    return [finding for finding in found if finding]


def _spike(loss: Curve, history: History) -> Finding | None:
    """A loss far above any before it, where no reward far beyond those before explains it."""
    steps, peaks = loss.steps, np.maximum.accumulate(loss.values)
    spikes = np.flatnonzero((loss.values[1:] > _SPIKE * peaks[:-1]) & (peaks[:-1] > 0)) + 1
    size = pl.col("reward").abs() + pl.col("curiosity_reward").fill_null(0)
    for index in spikes[spikes >= _FEWEST_POINTS // 2][::-1]:
        if index == len(steps) - 1 and history.has("reward"):
            continue  # The episodes that would explain it may not have ended yet.
        before, after = (
            history.rows.select(size.filter(pl.col("step") <= steps[at]).max()).item()
            for at in (index - 1, min(index + 1, len(steps) - 1))
        )
        if after is None or (before is not None and after <= _SPIKE**0.5 * before):
            peak, earlier = float(loss.values[index]), float(peaks[index - 1])
            message = f"Value loss spiked to {short_number(peak)}, where it had never passed {short_number(earlier)}."
            remedy = "Lower the learning rate, or scale the rewards down."
            return _finding(loss, int(index), message, {"peak": peak, "earlier_peak": earlier}, remedy)
    return None


def _collapse(entropy: Curve, history: History) -> Finding | None:
    values = entropy.values
    if len(values) < _FEWEST_POINTS or (values < 0).any():  # A continuous policy's entropy has no zero to fall to.
        return None
    before = sliding_window_view(values[:-1], _COLLAPSE_POINTS).max(axis=1)
    stays_below = np.maximum.accumulate(values[::-1])[::-1][_COLLAPSE_POINTS:]
    falls = np.flatnonzero((stays_below < _COLLAPSED_TO * before) & (before > _DECIDED_BELOW * values.max()))
    if not len(falls):
        return None
    index = int(falls[0]) + _COLLAPSE_POINTS
    if _reward_leapt(history, entropy.steps[falls[0]]):
        return None
    facts = {"entropy_before": float(before[falls[0]]), "final_entropy": float(values[-1])}
    message = (
        f"Entropy collapsed from {short_number(facts['entropy_before'])} to {short_number(values[index])}, "
        "and reward did not leap with it. The agent has stopped exploring."
    )
    return _finding(entropy, index, message, facts, "Raise the entropy bonus, or lower the learning rate.", lasts=True)


def _reward_leapt(history: History, step: int) -> bool:
    rewards = history.rows.select("step", "reward").drop_nulls()
    before, after = (
        rewards.filter(side)["reward"].to_numpy() for side in (pl.col("step") <= step, pl.col("step") > step)
    )
    if not (len(before) and len(after)):
        return False
    just_before, start = before[-len(before) // 10 :].mean(), before[: -(-len(before) // 10)].mean()
    return bool(after.mean() - just_before > max(abs(just_before - start), before.std()))


def _swings(entropy: Curve, evidence: Evidence) -> Finding | None:
    if len(entropy.values) < _FEWEST_POINTS:
        return None
    # The second term is for a continuous policy, whose entropy may pass through zero.
    size = _SWING * max(np.abs(entropy.values).max(), np.ptp(entropy.values))
    turns = _turning_points(entropy.values, size)
    turns = turns[turns >= len(entropy.values) // 2]
    if len(turns) - evidence.run.restarts < _FEWEST_SWINGS:  # Each may have gone back to an older checkpoint.
        return None
    message = (
        f"Entropy has swung up and down {len(turns)} times in the later half of the run, by over {short_number(size)}."
    )
    curiosity = " or the curiosity reward" * evidence.trainer.has_curiosity
    remedy = f"Lower the learning rate{curiosity}, or gather more steps for each update."
    return _finding(entropy, int(turns[0]), message, {"swings": len(turns)}, remedy, lasts=True)


def _turning_points(values: np.ndarray, size: float) -> np.ndarray:
    """Where the curve turned round and then went at least `size` the other way. It is taken to start by falling."""
    turns, direction, extreme = [], -1, 0
    for index, value in enumerate(listed := values.tolist()):
        gain = direction * (value - listed[extreme])
        if gain < -size:
            turns.append(extreme)
            direction = -direction
        if not -size <= gain <= 0:
            extreme = index
    return np.array(turns, int)


def _finding(curve: Curve, index: int, message: str, facts: dict, remedy: str, lasts: bool = False) -> Finding:
    is_past = not lasts and index < len(curve.steps) // 2
    shown = np.union1d(np.linspace(0, len(curve.steps) - 1, _PICTURE_POINTS).astype(int), [index])
    return Finding(
        "instability",
        "info" if is_past else "warning",
        f"{message} That was in the first half of the run." if is_past else message,
        facts,
        remedy,
        int(curve.steps[index]),
        (Curve(curve.title, curve.steps[shown], curve.values[shown]),),
    )


INSTABILITY = Detector("instability", instability, remedies=lambda _: [[HALVE_LEARNING_RATE]])
