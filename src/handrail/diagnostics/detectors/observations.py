"""Bad observations: not finite, constant, far out of scale, outside their space, or in one reused array."""

import polars as pl

from handrail.core.finding import Finding
from handrail.core.text import short_number
from handrail.diagnostics.blow_ups import first_blow_up
from handrail.diagnostics.detectors.behaviour_rate import is_fixed_policy
from handrail.diagnostics.detectors.detector import Detector, Suspect, first_of
from handrail.diagnostics.evidence import Evidence, Missing
from handrail.diagnostics.history import FEWEST_EPISODES
from handrail.io.runs.tags import NORMALISATION_LOST, REUSED_OBSERVATIONS

KIND = "bad-observations"
FAR_OUT_OF_SCALE, OUT_OF_SCALE = 500, 30
"""Root-mean-square sizes. A network's first layer expects about 1."""
_FEWEST_STEPS = 400
OUTSIDE_SHARE, OUTSIDE_BY = 0.01, 0.1


def bad_observations(evidence: Evidence) -> list[Finding]:
    windows = evidence.windows("observation")
    if (blow_up := first_blow_up(evidence.run)) and blow_up.source == "observation":
        advice = "Find what gives that value, such as a division by zero or an unstable simulation, and bound it."
        facts = {"feature": blow_up.name}
        return [Finding(KIND, "critical", f"{blow_up}.", facts, advice, blow_up.step)]
    if windows.is_empty():
        raise Missing("the observations are not numbers")
    features = windows.group_by("name", maintain_order=True).agg(
        pl.col("kind", "low", "high", "step").first(),
        pl.col("count", "below", "above").sum(),
        pl.col("min").min(),
        pl.col("max").max(),
        size=(pl.col("mean") ** 2 + pl.col("std") ** 2).sqrt().median(),
    )
    if features["count"][0] < _FEWEST_STEPS:
        raise Missing(f"it takes {_FEWEST_STEPS} steps. Train for longer")
    return first_of(
        _constant(evidence, features),
        _lost_normalisation(evidence),
        _out_of_scale(evidence, features.filter(kind="continuous")),
        _reused(evidence),
        _outside(evidence, features),
    )


def _constant(evidence: Evidence, features: pl.DataFrame) -> Finding | None:
    """A bandit has nothing to observe, and an agent that keeps still may see no change."""
    history, actions = evidence.history, evidence.windows("action")
    episodes = history.rows.filter(pl.col("length") > 1)
    if not (actions["std"] > 0).any() or is_fixed_policy(history) or len(episodes) < len(history.rows) / 2:
        return None
    advice = "Return the new state from step: it may be returning a stale copy, or the one from reset."
    if features.select((pl.col("min") == pl.col("max")).all()).item():
        message = f"The observation never changed in {features['count'][0]:,} steps, so the agent is blind."
        return Finding(KIND, "critical", message, {"features": len(features)}, advice, 0)
    if len(episodes) >= FEWEST_EPISODES and "path_length" in evidence.run.episodes:
        moves = evidence.run.episodes.filter(pl.col("length") > 1)["path_length"].drop_nulls()
        if len(moves) and (moves == 0).all() and not (features["kind"] == "pixel").any():
            message = f"The observation changed only at a reset, and never within any of {len(moves):,} episodes."
            return Finding(KIND, "warning", message, {"episodes": len(moves)}, advice, 0)
    return None


def _lost_normalisation(evidence: Evidence) -> Finding | None:
    if (lost := evidence.run.statistic(NORMALISATION_LOST)).is_empty():
        return None
    message = f"At step {lost['step'][0]:,} a trained model went on without the normalisation that it had learned with."
    advice = "Save the VecNormalize statistics with the model, and restore them with VecNormalize.load."
    return Finding(KIND, "warning", message, {}, advice, lost["step"][0])


def _out_of_scale(evidence: Evidence, features: pl.DataFrame) -> Finding | None:
    large = features.filter(pl.col("size").is_finite(), pl.col("size") > OUT_OF_SCALE).sort("size", descending=True)
    if large.is_empty():
        return None
    worst = large.row(0, named=True)
    others = f", as are {len(large) - 1} more features" if len(large) > 1 else ""
    message = (
        f"{worst['name']} is far out of scale{others}: from step {worst['step']:,} on its size is about "
        f"{short_number(worst['size'])}, where a network expects about 1."
    )
    is_seen_raw = "normalize_observations" in evidence.trainer.settings
    advice = "Scale it in the environment, or normalise observations" + (
        " with VecNormalize." if is_seen_raw else ". If your trainer already does, mute this."
    )
    # Where it is not known to be given raw, a run that learns has probably normalised it.
    is_sure = worst["size"] > FAR_OUT_OF_SCALE and (is_seen_raw or not evidence.progress.has_learned)
    facts = {"feature": worst["name"], "size": worst["size"], "min": worst["min"], "max": worst["max"]}
    return (Finding if is_sure else Suspect)(KIND, "warning", message, facts, advice, worst["step"])


def _reused(evidence: Evidence) -> Finding | None:
    if (reused := evidence.run.statistic(REUSED_OBSERVATIONS)).is_empty():
        return None
    message = "The environment overwrites and returns one array, so a stored observation changes with every step."
    advice = "Return a copy from reset and step."
    return (Suspect if evidence.progress.has_learned else Finding)(
        KIND, "warning", message, {}, advice, reused["step"][0]
    )


def _outside(evidence: Evidence, features: pl.DataFrame) -> Finding | None:
    low, high = pl.col("low"), pl.col("high")
    width = pl.when((high - low).is_finite()).then(high - low).otherwise(0)
    outside = features.with_columns(share=(pl.col("below") + pl.col("above")) / pl.col("count")).filter(
        pl.col("share") > OUTSIDE_SHARE,
        pl.max_horizontal(low - pl.col("min"), pl.col("max") - high) > OUTSIDE_BY * width,
    )
    if outside.is_empty() or evidence.trainer.settings.get("normalize_observations"):
        return None
    worst = outside.sort("share").row(-1, named=True)
    message = (
        f"{worst['name']} lay outside its space in {worst['share']:.0%} of steps: it ran from {worst['min']:.3g} to "
        f"{worst['max']:.3g}, where the space says {worst['low']:.3g} to {worst['high']:.3g}."
    )
    advice = "Correct the feature or its bounds. Whatever scales or clips by the bounds is now wrong."
    facts = {"feature": worst["name"], "share_outside": worst["share"]}
    return (Suspect if evidence.progress.has_learned else Finding)(KIND, "warning", message, facts, advice)


BAD_OBSERVATIONS = Detector(KIND, bad_observations)
