"""Agents that let time run out without a goal. How they move tells the three kinds apart."""

from dataclasses import replace

import polars as pl

from handrail.findings.evidence import Evidence
from handrail.findings.finding import Finding
from handrail.findings.habits import COLLISIONS, CUT_SHORT, GOALS, NO_GOAL, Habit, find_habit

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
_NOTABLE_SHARE = 0.2
_MEASURES = {"Goals an episode": GOALS, "Coverage": _COVERAGE}


def timidity(evidence: Evidence) -> list[Finding]:
    """Few collisions and few goals: stays put, or in one small area, until time runs out."""
    if not (habit := _idles_by(evidence, "waiting")):
        return []
    message = f"In {habit.often} it kept to one small area until time ran out, and reached no goal. {_ground(habit)}"
    remedy = "Lower the collision penalty or raise the goal's reward, so that trying pays better than waiting."
    return [habit.finding("timidity", "warning", message, remedy, _MEASURES | {"Collisions an episode": COLLISIONS})]


def hesitation(evidence: Evidence) -> list[Finding]:
    """Dithers: reverses its actions or turns on the spot, and gets nowhere."""
    if not (habit := _idles_by(evidence, "dithering")):
        return []
    level = habit.course.level
    how = (
        f"reversed {level(pl.when(habit.flag).then(_FLIPS)):.0%} of its actions"
        if level(_FLIPS > _FLIPS_BEYOND_CHANCE) >= level(_SPINS)
        else f"turned on the spot, through {level(pl.when(habit.flag).then('turning')):.1f} full turns"
    )
    message = f"In {habit.often} it {how}, until time ran out without a goal."
    remedy = "Lower any curiosity reward, which dithering can earn, or any penalty that makes moving on too costly."
    measures = _MEASURES | {"Action flips": _FLIPS, "Turns an episode": pl.col("turning")}
    return [habit.finding("hesitation", "warning", message, remedy, measures)]


def aloofness(evidence: Evidence) -> list[Finding]:
    """Moves and explores widely, yet ignores the task."""
    if not (habit := _idles_by(evidence, "roaming")):
        return []
    message = f"In {habit.often} it roamed until time ran out, and reached no goal. {_ground(habit)}"
    remedy = "Lower any curiosity reward or entropy bonus. If it has never reached a goal, reward steps towards one."
    return [habit.finding("aloofness", "warning", message, remedy, _MEASURES)]


def _idles_by(evidence: Evidence, way: str) -> Habit | None:
    """An agent that idles in several ways must not pass for each being too rare, so the commonest is named."""
    flags = {name: (_IDLE & flag).fill_null(False) for name, flag in _WAYS.items()}
    habit = find_habit(evidence, _IDLE)
    shares = {name: evidence.course.level(flag) for name, flag in flags.items()}
    if habit is None or max(shares, key=shares.__getitem__) != way or shares[way] < _NOTABLE_SHARE:
        return None
    return replace(habit, flag=flags[way], share=shares[way])


def _ground(habit: Habit) -> str:
    return (
        f"Its coverage was {habit.course.level(pl.when(habit.flag).then(_COVERAGE)):.2f}, where 1 is the whole world."
    )
