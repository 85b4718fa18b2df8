"""Agents that reach no goal: the three kinds that let time run out, and those that curiosity pays better."""

from dataclasses import replace

import polars as pl

from handrail.core.commands import Command
from handrail.core.finding import Finding
from handrail.diagnostics.detectors.behaviour_rate import (
    COLLISIONS,
    CUT_SHORT,
    GOALS,
    NO_GOAL,
    BehaviourRate,
    behaviour_rate,
)
from handrail.diagnostics.detectors.detector import (
    MOST_CURIOSITY,
    NO_SHAPING,
    Detector,
    less_curiosity,
    more_exploration,
)
from handrail.diagnostics.evidence import Evidence

_SMALL_AREA = 0.3
_FLIPS_BEYOND_CHANCE = 0.4  # Actions drawn independently flip at most a quarter of the time.
_SPINNING_TURNS_A_STEP = 0.03

_COVERAGE, _FLIPS = pl.col("coverage"), pl.col("action_flips")
_IDLE = NO_GOAL & ~CUT_SHORT
_STAYS = _COVERAGE < _SMALL_AREA
_SPINS = _STAYS & (pl.col("turning").fill_null(0) > _SPINNING_TURNS_A_STEP * pl.col("length"))
# A bang-bang controller also flips its actions, but gets about.
_DITHERS = ((_FLIPS > _FLIPS_BEYOND_CHANCE) & (_COVERAGE < 2 * _SMALL_AREA)) | _SPINS
_WAYS = {
    "dithering": _DITHERS,
    "waiting": _STAYS & ~_DITHERS & (COLLISIONS.fill_null(0) <= 1),
    "roaming": ~_STAYS & ~_DITHERS,
}
_NEEDS = "goals", "movement"
_NOTABLE_SHARE = 0.2
_MEASURES = {"Goals an episode": GOALS, "Coverage": _COVERAGE}

_SWAMPS_BY = 4
_CURIOSITY, _TASK = pl.col("curiosity_reward"), pl.col("reward")


def timidity(evidence: Evidence) -> list[Finding]:
    """Few collisions and few goals: stays put, or in one small area, until time runs out."""
    if not (rate := _idles_by(evidence, "waiting")):
        return []
    message = f"In {rate.often} it kept to one small area until time ran out, and reached no goal. {_coverage(rate)}"
    penalty = "Lower the collision penalty or raise" if _has_collided(evidence) else "Raise"
    remedy = f"{penalty} the goal's reward, so that trying pays better than waiting.{_never_arrived(evidence)}"
    return [rate.finding("timidity", "warning", message, remedy, _MEASURES | {"Collisions an episode": COLLISIONS})]


def hesitation(evidence: Evidence) -> list[Finding]:
    """Dithers: reverses its actions or turns on the spot, and gets nowhere."""
    if not (rate := _idles_by(evidence, "dithering")):
        return []
    level = rate.history.level
    how = (
        f"reversed {level(pl.when(rate.flag).then(_FLIPS)):.0%} of its actions"
        if level(_FLIPS > _FLIPS_BEYOND_CHANCE) >= level(_SPINS)
        else f"turned on the spot, through {level(pl.when(rate.flag).then('turning')):.1f} full turns"
    )
    message = f"In {rate.often} it {how}, until time ran out without a goal."
    levers = ["lower the curiosity reward, which dithering can earn"] * evidence.trainer.has_curiosity
    levers += ["lower the collision penalty, if it makes moving on too costly"] * _has_collided(evidence)
    remedy = "; or ".join([*levers, "reward progress towards the goal."]).capitalize()
    measures = _MEASURES | {"Action flips": _FLIPS, "Turns an episode": pl.col("turning")}
    return [rate.finding("hesitation", "warning", message, remedy, measures)]


def aloofness(evidence: Evidence) -> list[Finding]:
    """Moves and explores widely, yet ignores the task."""
    if not (rate := _idles_by(evidence, "roaming")):
        return []
    message = f"In {rate.often} it roamed until time ran out, and reached no goal. {_coverage(rate)}"
    trainer = evidence.trainer
    levers = ["the curiosity reward"] * trainer.has_curiosity + ["the entropy bonus"] * (trainer.number("ent_coef") > 0)
    remedy = (f"Lower {' or '.join(levers)}." if levers else "Raise the goal's reward.") + _never_arrived(evidence)
    return [rate.finding("aloofness", "warning", message, remedy, _MEASURES)]


def _has_collided(evidence: Evidence) -> bool:
    return bool((evidence.history.rows["collisions"] > 0).any())


def _never_arrived(evidence: Evidence) -> str:
    has_arrived = (evidence.history.rows["goals"] > 0).any()
    return "" if has_arrived else " It has never reached a goal, so reward steps towards one."


def _idles_by(evidence: Evidence, way: str) -> BehaviourRate | None:
    """An agent that idles in several ways must not pass for each being too rare, so the commonest is named."""
    flags = {name: (_IDLE & flag).fill_null(False) for name, flag in _WAYS.items()}
    rate = behaviour_rate(evidence, _IDLE)
    shares = {name: evidence.history.level(flag) for name, flag in flags.items()}
    if rate is None or max(shares, key=shares.__getitem__) != way or shares[way] < _NOTABLE_SHARE:
        return None
    return replace(rate, flag=flags[way], share=shares[way])


def _coverage(rate: BehaviourRate) -> str:
    return f"Its coverage was {rate.history.level(pl.when(rate.flag).then(_COVERAGE)):.2f}, where 1 is the whole world."


def curiosity_dominance(evidence: Evidence) -> list[Finding]:
    if not (rate := behaviour_rate(evidence, NO_GOAL & (_SWAMPS_BY * _TASK.abs() < _CURIOSITY))):
        return []
    curiosity, task = (rate.history.level(pl.when(rate.flag).then(each.abs())) for each in (_CURIOSITY, _TASK))
    share = curiosity / (curiosity + task)
    stalled = "no goal was reached" if rate.history.has("goals") else "the task's reward is small beside it"
    message = f"Curiosity is {share:.0%} of the reward in {rate.often}, and {stalled}."

    strength = (
        evidence.run.config.get("agent", {}).get("curiosity", {}).get("strength")
        if evidence.run.source == "handrail"
        else None
    )
    remedy = (
        f"Try a curiosity strength under {min(MOST_CURIOSITY, strength / 10):g}."
        if strength
        else "Try a tenth of the curiosity strength."
    )
    measures = {"Curiosity reward": _CURIOSITY, "Task reward": _TASK, "Goals an episode": GOALS}
    return [rate.finding("curiosity-dominance", "warning", message, remedy, measures, curiosity_share=share)]


TIMIDITY = Detector(
    "timidity", timidity, _NEEDS, lambda now: [[NO_SHAPING], *less_curiosity(now), *more_exploration(now)]
)
HESITATION = Detector(
    "hesitation", hesitation, _NEEDS, lambda now: [*less_curiosity(now), [NO_SHAPING], *more_exploration(now)]
)
ALOOFNESS = Detector("aloofness", aloofness, _NEEDS, lambda now: [*less_curiosity(now), *more_exploration(now)])
CURIOSITY_DOMINANCE = Detector(
    "curiosity-dominance",
    curiosity_dominance,
    ("curiosity", "reward"),
    lambda now: [*less_curiosity(now), [Command("curiosity", 0.1, is_factor=True)]],
)
