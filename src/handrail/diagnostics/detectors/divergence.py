"""Divergence: values that are not finite, or beyond what the rewards allow."""

import re

import numpy as np
import polars as pl

from handrail.core.finding import Finding
from handrail.core.text import short_number
from handrail.diagnostics.blow_ups import BlowUp, first_blow_up
from handrail.diagnostics.detectors.detector import (
    Detector,
    go_back,
)
from handrail.diagnostics.evidence import Evidence, Missing
from handrail.io.runs import Run
from handrail.io.runs.tags import WEIGHT_CHANGE

# Healthy Q-learning overestimates, and a limit inferred from episode totals is rough.
TOLERATED_EXCESS = 3.0

WEAK_PROBES = (
    "only synthetic or assumed states were available, and they are weak evidence. "
    "Pass real ones with --probes, or an environment to play in with --env"
)
_DIED_OF_NAN = re.compile(
    r"\bnan\b|invalid values|normal expects|not finite|non-finite|to satisfy the constraint", re.I
)
_LONG_AFTER = 1.25
_FEWEST_BROKEN_MEANS = 3


def divergence(evidence: Evidence) -> list[Finding]:
    run, probed, remedy = evidence.run, evidence.values, _remedy(evidence)
    broken = _broken_loss(run.scalars, remedy) or _broken_reward(run) or _died_of_nan(run, remedy)
    moved = run.scalars.filter(tag=WEIGHT_CHANGE)
    if not (is_finite := moved["value"].is_finite()).all():
        broken = _not_finite("weights", moved["step"].to_numpy(), ~is_finite.to_numpy(), remedy)
    if probed is not None and probed.finite_weights is not None and not probed.finite_weights.all():
        broken = _not_finite("weights", probed.steps, ~probed.finite_weights, remedy)
    if blow_up := first_blow_up(run, broken.step if broken else None):
        return [_traced(evidence, blow_up, broken)]
    if broken:
        return [broken]
    values = evidence.q_values()
    if values.are_weak:
        raise Missing(WEAK_PROBES)

    scores = [values.scores] if values.visited_scores is None else [values.scores, values.visited_scores]
    largest = np.abs(np.concatenate(scores, axis=1)).max(axis=(1, 2))
    if not np.isfinite(largest).all():
        return [_not_finite("Q-values", values.steps, ~np.isfinite(largest), remedy)]
    limit = _value_limit(evidence)
    beyond = largest > TOLERATED_EXCESS * limit
    if not beyond.any():
        return []

    began, peak = int(values.steps[beyond.argmax()]), float(largest.max())
    facts = {"largest_value": peak, "final_largest_value": float(largest[-1]), "reward_limit": limit}
    message = (
        f"Q-values reached {short_number(peak)} in size, where the rewards allow about {short_number(limit)}. "
        f"This began by step {began:,}"
    )
    if beyond[-1]:
        return [Finding("divergence", "critical", f"{message} and has not stopped.", facts, remedy, began)]
    facts["recovered_after_step"] = int(values.steps[beyond][-1])
    advice = f"Do not use, or read criticality from, checkpoints up to step {values.steps[beyond][-1]:,}."
    return [Finding("divergence", "info", f"{message}, and they have since recovered.", facts, advice, began)]


def _remedy(evidence: Evidence) -> str:
    trainer, more = evidence.trainer, ""
    if trainer.has_epsilon and trainer.settings.get("double") is False:
        more = ", or try double DQN"
    elif trainer.has_epsilon:
        more = ", or update the target network less often"
    return f"To stop it recurring, lower the learning rate{more}."


def _traced(evidence: Evidence, blow_up: BlowUp, broken: Finding | None) -> Finding:
    """A blow-up, from what went first."""
    run, (source, name, step, _) = evidence.run, blow_up
    sound = [each for each in run.checkpoints if each.step < step]
    facts = {**(broken.evidence if broken else {}), "source": source, "name": name}
    message = f"{blow_up}, before anything else went wrong.{f' {broken.message}' if broken else ''}"
    if sound:
        facts["last_sound_step"] = sound[-1].step
        message += f" The last sound checkpoint is {sound[-1].path.name}."
    advice = _remedy(evidence) if source == "action" else f"Find what gives {name} that value, and bound it."
    if not broken and run.last_step > _LONG_AFTER * step and evidence.progress.is_solved:
        facts["recovered_after_step"] = step
        return Finding("divergence", "info", f"{blow_up}, and training has since recovered.", facts, advice, step)
    return Finding("divergence", "critical", message, facts, advice, min(step, broken.step or step) if broken else step)


def _died_of_nan(run: Run, remedy: str) -> Finding | None:
    if not (run.error and _DIED_OF_NAN.search(run.error)):
        return None
    step = max(run.last_step, run.step_statistics["step"].to_numpy().max(initial=0))
    return Finding("divergence", "critical", "Training died of a value that is not finite.", {}, remedy, int(step))


def _broken_loss(scalars: pl.DataFrame, remedy: str) -> Finding | None:
    """A loss that was once a number and ended as none. Some trainers log NaN until their first update."""
    is_finite, step = pl.col("value").is_finite(), pl.col("step")
    losses = scalars.filter(pl.col("tag").str.contains("(?i)loss")).group_by("tag", maintain_order=True)
    ends = losses.agg(began=step.filter(step > step.filter(is_finite).max()).min()).drop_nulls()
    if ends.is_empty():
        return None
    tag, began = ends.row(0)
    message = f"The loss {tag} is NaN or infinite from step {began:,} on."
    return Finding("divergence", "critical", message, {"tag": tag}, remedy, began)


def _broken_reward(run: Run) -> Finding | None:
    """A reward that is NaN or infinite in most episodes, or most logged means, from some step to the end."""
    logs = {"episodes": run.episodes, "evaluation episodes": run.evaluations}
    if "reward" in run.logged:
        logs["logged means"] = run.scalars.filter(tag=run.logged["reward"].tag).rename({"value": "reward"})
    for unit, rows in logs.items():
        is_broken = (~rows["reward"].is_finite()).fill_null(False).to_numpy()
        leads = np.cumsum(np.where(is_broken, 1, -1)[::-1])
        if leads.max(initial=0) <= 0:
            continue
        onset = len(rows) - 1 - int(leads.argmax())
        if unit == "logged means" and not _outlasts_earlier_gaps(is_broken):
            continue
        began, count = rows["step"][onset], int(is_broken[onset:].sum())
        message = f"Reward is NaN or infinite in {count:,} of the {len(rows) - onset:,} {unit} from step {began:,} on."
        remedy = "Check the environment's state and reward, and the agent's actions, for NaN."
        return Finding("divergence", "critical", message, {"broken_episodes": int(is_broken.sum())}, remedy, began)
    return None


def _outlasts_earlier_gaps(is_broken: np.ndarray) -> bool:
    """Some trainers log a mean of NaN whenever no episode has ended, so only a far longer run of them counts."""
    gaps = np.diff(np.flatnonzero(~is_broken), append=len(is_broken)) - 1
    return len(gaps) > 2 and gaps[-2:].max() >= max(_FEWEST_BROKEN_MEANS, 3 * gaps[:-2].max())


def _not_finite(what: str, steps: np.ndarray, broken: np.ndarray, remedy: str) -> Finding:
    began = int(steps[broken.argmax()])
    message = f"The network's {what} are NaN or infinite at step {began:,}."
    return Finding("divergence", "critical", message, {"broken_checkpoints": int(broken.sum())}, remedy, began)


def _value_limit(evidence: Evidence) -> float:
    """The largest size of value that rewards can justify: the world's own figure, or one from the episodes."""
    if evidence.run.task.value_range is not None:
        return max(abs(bound) for bound in evidence.run.task.value_range)
    evidence.reward_curve()
    episodes = evidence.run.episodes.filter(pl.col("reward").is_finite())
    if episodes.is_empty():
        raise Missing("the log holds only mean rewards, which do not show how large one episode's may be")
    totals = episodes["shaped_reward"].fill_null(episodes["reward"]).abs().to_numpy()  # What the learner was paid.
    limit = float(totals.max())
    if (discount := evidence.run.task.discount) is not None and discount < 1:
        # Values look past a time limit, so the best reward a step may go on for ever.
        steps = episodes.select(pl.col("length").fill_null(1).clip(1)).to_series().to_numpy()
        limit = max(limit, float((totals / steps).max()) / (1 - discount))
    if limit == 0:
        raise Missing("every episode's reward is 0, so nothing shows how large values may be")
    return limit


DIVERGENCE = Detector("divergence", divergence, remedies=go_back)
