"""Not learning: no better than at the start, or than a random policy."""

import numpy as np
import polars as pl

from handrail.core.finding import Finding
from handrail.core.text import short_number
from handrail.diagnostics.detectors.behaviour_rate import is_fixed_policy, why_too_soon
from handrail.diagnostics.detectors.detector import Detector
from handrail.diagnostics.evidence import Evidence, Missing
from handrail.diagnostics.history import FEWEST_EPISODES
from handrail.diagnostics.progress import climb
from handrail.metrics.intervals import Interval, difference

KIND = "not-learning"
FEWEST_STEPS = 3000
# Nobody fine-tunes for this long without a gain, so a log that does not say how it began is then judged too.
_LONG_RUN, _LATE_START = 500_000, 0.1
_COUNT_BATCHES, _LONG_RUN_OF_BATCHES = ("rsl_rl", "skrl"), 300  # Their logs count iterations, or steps of all copies.
_STEADY, _LOST_RATE = 0.08, 0.25
_STALLED_SHARE, _STALLED_RATE = 0.25, 0.15


def not_learning(evidence: Evidence) -> list[Finding]:
    history, progress = evidence.history, evidence.progress
    if len(history.rows) < FEWEST_EPISODES or not (progress.reward or progress.goals):
        evidence.reward_curve(at_least=FEWEST_EPISODES)
        raise Missing("too few episodes have ended after the first wave. Train for longer")
    if progress.is_solved or progress.was_good or (progress.has_learned and not _has_stalled(evidence)):
        return []
    if (
        progress.goals
        and progress.goals.start - progress.goals.final > _LOST_RATE
        and not evidence.trainer.began_untrained
    ):
        return []  # It had something to lose, and that is a regression.
    if (lead := _lead_over_random(evidence)) and lead.low > 0 and not progress.is_poor:
        return []
    if is_fixed_policy(history) and not evidence.trainer.settings:
        raise Missing("its actions are those of a fixed policy, and not of one in training")
    if reason := why_too_soon(evidence.run):
        raise Missing(f"it has not improved yet, but {reason}")
    if history.has("length") and evidence.run.source not in _COUNT_BATCHES and evidence.run.last_step < FEWEST_STEPS:
        raise Missing(f"it has not improved yet, but it takes {FEWEST_STEPS:,} steps to tell. Train for longer")
    if not (progress.is_poor or lead or _began_badly(evidence)):
        raise Missing(
            "it is no better than at its start, and nothing says whether that was already good. "
            "Record its successes, or pass --env to compare it with a random policy"
        )
    return [_finding(evidence)]


def _has_stalled(evidence: Evidence) -> bool:
    """It made a small part of the way to a known target, and has stopped."""
    progress, history = evidence.progress, evidence.history
    if progress.goals:
        is_short = progress.is_poor and progress.goals.final - progress.goals.start < _STALLED_RATE
    else:
        is_short = progress.share_of_threshold < _STALLED_SHARE and bool(progress.reward and progress.reward.kept > 0.5)
    return is_short and not (
        history.is_rising(pl.col("reward"), 0) or evidence.with_goals.is_rising(pl.col("goals"), 0)
    )


def _lead_over_random(evidence: Evidence) -> Interval | None:
    trials = evidence.trials
    if trials is None or trials.random is None:
        return None
    played = [each for each in (trials.greedy, trials.sampled) if each is not None]
    return difference(max(played, key=np.mean), trials.random, paired=False) if played else None


def _began_badly(evidence: Evidence) -> bool:
    """Whether its start can be taken for an untrained policy's. A high and steady score may be the task's best."""
    reward, steps = evidence.progress.reward, evidence.history.rows["step"]
    if reward is None or evidence.progress.goals or evidence.progress.share_of_threshold > 0:
        return bool(evidence.trainer.began_untrained)
    if reward.final > 0 and max(reward.noise, reward.start - reward.final) < _STEADY * reward.final:
        return False
    if (began_untrained := evidence.trainer.began_untrained) is not None:
        return began_untrained
    is_long = steps[-1] >= (_LONG_RUN_OF_BATCHES if evidence.run.source in _COUNT_BATCHES else _LONG_RUN)
    return is_long and steps[0] <= _LATE_START * steps[-1]


def _finding(evidence: Evidence) -> Finding:
    history, (reward, goals) = evidence.history, (evidence.progress.reward, evidence.progress.goals)
    parts, facts, picture = [], dict[str, float](), []
    if reward:
        parts.append(f"reward began at {short_number(reward.start)} and ends at {short_number(reward.final)}")
        facts |= {"starting_reward": reward.start, "final_reward": reward.final}
        picture.append(history.curve("Reward", pl.col("reward")))
    if goals:
        parts.append(f"the success rate began at {goals.start:.0%} and ends at {goals.final:.0%}")
        facts["final_goal_rate"] = goals.final
        picture.append(evidence.with_goals.curve("Success rate", pl.col("goals").clip(0, 1)))
    if (threshold := evidence.run.task.reward_threshold) is not None:
        parts.append(f"the task counts as solved at {short_number(threshold)}")
    if evidence.trials and evidence.trials.random is not None:
        facts["random_reward"] = float(evidence.trials.random.mean())
        parts.append(f"a random policy scores {short_number(facts['random_reward'])}")
    how = "It has stalled" if evidence.progress.has_learned else "It is no better than at its start"
    message = f"{how} after {evidence.run.last_step:,} steps: {'; '.join(parts)}."
    return Finding(KIND, "warning", message, facts, _advice(evidence), None, tuple(picture))


def _advice(evidence: Evidence) -> str:
    reward, history = evidence.progress.reward, evidence.history
    if history.has("goals") and not (history.rows["goals"] > 0).any():
        return (
            "It has never reached a goal, so it has nothing to learn from. Reward steps towards one, or start nearer."
        )
    if reward and reward.start == reward.best == reward.final:
        return "Every episode pays the same, so it has nothing to learn from. Reward progress, or explore more."
    check = "Run handrail check on the environment, and try the trainer on a task that is known to be easy."
    length = climb(history, pl.col("length"))
    if reward and reward.final < reward.start - reward.noise and not (length and length.is_real):
        return f"It has become worse, so check the signs of the loss and the advantages. {check}"
    return check


NOT_LEARNING = Detector(KIND, not_learning)
