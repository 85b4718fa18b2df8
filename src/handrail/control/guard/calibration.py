"""Set a threshold that spends the budget, and turn the model's risk into a probability."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from handrail.control.guard.learning import Experience
from handrail.control.guard.model import FALLBACK, POLICY, RiskModel
from handrail.control.guard.playing import Record
from handrail.control.guard.switch import Rule, Switch
from handrail.metrics.network import forward, sigmoid

_NEVER, _CANDIDATES = 1e30, 1024


class Spending(NamedTuple):
    share: float
    error: float
    """The standard error."""


def spending(used: np.ndarray, out_of: np.ndarray) -> Spending:
    """A ratio of two totals over episodes."""
    share = used.sum() / max(out_of.sum(), 1)
    return Spending(float(share), float(np.sqrt(np.square(used - share * out_of).sum()) / max(out_of.sum(), 1)))


def steps_handed_over(records: Sequence[Record]) -> Spending:
    return spending(*np.array([[np.count_nonzero(each.actors), len(each.actors)] for each in records]).T)


def threshold_for_steps(records: Sequence[Record], rule: Rule, share: float) -> float:
    """The lowest at which the switch would have handed over no more than `share` of these episodes' steps."""
    traces, allowed = [each.scores.tolist() for each in records], share * sum(len(each.scores) for each in records)
    peaks = [float(each.scores[:, 0].max()) for each in records]

    def overspends(threshold: float) -> bool:
        used = 0
        for trace, peak in zip(traces, peaks, strict=True):
            if peak > threshold:
                switch = Switch(rule._replace(threshold=threshold))
                used += sum([switch(calling, keeping, FALLBACK) != POLICY for calling, keeping in trace])
        return used > allowed

    return _lowest(np.concatenate([each.scores[:, 0] for each in records]), overspends)


def threshold_for_episodes(unhelped: Sequence[Record], share: float) -> float:
    """The conformal quantile of good episodes' highest scores. A guard changes nothing until its first call."""
    peaks = np.sort([each.scores[:, 0].max() for each in unhelped if not each.episode.failure])
    rank = int(np.ceil((1 - share) * (len(peaks) + 1)))
    return _NEVER if rank > len(peaks) else _above(peaks[max(rank, 1) - 1])


def _lowest(scores: np.ndarray, overspends: Callable[[float], bool]) -> float:
    levels = np.sort(scores[(scores > 0) & np.isfinite(scores)])
    # Closer together at the top, where a small budget's threshold lies.
    places = (len(levels) * (1 - np.linspace(1, 0, _CANDIDATES, endpoint=False) ** 2)).astype(int)
    candidates = [0.0, *map(_above, np.unique(levels[[*places, -1]] if len(levels) else levels))]
    low, high = -1, len(candidates) - 1
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if overspends(candidates[middle]) else (low, middle)
    return candidates[high]


def _above(score: float) -> float:
    """A state that recurs must stay on its side of the threshold, however its sums are rounded."""
    return min(max(float(score), 0) * 1.0001 + 1e-7, _NEVER)


def with_probabilities(model: RiskModel, unhelped: Experience, horizon: int) -> RiskModel:
    """Platt scaling, on episodes that the model has not learned from. Its prior keeps the model's own scale."""
    logits = forward(model.layers, unhelped.windows(unhelped.rows, model.history))[:, POLICY].astype(float)
    fails = unhelped.ends_in_failure & (unhelped.steps_left < horizon)
    inputs = np.column_stack([logits, np.ones_like(logits)])

    def loss(line: np.ndarray) -> tuple[float, np.ndarray]:
        fitted, drift = inputs @ line, line - [1, 0]
        total = np.logaddexp(0, fitted).sum() - fitted[fails].sum() + drift @ drift / 2
        return total, inputs.T @ (sigmoid(fitted) - fails) + drift

    line = minimize(loss, [1.0, 0.0], jac=True, bounds=[(0.1, None), (None, None)]).x
    return replace(model, calibration=line.astype(np.float32))
