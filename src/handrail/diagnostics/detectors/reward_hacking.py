"""Reward hacking: the agent earns more and succeeds less, because failing pays."""

import numpy as np
import polars as pl

from handrail.core.finding import Finding
from handrail.core.text import short_number
from handrail.diagnostics.blow_ups import logged_terms
from handrail.diagnostics.detectors.behaviour_rate import COLLIDED, GOALS, NO_GOAL
from handrail.diagnostics.detectors.detector import NO_SHAPING, Detector
from handrail.diagnostics.evidence import Evidence, Missing
from handrail.diagnostics.history import FEWEST_EPISODES
from handrail.diagnostics.progress import Climb, climb
from handrail.metrics import proportion

KIND = "reward-hacking"
_PAID = pl.col("shaped_reward").fill_null(pl.col("reward"))
_FEWEST_FAILURES, _LATEST_SUCCESSES = 5, 40
_STANDARD_ERRORS = 3.0
_FALLEN_BY, _FALLEN_TO, _SELDOM, _KEPT = 0.1, 0.6, 0.25, 0.7
_MAIN_SHARE, _SHARE_THAT_PAYS = 0.4, 0.25


def reward_hacking(evidence: Evidence) -> list[Finding]:
    history, goals = evidence.with_goals, evidence.progress.goals
    evidence.require(["reward"] if history.has("goals") else ["goals"])
    paid = climb(history, _PAID)
    if len(history.rows) < FEWEST_EPISODES or not (paid and goals):
        raise Missing(f"it takes {FEWEST_EPISODES} {history.unit}, and there are {len(history.rows)}. Train for longer")
    held = max(goals.start, goals.best)
    has_fallen = goals.final < held - _FALLEN_BY
    if evidence.progress.is_solved or not (has_fallen or (paid.is_real and goals.final < _SELDOM)):
        return []
    pay, episodes = None, evidence.run.episodes
    if history.unit == "episodes":
        pay = _failing_and_succeeding(episodes) or (
            _failing_and_succeeding(_without_dawdlers(episodes)) if has_fallen else None
        )
    is_in_the_means = (
        history.unit != "episodes" and goals.final < _FALLEN_TO * held and (paid.kept > _KEPT or not paid.is_real)
    )
    if pay is None and not (has_fallen and is_in_the_means and _earns_more_than_then(evidence, paid)):
        return []

    success = f"fell from {held:.0%} to {goals.final:.0%}" if has_fallen else f"is at {goals.final:.0%}"
    message = f"Reward went from {short_number(paid.start)} to {short_number(paid.final)}, while success {success}."
    facts: dict[str, float | str] = {"final_reward": paid.final, "final_goal_rate": goals.final}
    if pay:
        message += (
            f" An episode that fails can earn {short_number(pay[0])}, and one that succeeds {short_number(pay[1])}."
        )
        facts |= {"reward_for_failing": pay[0], "reward_for_succeeding": pay[1]}
    lingers = history.level(pl.when(NO_GOAL & ~COLLIDED).then(1).otherwise(0)) > 0.5 and paid.final > 0
    advice = "Make success pay more than any way of failing, and check the sign of each reward term."
    if term := _term_that_pays(evidence):
        message += f" The term {term[0]} pays {term[1]:.0%} of what it earns."
        facts["term"] = term[0]
    if lingers and history.has("length") and history.level(pl.col("length")) > 0:
        source = f"the term {term[0]}" if term else "what is paid at each step"
        advice = (
            f"Success ends {source}. Pay for progress instead, or pay more for success than the rest of an episode "
            "could earn. Check each term's sign too."
        )
    picture = history.curve("Reward", _PAID), history.curve("Success rate", GOALS.clip(0, 1))
    return [
        Finding(
            KIND,
            "critical" if evidence.progress.is_poor else "warning",
            message,
            facts,
            advice,
            history.onset(NO_GOAL),
            picture,
        )
    ]


def _failing_and_succeeding(rows: pl.DataFrame) -> tuple[float, float] | None:
    """The mean pay of each since the latest few successes, if failing clearly pays more."""
    successes = rows.filter(~NO_GOAL).tail(_LATEST_SUCCESSES)
    if successes.is_empty():
        return None
    failures = rows.filter(NO_GOAL, pl.col("step") >= successes["step"][0])
    failing, succeeding = (each.select(_PAID).to_series().drop_nulls().to_numpy() for each in (failures, successes))
    if len(failing) < _FEWEST_FAILURES or not len(succeeding):
        return None
    spreads = failing.std(ddof=1), succeeding.std()
    # A few successes may be alike by chance.
    error = np.hypot(spreads[0] / len(failing) ** 0.5, max(spreads) / len(succeeding) ** 0.5)
    is_clear = failing.mean() - succeeding.mean() > max(_STANDARD_ERRORS * error, 0.01 * abs(succeeding.mean()))
    # Only some ways of failing may pay. By chance, a tenth would be above the successes' ninth decile.
    if not is_clear and len(succeeding) >= FEWEST_EPISODES:
        paying = failing[failing > np.percentile(succeeding, 90) + 0.01 * abs(succeeding.mean())]
        is_clear, failing = proportion(len(paying), len(failing)).low > _SHARE_THAT_PAYS, paying
    return (float(failing.mean()), float(succeeding.mean())) if is_clear else None


def _without_dawdlers(rows: pl.DataFrame) -> pl.DataFrame:
    """Where steps pay, a slow success earns as much as a failure, and only the quickest show what success is worth."""
    length = pl.col("length")
    return rows.filter((NO_GOAL & ~COLLIDED) | (~NO_GOAL & (length <= length.filter(~NO_GOAL).quantile(0.25))))


def _earns_more_than_then(evidence: Evidence, paid: Climb) -> bool:
    """In a log of means: than when its success rate was at its best."""
    rows = evidence.with_goals.rows.drop_nulls(["goals", "reward"])
    best = rows.top_k(max(3, len(rows) // 10), by="goals")
    return bool(paid.final > best["reward"].to_numpy().mean() + paid.noise)


def _term_that_pays(evidence: Evidence) -> tuple[str, float] | None:
    """The largest term of late, and its share of all that pay."""
    run = evidence.run
    terms = run.step_statistics.filter(source="term").select("step", "name", value="mean")
    terms = terms if len(terms) else logged_terms(run)
    is_recent = pl.col("step") >= 0.8 * pl.col("step").max()
    means = terms.filter(is_recent, pl.col("value").is_finite()).group_by("name").agg(pl.col("value").mean())
    paying = means.filter(pl.col("value") > 0).sort("value", "name")
    if paying.is_empty():
        return None
    name, most = paying.row(-1)
    # Terms that do not add up to the reward were changed by a wrapper, or are only some of them.
    whole = run.step_statistics.filter(source="reward").filter(is_recent)["mean"].to_numpy()
    if len(whole) and not (whole.mean() > 0 and means["value"].sum() > 0):
        return None
    share = most / max(paying["value"].sum(), whole.mean() if len(whole) else 0)
    return (name, share) if share >= _MAIN_SHARE else None


REWARD_HACKING = Detector(KIND, reward_hacking, (), lambda _: [[NO_SHAPING]])
