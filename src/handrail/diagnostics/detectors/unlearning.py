"""Unlearning: criticality falls for good while reward holds.

Q variance also falls when an overestimate is corrected, so a fall counts only when evidence that does
not depend on the values' scale agrees with it.
"""

from typing import Any

import numpy as np

from handrail.core.commands import Command
from handrail.core.finding import Finding, rank
from handrail.core.text import short_number
from handrail.diagnostics.detectors.detector import (
    Detector,
    Hyperparameters,
    Remedy,
    more_exploration,
)
from handrail.diagnostics.detectors.divergence import WEAK_PROBES
from handrail.diagnostics.evidence import Evidence, Missing, ProbedValues
from handrail.metrics import percentile_rank, q_variance, retention
from handrail.metrics.curves import MIN_RETENTION_POINTS, MIN_SETTLING_EPISODES, Retention

FALLEN_BELOW = 0.6
SEVERE_BELOW = 0.25
_MARGIN_BELOW = FALLEN_BELOW**0.5  # The same fall, in a measure that is not squared.
_LEAST_EPSILON = 0.01
_RANK_DROP = 0.25
_NOISE_MULTIPLE = 3.0
_BEST_MAY_MOVE, _SETTLED_WITHIN = 0.2, 0.1
_LEARNED_GOAL_SHARE = 0.5


def unlearning(evidence: Evidence) -> list[Finding]:
    values = evidence.q_values()
    if values.are_weak:
        raise Missing(WEAK_PROBES)
    if not np.isfinite(values.scores).all():
        raise Missing("some Q-values are not finite. See divergence")
    if not evidence.run.has_learner_steps:
        raise Missing("the log's steps cannot be matched to the checkpoints'. See the note on that")
    settled_step, reward = evidence.reward_settling()
    if not reward.holds:
        raise Missing(
            f"reward did not hold (it fell from {short_number(reward.plateau)} to {short_number(reward.final)}), "
            "and unlearning is a fall in criticality that reward hides. Look at the reward first"
        )
    final_goals = evidence.run.episodes["goals"].tail(max(MIN_SETTLING_EPISODES, len(evidence.run.episodes) // 10))
    if final_goals.count() and (final_goals.drop_nulls() > 0).to_numpy().mean() < _LEARNED_GOAL_SHARE:
        raise Missing(
            "it reaches a goal in under half of its episodes, so its reward has not settled. Train for longer"
        )
    since = values.steps >= settled_step
    if since.sum() < MIN_RETENTION_POINTS:
        raise Missing(
            f"it takes {MIN_RETENTION_POINTS} checkpoints after reward settles (step {settled_step:,}), "
            f"and there are {since.sum()}. Train for longer, or save more often"
        )
    groups = values.probes.groups().items()
    floor = " A floor under epsilon also helps." * (evidence.trainer.has_epsilon or not evidence.trainer.algorithm)
    how = "agent.rehearsal=0.125" if evidence.run.source == "handrail" else "handrail.sb3.retain(model)"
    advice = f"To stop it recurring, rehearse rare mistakes, as {how} does.{floor}"
    findings = []
    for label, members in groups:
        spans = dict.fromkeys(map(tuple, (since, since & _since_values_settled(values.scores[:, members]))))
        long_enough = (np.array(span) for span in spans if sum(span) >= MIN_RETENTION_POINTS)
        found = filter(None, (_judge(label, members, values, span, reward.final, advice) for span in long_enough))
        findings += sorted(found, key=lambda finding: -rank(finding.severity))[:1]
    return findings


def _since_values_settled(scores: np.ndarray) -> np.ndarray:
    """Reward can settle before the best action's value does, and an early peak would hide a later fall."""
    best = scores.max(axis=2).mean(axis=1)
    final = np.median(best[-3:])
    return np.logical_and.accumulate((np.abs(best - final) <= _SETTLED_WITHIN * abs(final))[::-1])[::-1]


def _judge(
    label: str, members: np.ndarray, values: ProbedValues, since: np.ndarray, reward: float, advice: str
) -> Finding | None:
    q_values = values.scores[since][:, members]
    curve = q_variance(q_values).mean(axis=1)
    kept = retention(curve)
    if not _fell_for_good(curve, kept):
        return None

    held_q, final_q = (np.median(q_values[points], axis=0) for points in (kept.held_points, kept.final_points))
    harmful = held_q.argmin(axis=1)
    facts: dict[str, Any] = {
        "states": label,
        "held_criticality": kept.held,
        "final_criticality": kept.final,
        "retention": kept.ratio,
        "final_reward": reward,
        "held_margin": _relative_margin(held_q, harmful),
        "final_margin": _relative_margin(final_q, harmful),
        "harmful_action_still_last": float(np.mean(final_q.argmin(axis=1) == harmful)),
    }
    is_real = facts["final_margin"] < _MARGIN_BELOW * facts["held_margin"]
    if values.visited_scores is not None:
        ranks = percentile_rank(q_variance(q_values), q_variance(values.visited_scores[since])).mean(axis=1)
        facts["held_rank"] = float(np.median(ranks[kept.held_points]))
        facts["final_rank"] = float(np.median(ranks[kept.final_points]))
        is_real |= facts["final_rank"] < facts["held_rank"] - _RANK_DROP
    # While values are still being learned the best action's moves too. In forgetting, only the harmful one's does.
    best_moved = abs((final_q.max(axis=1) - held_q.max(axis=1)).mean())
    harmful_rose = (final_q - held_q)[np.arange(len(harmful)), harmful].mean()
    is_real &= best_moved < _BEST_MAY_MOVE * harmful_rose
    if values.probes.exact_q is not None:
        facts["true_criticality"] = float(q_variance(values.probes.exact_q[members]).mean())
        is_real = kept.final < FALLEN_BELOW * facts["true_criticality"]

    steps = values.steps[since]
    after_holding = np.arange(len(curve)) >= kept.held_points.stop
    began = int(steps[np.argmax(after_holding & (curve < FALLEN_BELOW * kept.held))])
    fall = f"Criticality of {label} fell to {kept.ratio:.0%} of the level it had held"
    if not is_real:
        message = f"{fall}, but this looks like values still being learned or corrected, not like forgetting."
        return Finding("unlearning", "info", message, facts, "No action is needed.", began)
    return Finding(
        "unlearning",
        "critical" if kept.ratio < SEVERE_BELOW else "warning",
        f"{fall}, while reward stayed near {short_number(reward)}. The agent is forgetting which actions are harmful.",
        facts,
        advice,
        began,
    )


def _fell_for_good(curve: np.ndarray, kept: Retention) -> bool:
    # The median step between neighbours, scaled to a standard deviation, ignores the fall itself.
    noise = 1.05 * np.median(np.abs(np.diff(curve)))
    stays_down = curve[kept.final_points].max() < _MARGIN_BELOW * kept.held
    beyond_noise = kept.held - kept.final > _NOISE_MULTIPLE * noise
    return bool(kept.ratio < FALLEN_BELOW and stays_down and beyond_noise)


def _relative_margin(q_values: np.ndarray, harmful: np.ndarray) -> float:
    """How far the harmful actions lie below the best, as a share of the values' size."""
    margins = q_values.max(axis=1) - q_values[np.arange(len(q_values)), harmful]
    size = np.abs(q_values).max(axis=1).mean()
    return float(margins.mean() / size) if size else 0.0


def _remedies(now: Hyperparameters) -> list[Remedy]:
    if now.get("rehearsal") != 0:
        return more_exploration(now)
    # A store that begins late is empty, and only fresh mistakes can fill it.
    refill = [Command("epsilon", _LEAST_EPSILON)] if now.get("epsilon", 1) < _LEAST_EPSILON else []
    return [[Command("rehearsal", 0.125), *refill], *more_exploration(now)]


UNLEARNING = Detector("unlearning", unlearning, remedies=_remedies)
