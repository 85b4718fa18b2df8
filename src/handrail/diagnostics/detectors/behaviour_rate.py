"""What the behaviour detectors share. A behaviour counts when most recent episodes show it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from handrail.core.finding import Finding, Severity
from handrail.diagnostics.evidence import Evidence, Missing
from handrail.diagnostics.history import FEWEST_EPISODES, History, entropy_of
from handrail.io.runs import Run

_LEAST_RATE = 0.6
_REAL_CHANGE = 0.1

GOALS, COLLISIONS, CUT_SHORT = pl.col("goals"), pl.col("collisions"), pl.col("cut_short")
NO_GOAL = GOALS.fill_null(0) < 0.5  # A half, so that it also suits a log of means.
COLLIDED = COLLISIONS.fill_null(0) >= 0.5

_EXPLORING_ABOVE = 0.2
_EPISODES_TO_BEGIN, _STILL_RANDOM = 300, 0.8
_SHARE_OF_PLAN = 0.6
_LEARNED_GOAL_SHARE = 0.8
_EPISODES_WITHOUT_A_PLAN, _EPISODES_OF_A_FIXED_POLICY = 3000, 100
_SAME_WITHIN = 0.1


@dataclass(frozen=True)
class BehaviourRate:
    history: History
    flag: pl.Expr
    share: float
    is_fading: bool

    @property
    def often(self) -> str:
        return f"{self.share:.0%} of the last {len(self.history.recent):,} {self.history.unit}"

    def finding(
        self, kind: str, severity: Severity, message: str, next_step: str, measures: Mapping[str, pl.Expr], **facts: Any
    ) -> Finding:
        """`measures` become both the finding's numbers and its picture."""
        history = self.history
        known = {title: measure for title, measure in measures.items() if not math.isnan(history.level(measure))}
        numbers = {title.lower().replace(" ", "_"): history.level(measure) for title, measure in known.items()}
        picture = [
            history.curve(f"Share of {history.unit} that show it", self.flag),
            *map(history.curve, known, known.values()),
        ]
        if self.is_fading:
            severity, message = "info", f"{message} But it is improving."
            next_step = f"Train for longer. If it stays: {next_step[0].lower()}{next_step[1:]}"
        facts = {"share_of_episodes": self.share, **numbers, **facts}
        return Finding(kind, severity, message, facts, next_step, history.onset(self.flag), tuple(picture))


def behaviour_rate(evidence: Evidence, flag: pl.Expr) -> BehaviourRate | None:
    """It is fading if it grows rarer, or if goals or reward rise."""
    history = evidence.history
    if len(history.rows) < FEWEST_EPISODES:
        raise Missing(f"it takes {FEWEST_EPISODES} {history.unit}, and there are {len(history.rows)}. Train for longer")
    flag = flag.fill_null(False)
    if (share := history.level(flag)) < _LEAST_RATE:
        return None
    if reason := why_in_warm_up(evidence.run, history, flag):
        raise Missing(f"the agent is still in warm-up: {reason}")

    is_fading = history.is_rising(~flag, _REAL_CHANGE) or history.is_rising(~NO_GOAL, _REAL_CHANGE)
    if len(rewards := history.levels(pl.col("reward")).to_numpy()):
        scale = max(rewards.max() - rewards.min(), abs(rewards[-1]) / 2)
        is_fading |= history.is_rising(pl.col("reward"), _REAL_CHANGE * scale)
    return BehaviourRate(history, flag, share, is_fading)


def why_in_warm_up(run: Run, history: History, misbehaves: pl.Expr) -> str | None:
    """An agent that once did the task, without this misbehaviour, is past its warm-up."""
    if (epsilon := history.level(pl.col("epsilon"))) > _EXPLORING_ABOVE:
        return (
            f"epsilon is {epsilon:.2f}, so random actions may be the cause. Judge the greedy policy with handrail play"
        )
    entropy = entropy_of(run).values
    if len(history.rows) < _EPISODES_TO_BEGIN and len(entropy) and entropy[-1] > _STILL_RANDOM * entropy[0] > 0:
        return "its policy is about as random as when it began. Train for longer"
    if (history.levels(pl.col("goals").clip(0, 1) * ~misbehaves) >= _LEARNED_GOAL_SHARE).any():
        return None
    return None if run.progress is None and is_fixed_policy(history) else why_too_soon(run)


def why_too_soon(run: Run) -> str | None:
    """Why an unfinished run has not yet had its chance to learn."""
    if run.status in (None, "finished"):
        return None
    if (share := run.progress) is not None:
        too_soon = f"it is {share:.0%} through its training, and is judged from {_SHARE_OF_PLAN:.0%}"
        return too_soon if share < _SHARE_OF_PLAN else None
    if run.status != "running" or len(run.episodes) >= _EPISODES_WITHOUT_A_PLAN:
        return None
    return f"it may still be learning, and is judged after {_EPISODES_WITHOUT_A_PLAN:,} episodes or when training ends"


def is_fixed_policy(history: History) -> bool:
    """Whether it has preferred the same actions from the start. A learner starts out at random, and changes."""
    if len(history.rows) < _EPISODES_OF_A_FIXED_POLICY or not history.has("action_repeats"):
        return False
    patterns = pl.col("action_repeats", "action_flips").mean().fill_null(0)
    first, last = (rows.select(patterns).row(0) for rows in (history.rows.head(len(history.recent)), history.recent))
    # No policy that picks evenly among its actions repeats more than half of them, or flips more than a quarter.
    is_marked = first[0] > 0.5 + _SAME_WITHIN or first[1] > 0.25 + _SAME_WITHIN
    return is_marked and all(abs(then - now) < _SAME_WITHIN for then, now in zip(first, last, strict=True))
