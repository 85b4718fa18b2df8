"""An evaluation gap: the policy scores far worse in evaluation than in training, or greedy than sampled."""

import numpy as np
import polars as pl

from handrail.core.finding import Curve, Finding
from handrail.core.text import short_number
from handrail.diagnostics.detectors.behaviour_rate import why_too_soon
from handrail.diagnostics.detectors.detector import Detector, first_of
from handrail.diagnostics.evidence import Evidence, Missing
from handrail.diagnostics.history import FEWEST_EPISODES, evaluations_of
from handrail.metrics.intervals import difference

KIND = "evaluation-gap"
_LATEST = 3
_SHARE_OF_CLIMB, _SHARE_OF_LEVEL = 0.4, 0.2
_STANDARD_ERRORS, _USUAL_EPISODES = 3.0, 5
_SAMPLE = "Sample actions in use too (deterministic=False), or lower the entropy until the likeliest action is enough."


def evaluation_gap(evidence: Evidence) -> list[Finding]:
    evaluations, trials = evaluations_of(evidence.run), evidence.trials
    has_both = len(evaluations) > 0 and evidence.progress.reward is not None
    has_rival = trials and (trials.sampled is not None or evidence.progress.reward)
    if not (has_both or (trials and trials.greedy is not None and has_rival)):
        raise Missing("it takes both training and evaluation rewards. Log evaluations, or pass --env to run some")
    found = first_of(
        _greedy_fails(evidence), _in_the_logs(evidence, evaluations) if has_both else None, _on_loading(evidence)
    )
    # For a while, the likeliest action of a learner is often worse than a sample.
    if found and (reason := why_too_soon(evidence.run)):
        raise Missing(f"evaluation lags behind training, but {reason}")
    return found


def _matters(evidence: Evidence, level: float, gap: float) -> bool:
    reward = evidence.progress.reward
    if reward and reward.is_real:
        return gap > _SHARE_OF_CLIMB * (reward.best - reward.start) and gap > _SHARE_OF_LEVEL * abs(level)
    return gap > max(2 * _SHARE_OF_LEVEL * abs(level), reward.noise if reward else 0)


def _in_the_logs(evidence: Evidence, evaluations: pl.DataFrame) -> Finding | None:
    """Each of the latest evaluations must fall short of the training just before and after it."""
    rows, last = evidence.history.rows.drop_nulls("reward"), evidence.run.last_step
    latest = evaluations.filter(pl.col("step") >= last / 2).tail(_LATEST)
    steps, rewards, pairs = rows["step"].to_numpy(), rows["reward"].to_numpy(), []
    for step, score, episodes, deviation in latest.iter_rows():
        at = int(np.searchsorted(steps, step, side="right"))
        reach = FEWEST_EPISODES if evidence.history.unit == "episodes" else 3
        sides = [
            side for side in (rewards[max(0, at - reach) : at], rewards[at : at + reach]) if len(side) >= reach / 2
        ]
        if not sides:
            return None
        near = min(sides, key=np.mean)
        spread = max(near.std(), deviation or 0)
        error = spread * np.sqrt(1 / len(near) + 1 / ((episodes or _USUAL_EPISODES) * len(latest)))
        if near.mean() - score <= _STANDARD_ERRORS * error or not _matters(evidence, near.mean(), near.mean() - score):
            return None
        pairs.append((near.mean(), score))
    if not pairs or len(pairs) < (_LATEST if evidence.run.status == "running" else 1 if latest["episodes"][0] else 2):
        return None
    training, evaluation = np.mean(pairs, axis=0).tolist()
    picture = (
        evidence.history.curve("Training reward", pl.col("reward")),
        Curve("Evaluation reward", evaluations["step"].to_numpy(), evaluations["value"].to_numpy()),
    )
    message = f"Evaluation scores {short_number(evaluation)}, where training scores {short_number(training)}."
    facts = {"training_reward": training, "evaluation_reward": evaluation}
    return Finding(KIND, "warning", message, facts, _advice(evidence), latest["step"][0], picture)


def _greedy_fails(evidence: Evidence) -> Finding | None:
    trials = evidence.trials
    if trials is None or trials.greedy is None or trials.sampled is None:
        return None
    sampled, greedy = float(trials.sampled.mean()), float(trials.greedy.mean())
    lead = difference(trials.sampled, trials.greedy, paired=False)
    if not (lead.low > 0 and _matters(evidence, sampled, lead.estimate)):
        return None
    message = f"The last checkpoint scores {short_number(sampled)} by sampling, and {short_number(greedy)} greedily."
    return Finding(KIND, "warning", message, {"sampled_reward": sampled, "greedy_reward": greedy}, _SAMPLE)


def _on_loading(evidence: Evidence) -> Finding | None:
    trials, reward, run = evidence.trials, evidence.progress.reward, evidence.run
    if trials is None or trials.greedy is None or reward is None or run.checkpoints[-1].step < 0.9 * run.last_step:
        return None
    played = max((each for each in (trials.greedy, trials.sampled) if each is not None), key=np.mean)
    gap, error = reward.final - played.mean(), max(played.std(), reward.noise) / len(played) ** 0.5
    if gap <= _STANDARD_ERRORS * error or not _matters(evidence, reward.final, gap):
        return None
    message = (
        f"The last checkpoint scores {short_number(played.mean())} in the environment that you gave, "
        f"where training scores {short_number(reward.final)}."
    )
    facts = {"training_reward": reward.final, "evaluation_reward": float(played.mean())}
    return Finding(KIND, "warning", message, facts, _advice(evidence, may_be_greedy=False))


def _advice(evidence: Evidence, may_be_greedy: bool = True) -> str:
    trainer = evidence.trainer
    advice = "Check that evaluation has training's wrappers, settings and time limit"
    if trainer.settings.get("normalize_observations", not evidence.run.status):
        advice += (
            ", and any normalisation statistics" if not evidence.run.status else ", and its VecNormalize statistics"
        )
    if not may_be_greedy:
        return f"{advice}."
    if trainer.has_epsilon:
        return f"{advice}. If it has, only random actions free the policy from loops: train for longer."
    return f"{advice}. If it has, try sampled actions in place of greedy ones; audit --env compares the two."


EVALUATION_GAP = Detector(KIND, evaluation_gap)
