"""Bad actions: clipped to a bound, in a space far from [-1, 1], or drowned in exploration noise."""

import numpy as np
import polars as pl

from handrail.core.finding import Finding
from handrail.core.text import short_number
from handrail.diagnostics.detectors.detector import Detector, Suspect, first_of
from handrail.diagnostics.evidence import Evidence, Missing
from handrail.diagnostics.history import deviation_of, entropy_of

KIND = "bad-actions"
RESCALE = "Give the space bounds of -1 and 1, and scale actions inside the environment, as RescaleAction does."
FAR_FROM_UNIT = 4
"""A bound beyond this is out of the reach of a new Gaussian policy, whose deviation is 1."""
_NEARLY_ALL, _MOST = 0.9, 0.7
_EXPLODED, _GROWN = 5, 1.5
_LARGE_BONUS, _STILL_RANDOM, _LARGE_EPSILON = 0.1, 0.6, 0.3
_FEWEST_STEPS = 400


def bad_actions(evidence: Evidence) -> list[Finding]:
    noise = [_exploding_deviation(evidence), _endless_exploration(evidence)]
    if evidence.run.step_statistics.is_empty() and any(noise):
        return first_of(*noise)
    windows = evidence.windows("action")
    if windows.is_empty() or windows.filter(name=windows["name"][0])["count"].sum() < _FEWEST_STEPS:
        raise Missing(f"it takes the actions of {_FEWEST_STEPS} steps. Train for longer")
    windows = windows.filter(pl.col("low").is_finite(), pl.col("high").is_finite(), pl.col("low") < pl.col("high"))
    if windows.is_empty():
        return first_of(*noise)
    is_recent = pl.col("step") >= 0.8 * pl.col("step").max()
    below, above = (pl.col(side).filter(is_recent).sum() / pl.col("count").filter(is_recent).sum() for side in _SIDES)
    actions = windows.group_by("name", maintain_order=True).agg(
        pl.col("low", "high").first(),
        below=below,
        above=above,
        at_first=(pl.max_horizontal(_SIDES) / pl.col("count")).first(),
    )
    return first_of(_out_of_reach(evidence, actions), *noise, _saturated(actions))


_SIDES = "below", "above"


def _out_of_reach(evidence: Evidence, actions: pl.DataFrame) -> Finding | None:
    """A policy that squashes its actions spans any space. A Gaussian one starts around 0, whatever the bounds."""
    squashes = evidence.trainer.settings.get("squashes_actions")
    off_centre = actions.filter((pl.col("low") >= 0.5) | (pl.col("high") <= -0.5), pl.col("at_first") > _MOST)
    if len(off_centre):
        worst = off_centre.sort(pl.max_horizontal(_SIDES)).row(-1, named=True)
        share, bound = max((worst["below"], worst["low"]), (worst["above"], worst["high"]))
        message = (
            f"{worst['name']} is clipped to {bound:g} in {share:.0%} of recent steps. Its space runs from "
            f"{worst['low']:g} to {worst['high']:g}, and a new policy's actions lie around 0."
        )
        facts = {"action": worst["name"], "share_clipped": share, "low": worst["low"], "high": worst["high"]}
        return (Finding if share > _MOST else Suspect)(KIND, "warning", message, facts, RESCALE, 0)
    wide = actions.filter(pl.max_horizontal(pl.col("low", "high").abs()) > FAR_FROM_UNIT).sort("high")
    if wide.is_empty() or squashes is not False:
        return None
    worst = wide.row(-1, named=True)
    message = (
        f"{worst['name']} may run from {worst['low']:g} to {worst['high']:g}, but the policy began with a deviation "
        "of about 1 around 0, and so tries little of that."
    )
    return Suspect(KIND, "warning", message, {key: worst[key] for key in ("low", "high")}, RESCALE, 0)


def _saturated(actions: pl.DataFrame) -> Finding | None:
    """The best policy for many tasks does this too."""
    share = float((actions["below"] + actions["above"]).to_numpy().mean())
    if not share > _NEARLY_ALL:
        return None
    message = f"{share:.0%} of recent actions lie at a bound of their space, where small changes have no effect."
    advice = "Check that the bounds fit the task, and that the policy's outputs are scaled to them."
    return Suspect(KIND, "warning", message, {"share_clipped": share}, advice)


def _exploding_deviation(evidence: Evidence) -> Finding | None:
    curve, bonus = deviation_of(evidence.run), evidence.trainer.number("ent_coef")
    if len(curve.values) < 2 or curve.values[-1] < _GROWN * max(first := curve.values[0], 1):
        return None
    last = float(curve.values[-1])
    message = f"The policy's standard deviation grew from {short_number(first)} to {short_number(last)}."
    advice = f"Lower the entropy bonus from {bonus:g}: try {min(bonus / 10, 0.01):g}, or 0."
    if not bonus > 0:
        advice = (
            "Lower the learning rate." if bonus == 0 else "Lower the entropy bonus if it has one, or the learning rate."
        )
    began = int(curve.steps[np.argmax(curve.values >= _GROWN * max(first, 1))])
    kind = Finding if last > _EXPLODED * max(first, 1) and bonus != 0 else Suspect
    return kind(KIND, "warning", message, {"deviation": last}, advice, began, (curve,))


def _endless_exploration(evidence: Evidence) -> Finding | None:
    trainer, entropy = evidence.trainer, entropy_of(evidence.run)
    if (floor := trainer.number("exploration_final_eps")) >= _LARGE_EPSILON:
        message = f"Epsilon never falls below {floor:g}, so that share of actions stays random."
        return Suspect(KIND, "warning", message, {"epsilon": floor}, "Lower exploration_final_eps: try 0.05.")
    bonus = trainer.number("ent_coef")
    if bonus >= _LARGE_BONUS and len(entropy.values) and entropy.values[-1] > _STILL_RANDOM * entropy.values[0]:
        message = (
            f"An entropy bonus of {bonus:g} keeps the policy random: its entropy is "
            f"{short_number(entropy.values[-1])}, and began at {short_number(entropy.values[0])}."
        )
        advice = "Lower the entropy bonus: try 0.01."
        return Suspect(KIND, "warning", message, {"entropy_bonus": bonus}, advice, None, (entropy,))
    return None


BAD_ACTIONS = Detector(KIND, bad_actions)
