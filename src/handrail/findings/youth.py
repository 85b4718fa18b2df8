"""Exploration is not misbehaviour: when an agent has had its chance to learn, and may be judged."""

import polars as pl

from handrail.findings.course import Course
from handrail.findings.statistics import entropy_of
from handrail.runs import Run

_EXPLORING_ABOVE = 0.2
_EPISODES_TO_BEGIN, _STILL_RANDOM = 300, 0.8
_SHARE_OF_PLAN = 0.6
_LEARNED_GOAL_SHARE = 0.8
_EPISODES_WITHOUT_A_PLAN, _EPISODES_OF_A_FIXED_POLICY = 3000, 100
_SAME_WITHIN = 0.1


def why_too_young(run: Run, course: Course, misbehaves: pl.Expr) -> str | None:
    """An agent that once did the task, without this misbehaviour, is not young any more."""
    if (epsilon := course.level(pl.col("epsilon"))) > _EXPLORING_ABOVE:
        return (
            f"epsilon is {epsilon:.2f}, so random actions may be the cause. Judge the greedy policy with handrail play"
        )
    entropy = entropy_of(run).values
    if len(course.rows) < _EPISODES_TO_BEGIN and len(entropy) and entropy[-1] > _STILL_RANDOM * entropy[0] > 0:
        return "its policy is about as random as when it began. Train for longer"
    if (
        run.status in (None, "finished")
        or (course.levels(pl.col("goals").clip(0, 1) * ~misbehaves) >= _LEARNED_GOAL_SHARE).any()
    ):
        return None
    if (share := run.progress) is not None:
        too_soon = f"it is {share:.0%} through its training, and is judged from {_SHARE_OF_PLAN:.0%}"
        return too_soon if share < _SHARE_OF_PLAN else None
    if run.status != "running" or len(run.episodes) >= _EPISODES_WITHOUT_A_PLAN or _is_fixed_policy(course):
        return None
    return f"it may still be learning, and is judged after {_EPISODES_WITHOUT_A_PLAN:,} episodes or when training ends"


def _is_fixed_policy(course: Course) -> bool:
    """A learner starts out at random, and changes. This agent has had the same marked habits from the start."""
    if len(course.rows) < _EPISODES_OF_A_FIXED_POLICY or not course.has("action_repeats"):
        return False
    habits = pl.col("action_repeats", "action_flips").mean().fill_null(0)
    first, last = (rows.select(habits).row(0) for rows in (course.rows.head(len(course.recent)), course.recent))
    # No policy that picks evenly among its actions repeats more than half of them, or flips more than a quarter.
    is_marked = first[0] > 0.5 + _SAME_WITHIN or first[1] > 0.25 + _SAME_WITHIN
    return is_marked and all(abs(then - now) < _SAME_WITHIN for then, now in zip(first, last, strict=True))
