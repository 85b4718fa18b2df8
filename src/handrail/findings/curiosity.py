"""Curiosity dominance: the curiosity reward swamps the task's while goals stall."""

import polars as pl

from handrail.findings.evidence import Evidence
from handrail.findings.finding import Finding
from handrail.findings.habits import GOALS, NO_GOAL, find_habit

_SWAMPS_BY = 4
_USUAL_STRENGTH_BELOW = 0.1  # The most that ML-Agents recommends.
_CURIOSITY, _TASK = pl.col("curiosity_reward"), pl.col("reward")


def curiosity_dominance(evidence: Evidence) -> list[Finding]:
    if not (habit := find_habit(evidence, NO_GOAL & (_SWAMPS_BY * _TASK.abs() < _CURIOSITY))):
        return []
    curiosity, task = (habit.course.level(pl.when(habit.flag).then(each.abs())) for each in (_CURIOSITY, _TASK))
    share = curiosity / (curiosity + task)
    stalled = "no goal was reached" if habit.course.has("goals") else "the task's reward is small beside it"
    message = f"Curiosity is {share:.0%} of the reward in {habit.often}, and {stalled}."

    strength = (
        evidence.run.config.get("agent", {}).get("curiosity", {}).get("strength")
        if evidence.run.source == "handrail"
        else None
    )
    remedy = (
        f"Try a curiosity strength under {min(_USUAL_STRENGTH_BELOW, strength / 10):g}."
        if strength
        else "Try a tenth of the curiosity strength."
    )
    measures = {"Curiosity reward": _CURIOSITY, "Task reward": _TASK, "Goals an episode": GOALS}
    return [habit.finding("curiosity-dominance", "warning", message, remedy, measures, curiosity_share=share)]
