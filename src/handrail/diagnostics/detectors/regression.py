"""Regression: reward, or the goal rate, falls from a level that it had held."""

from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from handrail.core.finding import Curve, Finding, rank
from handrail.core.text import short_number
from handrail.diagnostics.detectors.behaviour_rate import COLLIDED
from handrail.diagnostics.detectors.detector import Detector, go_back
from handrail.diagnostics.evidence import Evidence, Missing
from handrail.diagnostics.history import FEWEST_EPISODES, History
from handrail.metrics.curves import drift, white_variance

_LOST_SHARE, _SEVERE_SHARE = 0.3, 0.7
_SLIGHT_SHARE_OF_LEVEL, _GRADUAL_SHARE_OF_RUN = 0.1, 0.03
# Noise seldom fakes both a climb and a fall, so each then needs fewer.
_STANDARD_ERRORS, _STANDARD_ERRORS_AFTER_A_CLIMB, _OWN_STANDARD_ERRORS = 5.5, 4.0, 2.5
_DEVIATIONS_OF_A_SEVERE_FALL = 3.0
_DRIFT_MARGIN = 3.0  # A run holds few independent stretches, so its drift is poorly measured.
_FEWEST_IN_A_LEVEL, _FEWEST_IN_A_SUDDEN_FALL, _FEWEST_EVALUATIONS = 4, 10, 3
_MOST_LEVELS, _PICTURE_POINTS = 20_000, 200
_FEWEST_MEANS, _AT_THE_LIMIT, _SHORTEST_LIMIT = 8, 0.5, 20
_EACH_STEP = pl.col("reward") / pl.col("length").clip(1)
_TITLES = {"reward": "Reward", "goals": "The goal rate"}
_EVALUATION_TITLES = {"reward": "Evaluation reward", "goals": "The goal rate in evaluation"}

Climb = Literal["none", "quick", "gradual"]


class Fall(NamedTuple):
    """From `held`, at `best_step`, to `final`, after a rise from `start`."""

    start: float
    held: float
    final: float
    climb: Climb
    best_step: int
    began: int
    curve: tuple[np.ndarray, np.ndarray]
    noise: float = 0.0
    """The standard deviation of single values."""

    @property
    def has_learned(self) -> bool:
        """A slight rise within the first few episodes is no measure of the task."""
        is_large = self.held - self.start > _SLIGHT_SHARE_OF_LEVEL * abs(self.held)
        return self.climb == "gradual" or (self.climb == "quick" and is_large)

    @property
    def share(self) -> float:
        """What was lost: of the climb or, in a run that started high, of the level itself."""
        return (self.held - self.final) / ((self.held - self.start if self.has_learned else abs(self.held)) or 1e-300)

    @property
    def matters(self) -> bool:
        return self.share > (_LOST_SHARE if self.has_learned else _SLIGHT_SHARE_OF_LEVEL)

    @property
    def is_severe(self) -> bool:
        lost, level = self.held - self.final, abs(self.held)
        # A slight fall to well below its start shows that the run started high, and that its climb says little.
        started_high = lost < _SLIGHT_SHARE_OF_LEVEL * level and self.share > 2 - _SEVERE_SHARE
        # A few outliers in a row can fake both a small climb and its loss.
        is_small = lost < min(_LOST_SHARE * level, _DEVIATIONS_OF_A_SEVERE_FALL * self.noise)
        return self.share > _SEVERE_SHARE and not (started_high or is_small)


def regression(evidence: Evidence) -> list[Finding]:
    """The gravest fall in evaluation or in training."""
    history, falls = evidence.history, dict[tuple[str, str], Fall | None]()
    fewest = max(_FEWEST_IN_A_LEVEL, history.fair_sample)
    needed = max(FEWEST_EPISODES, 2 * fewest + 1)
    for signal, title in _EVALUATION_TITLES.items():
        evaluations = _evaluations(evidence.run.evaluations, signal)
        if len(evaluations) >= _FEWEST_EVALUATIONS + evaluations["error"].has_nulls():
            falls[signal, title] = _fall_in_evaluation(evaluations)
    for signal, title in _TITLES.items():
        curve = history.rows.select("step", pl.col(signal).cast(pl.Float64)).drop_nulls()
        if signal == "reward" and _time_limit_changed(history):
            curve, title = history.rows.select("step", reward=_EACH_STEP).drop_nulls(), "Reward for each step"
        if history.unit != "episodes" and _FEWEST_MEANS <= len(curve) < needed:
            falls[signal, title] = _fall(curve["step"].to_numpy(), curve[signal].to_numpy(), 2, 2)
        elif len(curve) >= needed:
            latest = max(fewest, _FEWEST_IN_A_SUDDEN_FALL) if history.unit == "episodes" else fewest
            falls[signal, title] = _fall(curve["step"].to_numpy(), curve[signal].to_numpy(), fewest, latest)
    if not falls:
        evidence.reward_curve(at_least=FEWEST_EPISODES)
        count = history.rows["reward"].count()
        raise Missing(f"with parallel worlds it takes {needed} episodes after the first wave, and there are {count}")
    if (fall := falls.get(key := ("reward", _TITLES["reward"]))) and _only_lasts_longer(history, fall):
        falls[key] = None
    findings = [_finding(fall, *key) for key, fall in falls.items() if fall]
    return sorted(findings, key=lambda finding: -rank(finding.severity))[:1]


def _time_limit_changed(history: History) -> bool:
    """Episodes ran to one limit, and now run to another."""
    if len(history.rows) < FEWEST_EPISODES or not history.has("length"):
        return False
    length = pl.col("length")
    limit, longest = history.recent["length"].max(), history.rows["length"].max()
    is_timeout = pl.col("ending").is_null() | (pl.col("ending") == "timeout")
    shares = [
        rows.select(((length == each) & is_timeout & ~COLLIDED & (length % 1 == 0)).mean()).item() or 0
        for rows, each in ((history.recent, limit), (history.rows, longest))
    ]
    if not (shares[0] > _AT_THE_LIMIT and shares[1] > _AT_THE_LIMIT / 10 and _SHORTEST_LIMIT <= limit < longest):  # type: ignore[operator]
        return False
    # A policy that has collapsed may also fail at one step each time, but it did not get there all at once.
    since = history.rows.filter(pl.col("step") > pl.col("step").filter(length == longest).max())
    return history.unit != "episodes" or bool((since["length"] <= limit).all())


def _only_lasts_longer(history: History, fall: Fall) -> bool:
    """It never climbed, and its steps cost what they did: there are only more of them."""
    if fall.climb != "none" or fall.final >= 0 or not history.has("length"):
        return False
    then = history.rows.filter(pl.col("step") <= fall.best_step).tail(len(history.recent))
    before, now = (
        rows.select(pl.col("reward").sum() / pl.col("length").sum()).item() for rows in (then, history.recent)
    )
    # Where every step costs the same, the task is to finish soon.
    is_a_race = history.rows.select(_EACH_STEP.std() < 0.05 * _EACH_STEP.mean().abs()).item() and abs(now) >= 0.5
    return bool(now >= before - _SLIGHT_SHARE_OF_LEVEL * abs(before) and not is_a_race)


def _evaluations(episodes: pl.DataFrame, signal: str) -> pl.DataFrame:
    value = pl.col(signal).cast(pl.Float64)
    each = episodes.filter(value.is_finite()).group_by("step", maintain_order=True)
    return each.agg(mean=value.mean(), error=value.std() / pl.len().sqrt())


def _fall_in_evaluation(evaluations: pl.DataFrame) -> Fall | None:
    """Each evaluation is of a frozen policy, so one of several episodes is a level with its own error."""
    steps, means, errors = (column.to_numpy() for column in evaluations)
    if np.isnan(errors).any():
        fewest = int(np.clip(len(means) // 5, 2, _FEWEST_IN_A_LEVEL))
        return _fall(steps, means, fewest, fewest)
    errors = np.maximum(errors, np.median(errors))  # A few episodes that agree by chance look free of noise.
    best = _last_argmax(means[:-1])
    lowest = int(means[: best + 1].argmin())
    if means[best] - means[-1] <= max(_STANDARD_ERRORS * np.hypot(errors[best], errors[-1]), _rounding(means)):
        return None
    climbed = means[best] - means[lowest] > _STANDARD_ERRORS * np.hypot(errors[best], errors[lowest])
    began = steps[_onset(means, best, (means[best] + means[-1]) / 2)]
    fall = Fall(
        means[lowest],
        means[best],
        means[-1],
        "gradual" if climbed else "none",
        int(steps[best]),
        int(began),
        (steps, means),
    )
    return fall if fall.matters else None


def _fall(steps: np.ndarray, values: np.ndarray, fewest: int, latest: int) -> Fall | None:
    """To the last tenth of the steps; or, if it is severe, to the `latest` few values."""
    in_last_tenth = max(fewest, int(np.count_nonzero(steps > steps[-1] - (steps[-1] - steps[0]) / 10)))
    in_last_tenth = min(in_last_tenth, len(values) - fewest)
    fall = _fall_to_last(in_last_tenth, steps, values, fewest)
    if latest < in_last_tenth and not (fall and fall.is_severe):
        sudden = _fall_to_last(latest, steps, values, fewest)
        if sudden and sudden.is_severe and not _has_dipped_so_before(sudden, steps, values, latest):
            return sudden
    return fall


def _fall_to_last(count: int, steps: np.ndarray, values: np.ndarray, fewest: int) -> Fall | None:
    fewest = min(max(fewest, min(len(values) // 10, FEWEST_EPISODES)), len(values) - count)
    ends, sizes, means = _levels(steps, values, fewest)
    final, variance = values[-count:].mean(), white_variance(values)
    # A short window is often high by chance, so it must lead by more.
    best = _last_argmax((means - 2 * np.sqrt(variance / sizes))[ends < len(values) - count])
    lost, first = means[best] - final, ends[best] - sizes[best] + 1
    if lost <= max(_rounding(values), _OWN_STANDARD_ERRORS * values[-count:].std(ddof=1) / count**0.5):
        return None

    # Had nothing changed, the noise would be as before. A streak of successes has none, so the whole run's counts too.
    onset = _onset(values, first, final + lost / 2)
    variance = (variance + 3 * white_variance(values[min(first, max(0, onset - 2 * FEWEST_EPISODES)) : onset])) / 4
    drift_error = drift(values if onset < FEWEST_EPISODES else values[:onset], len(values) // 20)
    if _is_severalfold(means[best], final, values):
        drift_error = 0

    def error(size: np.ndarray | int) -> np.ndarray:
        return np.sqrt(variance * (1 / size + 1 / sizes[best]) + (_DRIFT_MARGIN * drift_error) ** 2)

    # A quick learner leaves its start within the first window, so every length of beginning is tried.
    counts = np.append(np.arange(1, fewest), ends[: best + 1] + 1)
    starts = np.cumsum(values[: counts[-1]])[counts - 1] / counts
    start = int((starts + _STANDARD_ERRORS_AFTER_A_CLIMB * np.sqrt(variance / counts)).argmin())
    climbed = means[best] - starts[start] > _STANDARD_ERRORS_AFTER_A_CLIMB * error(counts[start])
    if lost <= (_STANDARD_ERRORS_AFTER_A_CLIMB if climbed else _STANDARD_ERRORS) * error(count):
        return None
    when = int(steps[min(ends[best], onset - 1)]), int(steps[onset])
    floor = starts[start] + np.sqrt(variance / counts[start])  # The lowest of many is low by chance.
    is_gradual = np.count_nonzero(values[: ends[best]] < (floor + means[best]) / 2) > _GRADUAL_SHARE_OF_RUN * len(
        values
    )
    climb: Climb = "none" if not climbed else "gradual" if is_gradual else "quick"
    fall = Fall(floor, means[best], final, climb, *when, (steps[ends], means), float(np.sqrt(variance)))
    return fall if fall.matters else None


def _levels(steps: np.ndarray, values: np.ndarray, fewest: int) -> tuple[np.ndarray, ...]:
    """Moving means over a tenth of the steps: each window's last index, its size and its mean.

    Windows go by steps, because a run that fails has short episodes, and they would swamp one that counted them.
    """
    ends = np.unique(np.linspace(fewest - 1, len(values) - 1, min(len(values), _MOST_LEVELS)).round().astype(int))
    starts = np.searchsorted(steps, steps[ends] - (steps[-1] - steps[0]) / 10, side="right")
    starts = np.minimum(starts, ends - fewest + 1)
    totals, sizes = np.append(0, np.cumsum(values - values[0])), ends - starts + 1
    return ends, sizes, values[0] + (totals[ends + 1] - totals[starts]) / sizes


def _is_severalfold(held: float, final: float, values: np.ndarray) -> bool:
    """Drift grows with the level in some tasks, but cannot excuse the loss of most of a reward that has one sign."""
    kept = 1 - _SEVERE_SHARE
    return bool((values.min() >= 0 and final < kept * held) or (values.max() <= 0 and held > kept * final))


def _onset(values: np.ndarray, since: int, middle: float) -> int:
    """The index from which values are mostly below `middle`, by their cumulative sum."""
    return min(since + int(np.cumsum(values[since:] - middle).argmax()) + 1, len(values) - 1)


def _has_dipped_so_before(fall: Fall, steps: np.ndarray, values: np.ndarray, count: int) -> bool:
    """Whether it has lost half as much for about as long, and recovered, since it first came near its level."""
    count = max(count, int(np.count_nonzero(steps >= fall.began)))
    totals = np.append(0, np.cumsum(values[steps < fall.began]))
    is_high = (totals[count:] - totals[:-count]) / count > (fall.held + fall.final) / 2
    highs = np.flatnonzero((totals[count:] - totals[:-count]) / count >= fall.held - (fall.held - fall.final) / 10)
    return bool(len(highs) and not is_high[highs[0] : highs[-1]].all())


def _last_argmax(values: np.ndarray) -> int:
    return int(np.flatnonzero(values >= values.max() - _rounding(values))[-1])


def _rounding(values: np.ndarray) -> float:
    return 1e-6 * float(np.abs(values).max())  # Event files keep 32-bit floats.


def _finding(fall: Fall, signal: str, title: str) -> Finding:
    unit = "reward" if signal == "reward" else "goal_rate"
    shown = np.unique(np.linspace(0, len(fall.curve[0]) - 1, _PICTURE_POINTS).astype(int))
    levels = {f"held_{unit}": fall.held, f"final_{unit}": fall.final, f"starting_{unit}": fall.start}
    return Finding(
        "regression",
        "critical" if fall.is_severe else "warning",
        f"{title} fell to {short_number(fall.final)}, from {short_number(fall.held)}.",
        {**{name: float(level) for name, level in levels.items()}, "best_step": fall.best_step},
        "To stop it recurring, lower the learning rate.",
        fall.began,
        (Curve(title, *(part[shown] for part in fall.curve)),),
    )


REGRESSION = Detector("regression", regression, remedies=go_back)
