"""Bad updates: none at all, steps far too large or too small, or targets that cannot be learned."""

import numpy as np
import polars as pl

from handrail.core.commands import Command
from handrail.core.finding import Finding
from handrail.core.text import counted, short_number
from handrail.diagnostics.detectors.detector import Detector, Hyperparameters, Remedy, Suspect, first_of
from handrail.diagnostics.evidence import Evidence, Missing
from handrail.diagnostics.history import kl_of
from handrail.io.runs.tags import UPDATES, WEIGHT_CHANGE

KIND = "bad-updates"
_USUAL_RATE, _USUAL_TAU = 3e-4, 0.005
_HUGE_KL, _LARGE_KL, _SMALL_KL, _NO_KL = 1.0, 0.15, 1e-3, 1e-5
_HUGE_RATE, _LARGE_RATE, _SMALL_RATE, _NO_RATE = 0.05, 0.01, 3e-5, 1e-6
_SMALL_CHANGE, _NO_CHANGE = 0.08, 0.005
_FEWEST_UPDATES, _FEWEST_ROLLOUTS, _FEWEST_KL = 100, 6, 3
_LATE_START, _FEWEST_TARGET_UPDATES = 0.5, 4
_SHORT_HORIZON = 3


def bad_updates(evidence: Evidence) -> list[Finding]:
    if not (evidence.trainer.number("learning_rate") >= 0 or len(kl_of(evidence.run).steps)):
        raise Missing("the trainer's settings and its KL divergence are unknown. The callback records them")
    checks = _none_made, _too_large, _too_few, _too_small, _target_network, _discount
    return first_of(*(check(evidence) for check in checks))


def _steps(evidence: Evidence) -> float:
    """As many as the run has had, or is to have. NaN if it is under way with no plan."""
    run = evidence.run
    done = max(run.last_step, *(each.step for each in run.checkpoints), 0)
    return max(done, run.plan.steps or 0) if run.status != "running" else run.plan.steps or np.nan


def _none_made(evidence: Evidence) -> Finding | None:
    run, starts, steps = evidence.run, evidence.trainer.number("learning_starts"), _steps(evidence)
    updates = run.statistic(UPDATES, "train/n_updates")["value"]
    if len(updates) and updates[-1] > 0:
        return None
    if starts >= steps > 0:
        message = f"No update is ever made: learning_starts is {starts:,.0f}, and training has only {steps:,} steps."
        advice = f"Lower learning_starts: try {max(100, steps // 20):,}."
        return Finding(KIND, "critical", message, {"updates": 0, "learning_starts": starts}, advice, 0)
    changes = run.statistic(WEIGHT_CHANGE)["value"]
    if run.status == "finished" and (len(updates) > 1 or (len(changes) > 1 and (changes == 0).all())):
        message = f"No update was made in {run.last_step:,} steps, so the policy is as it began."
        advice = "Train for longer than it takes to gather the first batch, and check that the optimiser is stepped."
        return Finding(KIND, "critical", message, {"updates": 0}, advice, 0)
    return None


def _too_large(evidence: Evidence) -> Finding | None:
    """Once large steps have made a policy deterministic its KL is 0, so the early ones count as much as the rest."""
    kl, rate = _kl_at_this_rate(evidence), _adaptive_rate(evidence)
    peak = float(max(np.median(kl), kl[:_FEWEST_KL].max())) if len(kl) else np.nan
    if not (peak > _LARGE_KL or (rate >= _LARGE_RATE and not len(kl)) or rate >= 2 * _LARGE_RATE):
        return None
    measured = (
        f"One update moved the policy by a KL divergence of {short_number(kl.max())}, where 0.01 to 0.05 is usual"
        if len(kl)
        else ""
    )
    reason = measured if peak > _LARGE_KL else f"The learning rate is {rate:g}, where 0.0001 to 0.003 is usual"
    is_sure = peak > _HUGE_KL or rate >= _HUGE_RATE
    advice = _change_rate("Lower", evidence, rate > 10 * _USUAL_RATE)
    return _finding(evidence, is_sure, f"Updates are far too large. {reason}.", advice, "too large", kl=peak)


def _too_small(evidence: Evidence) -> Finding | None:
    run, kl, rate = evidence.run, _kl_at_this_rate(evidence), _adaptive_rate(evidence)
    changes, updates = run.statistic(WEIGHT_CHANGE)["value"], run.statistic(UPDATES)["value"]
    has_history = len(changes) and len(updates) and updates[-1] - updates[0] >= _FEWEST_UPDATES
    change = changes[-1] if has_history else np.nan
    # The largest, since a policy that has converged moves little too.
    moved = float(np.percentile(kl, 90)) if len(kl) >= _FEWEST_KL else np.nan
    is_sure = rate <= _NO_RATE or change < _NO_CHANGE or (moved < _NO_KL and not rate > _SMALL_RATE)
    is_slow = (moved < _SMALL_KL or change < _SMALL_CHANGE) and not rate >= _USUAL_RATE
    if not (is_sure or is_slow or rate <= _SMALL_RATE):
        return None
    reasons = [
        moved < _SMALL_KL and f"the KL divergence of an update is about {moved:.2g}, where 0.01 to 0.05 is usual",
        change < _SMALL_CHANGE and f"the weights have moved by {change:.2%} of their size",
        rate <= _SMALL_RATE and f"the learning rate is {rate:g}",
    ]
    message = f"Updates are far too small: {'; '.join(each for each in reasons if each)}."
    advice = _change_rate("Raise", evidence, rate < _USUAL_RATE / 3)
    if evidence.trainer.settings.get("optimizer") == "SGD":
        advice = "Use Adam in place of SGD, or raise the learning rate a great deal."
    is_sure &= evidence.trainer.began_untrained is not False  # Fine-tuning takes small steps on purpose.
    return _finding(evidence, is_sure, message, advice, "too small", kl=moved, weight_change=change)


def _too_few(evidence: Evidence) -> Finding | None:
    number, steps = evidence.trainer.number, _steps(evidence)
    if evidence.trainer.began_untrained is False or not steps:
        return None
    if (starts := number("learning_starts")) > _LATE_START * steps:
        message = f"Updates begin only at step {starts:,.0f} of {steps:,}."
        advice = f"Lower learning_starts: try {max(100, steps // 20):,}."
        return Suspect(KIND, "warning", message, {"learning_starts": starts}, advice, 0)
    if (rollouts := np.ceil(steps / (number("n_steps") * number("n_envs")))) < _FEWEST_ROLLOUTS:
        message = f"The policy is updated from only {counted(int(rollouts), 'rollout')} in {steps:,} steps."
        return Suspect(KIND, "warning", message, {"rollouts": int(rollouts)}, "Train for longer, or lower n_steps.", 0)
    return None


def _target_network(evidence: Evidence) -> Finding | None:
    trainer, steps = evidence.trainer, _steps(evidence)
    if not (trainer.has_epsilon or trainer.algorithm in ("SAC", "TQC")):  # Elsewhere the names may mean other things.
        return None
    every, tau = trainer.number("target_update_interval"), np.nan_to_num(trainer.number("tau"), nan=1)
    each_update = np.fmax(trainer.number("train_freq") * trainer.number("n_envs"), 1)
    if not trainer.has_epsilon and (repeats := trainer.number("gradient_steps")) != 1:
        each_update = each_update / repeats if repeats > 0 else 1
    # DQN counts the interval in steps, and the others in updates.
    lag = every / tau if trainer.has_epsilon else every * each_update / tau
    facts = {"target_update_interval": every, "tau": float(tau)}
    stated = f"(target_update_interval {every:,.0f}, tau {tau:g})"
    if lag <= 2 * each_update:
        message = f"The target network follows at once {stated}, so values chase their own estimates."
        advice = "Raise target_update_interval: try 500." if trainer.has_epsilon else "Lower tau: try 0.005."
        return Suspect(KIND, "warning", message, facts, advice, 0)
    if lag * _FEWEST_TARGET_UPDATES > steps and trainer.began_untrained is not False:
        message = f"The target network hardly moves in {steps:,} steps {stated}, so values cannot look far ahead."
        advice = "Train for longer, or raise gradient_steps." if tau >= _USUAL_TAU else f"Raise tau: try {_USUAL_TAU}."
        if tau == 1:
            advice = f"Lower target_update_interval: try {min(500, max(10, steps // 20)):,}."
        return Suspect(KIND, "warning", message, facts, advice, 0)
    return None


def _discount(evidence: Evidence) -> Finding | None:
    gamma, history = evidence.trainer.number("gamma"), evidence.history
    length = history.level(pl.col("length")) if len(history.rows) > 1 else np.nan
    if gamma >= 1:
        message = f"The discount is {gamma:g}, so values that are bootstrapped past a time limit have no bound."
    elif (horizon := 1 / (1 - gamma)) < _SHORT_HORIZON and length > 2 * horizon:
        message = f"A discount of {gamma:g} looks about {horizon:.1f} steps ahead, in episodes of {length:,.0f}."
    else:
        return None
    return Suspect(KIND, "warning", message, {"gamma": gamma}, "Try a discount (gamma) of 0.99.", 0)


def _kl_at_this_rate(evidence: Evidence) -> np.ndarray:
    """Since anyone last changed the learning rate. The first value after that is of an earlier update."""
    kl, changed = kl_of(evidence.run), evidence.trainer.rate_changed_at
    return kl.values if changed is None else kl.values[kl.steps > changed][1:]


def _adaptive_rate(evidence: Evidence) -> float:
    """The usual rates are those of Adam and RMSprop."""
    return np.nan if evidence.trainer.settings.get("optimizer") == "SGD" else evidence.trainer.number("learning_rate")


def _change_rate(verb: str, evidence: Evidence, is_unusual: bool) -> str:
    if np.isnan(rate := evidence.trainer.number("learning_rate")):
        return f"{verb} the learning rate."
    tenfold = rate / 10 if verb == "Lower" else rate * 10
    return f"{verb} the learning rate from {rate:g}: try {_USUAL_RATE if is_unusual else tenfold:g}."


def _finding(evidence: Evidence, is_sure: bool, message: str, advice: str, way: str, **measured: float) -> Finding:
    measured["learning_rate"] = evidence.trainer.number("learning_rate")
    facts = {"direction": way, **{name: value for name, value in measured.items() if np.isfinite(value)}}
    picture = (kl,) if len((kl := kl_of(evidence.run)).steps) else ()
    began = evidence.trainer.rate_changed_at or 0
    return (Finding if is_sure else Suspect)(KIND, "warning", message, facts, advice, began, picture)


def _remedies(now: Hyperparameters) -> list[Remedy]:
    usual, rate = Command("learning-rate", _USUAL_RATE), now.get("learning-rate", _USUAL_RATE)
    if rate >= _LARGE_RATE:
        return [[Command("rollback", 0), usual], [usual]]
    return [[usual]] if rate <= _SMALL_RATE else []


BAD_UPDATES = Detector(KIND, bad_updates, remedies=_remedies)
