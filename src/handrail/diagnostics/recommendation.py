"""Which checkpoint to keep."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl
from scipy.special import ndtri

from handrail.core.finding import Finding
from handrail.core.text import listed, short_number
from handrail.diagnostics.detectors.registry import Assessment
from handrail.diagnostics.evidence import Evidence
from handrail.metrics import moving_mean, q_variance
from handrail.metrics.curves import drift, white_variance

SIGNALS = ("reward", "goals", "collisions")

_TIE = 0.03
_FALSE_PREFERENCES = 0.05
_RUN_WEIGHT = 20  # A window's own noise is blended with the whole run's, as if that were this many more values.
_GOES_BACK = ("regression", "unlearning", "divergence")


@dataclass(frozen=True)
class Nearby:
    """The rows of one log that speak for each checkpoint: from `first` up to `last`."""

    basis: str
    rows: pl.DataFrame
    first: np.ndarray
    last: np.ndarray
    is_frozen: bool

    @classmethod
    def of(cls, basis: str, rows: pl.DataFrame, steps: np.ndarray, is_frozen: bool = False) -> Self:
        """Those within half the usual gap between checkpoints, or a twentieth of the run if that is less."""
        at = rows["step"].to_numpy()
        spacing = np.median(np.diff(np.unique(at))) if len(at) and at[-1] > at[0] else 0
        radius = min(np.median(np.diff(steps)) / 2 if len(steps) > 1 else np.inf, max(steps[-1] / 20, spacing))
        # Where the log ends early in a window, the window reaches further back, so as to hold as much.
        overhang = np.clip(steps + radius - (at[-1] if len(at) else 0), 0, radius) * (not is_frozen)
        first = np.searchsorted(at, steps - radius - overhang, side="right")
        last = np.searchsorted(at, steps + radius, side="right")
        if is_frozen:  # An evaluation at the checkpoint's own step is of that very policy.
            exact = np.searchsorted(at, steps), np.searchsorted(at, steps, side="right")
            first, last = np.where(exact[1] > exact[0], exact, (first, last))
        return cls(basis, rows, first, last, is_frozen)

    @property
    def counts(self) -> np.ndarray:
        return self.last - self.first

    def means(self, values: np.ndarray) -> np.ndarray:
        totals = np.append(0, np.cumsum(values))
        return (totals[self.last] - totals[self.first]) / np.where(self.counts, self.counts, np.nan)


def nearby_logs(evidence: Evidence, steps: np.ndarray) -> dict[str, Nearby]:
    """For each known signal: evaluations, if every checkpoint has one near it, and otherwise training."""
    if not len(steps) or not evidence.run.has_learner_steps:
        return {}
    evaluated = Nearby.of("the nearest evaluations", _usable(evidence.run.evaluations, True), steps, is_frozen=True)
    history = evidence.history
    trained = Nearby.of("training around each checkpoint", _usable(history.rows, history.unit == "episodes"), steps)
    logs = [trained, evaluated] if evaluated.counts.all() else [evaluated, trained]
    return {signal: log for log in logs for signal in SIGNALS if signal in log.rows and log.counts.any()}


def _usable(rows: pl.DataFrame, are_episodes: bool) -> pl.DataFrame:
    """`step` and the known signals, with goals and collisions from 0 to 1."""
    known = [signal for signal in SIGNALS if rows[signal].count()]
    rows = rows.select("step", pl.col(known).cast(pl.Float64))
    rows = rows.filter(*(pl.col(signal).is_finite() for signal in known)) if known else rows.clear()
    counts = [pl.col(signal) for signal in known if signal != "reward"]
    # Means above one an episode are measured against the highest.
    return rows.with_columns(
        (each > 0).cast(pl.Float64) if are_episodes else each / each.max().clip(1) for each in counts
    )


@dataclass(frozen=True)
class Recommendation:
    step: int
    path: Path
    reason: str


def recommend(evidence: Evidence, assessment: Assessment) -> Recommendation | None:
    """The last checkpoint from before any trouble, unless an earlier one scores higher by more than chance.

    A score is reward as a share of the run's range, plus the goal rate, less the collision rate, less the share of
    criticality lost to unlearning.
    """
    checkpoints = evidence.run.checkpoints
    steps = np.array([checkpoint.step for checkpoint in checkpoints])
    if any(finding.evidence.get("updates") == 0 for finding in assessment.findings if finding.kind == "bad-updates"):
        return None  # They are all the same.
    if len(steps) < 2 or "reward" not in (logs := nearby_logs(evidence, steps)):
        return None
    figures = {signal: log.means(log.rows[signal].to_numpy()) for signal, log in logs.items()}
    weights = {"reward": 1 / _reward_range(logs["reward"]), "goals": 1, "collisions": -1}
    retained = _retained(evidence, assessment, steps)
    scores = weights["reward"] * figures["reward"] - np.nan_to_num(1 - retained)
    for signal in figures.keys() - {"reward"}:
        scores += weights[signal] * _filled(figures[signal])

    is_broken = _are_broken(evidence, assessment, steps)
    is_eligible = ~is_broken & np.isfinite(scores)
    trouble = min((each.step or 0 for each in assessment.findings if _goes_back(each)), default=np.inf)
    if (is_eligible & (steps < trouble)).any():
        is_eligible &= steps < trouble
    if not len(eligible := np.flatnonzero(is_eligible)):
        return None
    chosen = eligible[_choose(scores[eligible], _errors(logs, weights, eligible[-1])[eligible])]

    def described(index: int) -> str:
        parts = [f"reward {short_number(figures['reward'][index])}"]
        for signal, name in (("goals", "goal"), ("collisions", "collision")):
            if signal in figures and np.isfinite(rate := figures[signal][index]):
                parts.append(f"a {name} rate of {rate:.0%}")
        if np.isfinite(retained[index]):
            parts.append(f"{retained[index]:.0%} of its criticality" if retained[index] < 1 else "no unlearning")
        return ", ".join(parts)

    if chosen == len(steps) - 1:
        rival = "No earlier one is clearly better."
    elif is_broken[-1]:
        rival = "The last is diverged or unreadable."
    else:
        rival = f"The last has {described(-1)}." if np.isfinite(scores[-1]) else "The log does not reach the last."
    unknown = [signal for signal in SIGNALS if signal not in figures]
    if np.isnan(retained).all():
        unknown.append("criticality")
    caveat = f" Not weighed, for lack of evidence: {listed(unknown, 'and')}." if unknown else ""
    reason = f"It has {described(chosen)}. {rival} Reward is that of {logs['reward'].basis}.{caveat}"
    return Recommendation(int(steps[chosen]), checkpoints[chosen].path, reason)


def with_checkpoint(finding: Finding, keep: Recommendation | None) -> Finding:
    """Add the checkpoint to go back to, for a finding that calls for one. Its `best_step` is then that one's."""
    if not _goes_back(finding) or finding.step is None:
        return finding
    if keep and keep.step < finding.step:
        advice, evidence = f"Go back to {keep.path.name} (step {keep.step:,}).", {"best_step": keep.step}
    elif keep:
        advice, evidence = "No checkpoint from before it began can be used.", {}
    else:
        best = finding.evidence.get("best_step")
        where = f"before step {finding.step:,}" if best is None else f"step {best:,} or a little before"
        advice, evidence = f"Go back to a checkpoint from {where}, if you have one.", {}
    if finding.cause and finding.kind != "divergence":
        advice = ""
    return replace(finding, next_step=f"{advice} {finding.next_step}".strip(), evidence=finding.evidence | evidence)


def _goes_back(finding: Finding) -> bool:
    return finding.kind in _GOES_BACK and finding.severity != "info"


def _choose(scores: np.ndarray, errors: np.ndarray) -> int:
    """`errors` are of each one's lead over the last. Bonferroni's rule allows for picking the best of many."""
    margins = np.maximum(-ndtri(_FALSE_PREFERENCES / len(scores)) * errors, _TIE)
    if not (is_better := scores - scores[-1] > margins).any():
        return len(scores) - 1
    return int(np.flatnonzero(is_better & (scores >= scores[is_better].max() - np.maximum(errors, _TIE)))[-1])


def _errors(logs: dict[str, Nearby], weights: dict[str, float], reference: int) -> np.ndarray:
    """The standard error of each checkpoint's score less the reference's. Signals of one log are taken together."""
    variances = []
    for log in {log.basis: log for log in logs.values()}.values():
        values = np.sum([weights[name] * log.rows[name].to_numpy() for name in logs if logs[name] is log], axis=0)
        counts, changes = np.maximum(log.counts, 1), np.maximum(log.counts - 1, 0)
        totals = np.append(0, np.cumsum(np.diff(values, append=values[-1]) ** 2 / 2))
        own = totals[log.first + changes] - totals[log.first]
        pooled = (own + own[reference] + _RUN_WEIGHT * white_variance(values)) / (
            changes + changes[reference] + _RUN_WEIGHT
        )
        variance = pooled * (1 / counts + 1 / counts[reference])
        if not log.is_frozen:  # A log of moving averages, say, looks smoother than it is.
            variance += (2 * drift(values, int(np.median(counts)))) ** 2
        variances.append(variance)
    return np.sqrt(np.sum(variances, axis=0))


def _filled(rates: np.ndarray) -> np.ndarray:
    """A checkpoint must not gain, or lose, by a rate that is unknown."""
    return np.where(np.isnan(rates), np.nanmean(rates), rates)


def _reward_range(log: Nearby) -> float:
    rewards = log.rows["reward"].to_numpy()
    window, nearby = max(1, len(rewards) // 20), log.means(rewards)
    levels = np.append(moving_mean(rewards, window)[window - 1 :], nearby[np.isfinite(nearby)])
    # A run that was flat throughout has no range, and its noise must not be blown up into one.
    return max(np.ptp(levels), 0.1 * np.abs(levels).max()) or 1.0


def _retained(evidence: Evidence, assessment: Assessment, steps: np.ndarray) -> np.ndarray:
    """A fall counts only where the detector found unlearning: otherwise it is an overestimate being corrected."""
    if "unlearning" not in assessment.checked:
        return np.full(len(steps), np.nan)
    values, shares = evidence.q_values(), [np.ones(len(steps))]
    for finding in assessment.findings:
        if finding.kind == "unlearning" and finding.severity != "info":
            curve = q_variance(values.scores[:, values.probes.groups()[finding.evidence["states"]]]).mean(axis=1)
            shares.append(np.interp(steps, values.steps, curve / finding.evidence["held_criticality"]))
    return np.min(shares, axis=0)


def _are_broken(evidence: Evidence, assessment: Assessment, steps: np.ndarray) -> np.ndarray:
    is_broken = np.isin(steps, evidence.unreadable_steps)
    for finding in assessment.findings:
        if finding.kind == "divergence" and finding.step is not None:
            is_broken |= (steps >= finding.step) & (steps <= finding.evidence.get("recovered_after_step", np.inf))
    return is_broken
