"""Agents that collide: heedlessly, or because it pays."""

from dataclasses import replace

import numpy as np
import polars as pl

from handrail.core.commands import Command
from handrail.core.finding import Finding, Severity
from handrail.core.text import short_number
from handrail.diagnostics.detectors.behaviour_rate import (
    COLLIDED,
    COLLISIONS,
    CUT_SHORT,
    GOALS,
    NO_GOAL,
    behaviour_rate,
)
from handrail.diagnostics.detectors.detector import (
    NO_SHAPING,
    Detector,
    Hyperparameters,
    Remedy,
    less_curiosity,
)
from handrail.diagnostics.evidence import Evidence, Missing
from handrail.diagnostics.history import FEWEST_EPISODES, History
from handrail.metrics.behaviour import gc_ratio

# Unity's own Pyramids policy collides once or twice for each goal, and is not reckless.
_COLLISIONS_FOR_A_GOAL = 3
# Quicker than usual, since part of the run is gone.
BUDGET = [Command("budget", 0.1), Command("budget-start", 0.1), Command("budget-rate", 0.1)]
_SEVERE_SHARE = 0.9
_FEWEST_TIMEOUTS, _STRONG_CORRELATION = 3, 0.7
_PAID = pl.col("shaped_reward").fill_null(pl.col("reward")) + pl.col("curiosity_reward").fill_null(0)
_COUNTS = {"Goals an episode": GOALS, "Collisions an episode": COLLISIONS}


def recklessness(evidence: Evidence) -> list[Finding]:
    """Collisions dominate goals, and training is not reducing them."""
    history = evidence.history
    if history.has("goals"):
        rate = behaviour_rate(evidence, COLLIDED & (_COLLISIONS_FOR_A_GOAL * GOALS < COLLISIONS))
    elif _collisions_end_episodes(history.rows) or _is_a_crash_flag(history.rows):
        rate = behaviour_rate(evidence, COLLIDED)
    else:
        raise Missing("collisions end no episode here, and there are no goals to weigh them against")
    if rate is None:
        return []

    goals, collisions = history.level(GOALS), history.level(COLLISIONS)
    # While it trains, an agent whose task is to last shows its progress by crashing later.
    lasts_longer = evidence.run.status == "running" and not history.has("goals") and _lasts_longer(history)
    rate = replace(rate, is_fading=_collisions_are_falling(history) or lasts_longer)
    message, facts = f"It crashed in {rate.often}.", {}
    if history.has("goals"):
        facts["gc_ratio"] = float(gc_ratio(goals * len(history.recent), collisions * len(history.recent)))
        message = (
            f"Collisions dominate goals in {rate.often}: {short_number(collisions)} an episode against "
            f"{short_number(goals)}, a GC ratio of {facts['gc_ratio']:.2f}."
        )
    severity: Severity = "critical" if rate.share >= _SEVERE_SHARE else "warning"
    rivals = ["the goal"] * history.has("goals") + ["the curiosity reward"] * evidence.trainer.has_curiosity
    remedy = f"Make a collision cost more{', against ' * bool(rivals)}{' and '.join(rivals)}."
    return [rate.finding("recklessness", severity, message, remedy, _COUNTS, **facts)]


def self_termination(evidence: Evidence) -> list[Finding]:
    """Ends episodes early by colliding, because that pays better than going on."""
    rows, crashed = (
        evidence.history.rows,
        COLLIDED & NO_GOAL & CUT_SHORT & _collisions_end_episodes(evidence.history.rows),
    )
    # Every behaviour rate needs enough episodes, but an agent in warm-up is excused only if crashing really pays.
    motive = _why_crashing_pays(rows, crashed) if len(rows) >= FEWEST_EPISODES else None
    rate = behaviour_rate(evidence, crashed & (motive is not None))
    if rate is None:
        return []
    rate = replace(rate, is_fading=_collisions_are_falling(evidence.history))
    length = evidence.history.level(pl.when(crashed).then("length"))
    message = f"It ended {rate.often} by colliding, after about {short_number(length)} steps. {motive}"
    remedy = "Make a collision cost more than all the steps that it saves, or make steps cost less."
    measures = {"Episode length": pl.col("length"), "Reward for a crash": pl.when(crashed).then(_PAID)}
    return [rate.finding("self-termination", "critical", message, remedy, measures)]


def crash_flag(rows: pl.DataFrame) -> pl.Expr | None:
    """Which episodes ended in a crash. None where collisions are bumps that end nothing."""
    if _is_a_crash_flag(rows):
        return COLLIDED & NO_GOAL
    return (COLLIDED & NO_GOAL & CUT_SHORT).fill_null(False) if _collisions_end_episodes(rows) else None


def _collisions_are_falling(history: History) -> bool:
    """Nothing else excuses them: reward can rise while every episode ends in a crash."""
    return history.is_rising(~COLLIDED, 0.1) or history.is_rising(-COLLISIONS, 0.2 * history.level(COLLISIONS))


def _lasts_longer(history: History) -> bool:
    return history.is_rising(pl.col("length"), 0.1 * history.level(pl.col("length")))


def _is_a_crash_flag(rows: pl.DataFrame) -> bool:
    """At most one an episode, in a log that does not say how episodes ended."""
    return not rows["ending"].count() and rows.select((COLLISIONS <= 1).all()).item()


def _collisions_end_episodes(rows: pl.DataFrame) -> bool:
    """One that comes on the very last step may pass for a timeout."""
    fatal = rows.select((CUT_SHORT & (COLLISIONS <= 1)).filter(COLLIDED).mean()).item()
    return not rows.select(COLLIDED.any()).item() or (fatal or 0) > 0.9


def _why_crashing_pays(rows: pl.DataFrame, crashed: pl.Expr) -> str | None:
    crashes = rows.filter(crashed).select("length", paid=_PAID).drop_nulls()
    crashes = crashes.tail(max(FEWEST_EPISODES, len(crashes) // 10))
    timeouts = rows.filter(~CUT_SHORT & NO_GOAL).select(_PAID).drop_nulls().to_series()
    if len(crashes) < _FEWEST_TIMEOUTS:
        return None
    if len(timeouts) >= _FEWEST_TIMEOUTS:
        for_crashing, for_lasting = crashes["paid"].to_numpy().mean(), timeouts.to_numpy().mean()
        reason = (
            f"A crash earns {short_number(for_crashing)}, and lasting until time runs out {short_number(for_lasting)}."
        )
        error = np.hypot(*(paid.to_numpy().std() / len(paid) ** 0.5 for paid in (crashes["paid"], timeouts)))
        return reason if for_crashing - for_lasting > max(3 * error, 0.01 * abs(for_lasting)) else None
    if not crashes.select(pl.corr("length", "paid")).item() < -_STRONG_CORRELATION:
        return None
    cost = crashes.select(-pl.cov("length", "paid") / pl.col("length").var()).item()
    return f"The sooner it crashes the more it earns: each further step costs it {short_number(cost)}."


def _remedies_for_recklessness(now: Hyperparameters) -> list[Remedy]:
    return [*(each + BUDGET for each in less_curiosity(now)), *less_curiosity(now), BUDGET]


RECKLESSNESS = Detector("recklessness", recklessness, ("collisions",), _remedies_for_recklessness)
SELF_TERMINATION = Detector(
    "self-termination", self_termination, ("collisions", "reward", "length"), lambda _: [[NO_SHAPING, *BUDGET]]
)
