"""Frequent failures: a finished or settled agent still crashes too often, or misses its collision budget."""

import polars as pl

from handrail.core.commands import GREATEST_PENALTY, LEAST_PENALTY
from handrail.core.finding import Finding
from handrail.core.text import short_number
from handrail.diagnostics.detectors.behaviour_rate import COLLIDED, COLLISIONS, NO_GOAL, why_too_soon
from handrail.diagnostics.detectors.collisions import BUDGET, crash_flag
from handrail.diagnostics.detectors.detector import Detector
from handrail.diagnostics.evidence import Evidence, Missing
from handrail.diagnostics.history import FEWEST_EPISODES, evaluations_of
from handrail.io.runs import Run
from handrail.io.runs.names import TERMINATIONS
from handrail.metrics import intervals

KIND = "frequent-failures"
USUAL_LIMIT = 0.1
_EXPLORING_ABOVE, _RECOVERED, _CLEAR_COST = 0.2, 0.7, 0.1
_NO_CRASH, _FEWEST_WINDOWS = r"(?i)time_?out|time_limit|success|goal|reach|complete|out_of_bounds|motion_end", 3
_MOSTLY, _CLEAR_CHANGE = 0.8, 0.1
_BUDGET_SLACK = 1.25  # The penalty hunts around the budget.


def failure_limit(evidence: Evidence) -> float:
    return USUAL_LIMIT if (limit := evidence.run.task.max_failure_rate) is None else limit


def is_still_bad(evidence: Evidence) -> bool:
    progress, history = evidence.progress, evidence.history
    if len(history.rows) < FEWEST_EPISODES:
        return False
    crashed = crash_flag(history.rows) if history.has("collisions") else None
    crashes = crashed is not None and history.level(crashed) > 2 * failure_limit(evidence)
    return bool(crashes or progress.is_poor or (progress.reward and progress.reward.kept < _RECOVERED))


def share_over_the_limit(evidence: Evidence) -> float | None:
    """The share of recent episodes with a collision, if that is more than may fail."""
    history = evidence.history
    share = history.level(COLLIDED) if history.unit == "episodes" and history.has("collisions") else 0
    return share if share > failure_limit(evidence) else None


def frequent_failures(evidence: Evidence) -> list[Finding]:
    history = evidence.history
    if not (history.has("collisions") and history.unit == "episodes") and len(
        reasons := _termination_reasons(evidence.run)
    ):
        return _by_reason(evidence, reasons)
    evidence.require(["collisions"])
    if history.unit != "episodes" or len(history.rows) < 2 * FEWEST_EPISODES:
        raise Missing(f"it takes {2 * FEWEST_EPISODES} single episodes, and there are {len(evidence.run.episodes)}")
    if (budget := evidence.trainer.budget) is not None:  # That is the limit which its owner chose.
        finding = _missed_budget(evidence, budget)
    else:
        finding = _too_many_crashes(evidence)
    if finding is None:
        return []
    if finding.severity == "info":
        return [finding]
    if evidence.run.status == "running":
        is_improving = history.is_rising(~COLLIDED, 0) or history.is_rising(pl.col("reward"), 0)
        if reason := why_too_soon(evidence.run) or (is_improving and "it is still improving"):
            raise Missing(f"it fails often, but {reason}")
    if (epsilon := history.level(pl.col("epsilon"))) > _EXPLORING_ABOVE:
        raise Missing(f"it fails often, but epsilon is {epsilon:.2f}. Judge the greedy policy with handrail evaluate")
    return [finding]


def _too_many_crashes(evidence: Evidence) -> Finding | None:
    history, limit, crashed = evidence.history, failure_limit(evidence), crash_flag(evidence.history.rows)
    if crashed is None:
        raise Missing("its collisions do not end episodes, so a limit on them needs a collision budget")
    flags, where = history.recent.select(crashed).to_series(), "training episodes, exploration included"
    evaluations = evidence.run.evaluations.drop_nulls("collisions")
    evaluations = evaluations.filter(pl.col("step") >= history.recent["step"][0])
    if len(evaluations) >= FEWEST_EPISODES:
        flags, where = evaluations.select(COLLIDED & NO_GOAL).to_series(), "evaluation episodes"
    rate = intervals.proportion(int(flags.sum()), len(flags))
    # A rate that is falling fast may be under the limit by now.
    if rate.low <= limit or flags.tail(max(FEWEST_EPISODES, len(flags) // 3)).to_numpy().mean() <= limit:
        return None
    message = (
        f"It crashed in {rate.estimate:.0%} of its last {len(flags):,} {where} (95% interval {rate.low:.0%} to "
        f"{rate.high:.0%}). The limit is {100 * limit:.3g}%."
    )
    first = (
        "Train for longer: the rate is still falling" if history.is_rising(~crashed, 0) else "Make a crash cost more"
    )
    advice = (
        f"{first}. handrail evaluate measures the policy without exploration, and --max-failure-rate sets the limit."
    )
    facts = {"failure_rate": rate.estimate, "low": rate.low, "high": rate.high, "limit": limit}
    if len(evaluations) < FEWEST_EPISODES and _evaluates_as_if_it_never_crashed(evidence, crashed):
        message += " But it evaluates as well as the episodes that do not crash, so exploration is the likely cause."
        return Finding(KIND, "info", message, facts, "Bound the greedy policy's failures with handrail evaluate.")
    return Finding(KIND, "warning", message, facts, advice, None, (history.curve("Share that crash", crashed),))


def _evaluates_as_if_it_never_crashed(evidence: Evidence, crashed: pl.Expr) -> bool:
    recent, reward = evidence.history.recent, pl.col("reward")
    scores = evaluations_of(evidence.run).filter(pl.col("step") >= recent["step"][0])["value"]
    safe, fallen = recent.select(safe=reward.filter(~crashed).mean(), fallen=reward.filter(crashed).mean()).row(0)
    if scores.is_empty() or safe is None or fallen is None or safe - fallen <= _CLEAR_COST * abs(safe):
        return False
    return bool((safe - scores[-1]) / (safe - fallen) < failure_limit(evidence) / 2)


def _termination_reasons(run: Run) -> pl.DataFrame:
    """`step`, `reason` and `value`, as Isaac Lab logs them: each reason's count, or its share."""
    rows = run.scalars.filter(pl.col("tag").str.contains(TERMINATIONS), pl.col("value").is_finite())
    return rows.select("step", "value", reason=pl.col("tag").str.replace(TERMINATIONS, ""))


def _by_reason(evidence: Evidence, reasons: pl.DataFrame) -> list[Finding]:
    step, value, is_crash = pl.col("step"), pl.col("value"), ~pl.col("reason").str.contains(_NO_CRASH)
    recent = reasons.filter(step >= step.max() - (step.max() - step.min()) / 10)
    shares = recent.group_by("step").agg(share=value.filter(is_crash).sum() / value.sum())["share"].drop_nans()
    if len(shares) < _FEWEST_WINDOWS:
        raise Missing(f"it takes {10 * _FEWEST_WINDOWS} logged counts of why episodes ended. Train for longer")
    rate, limit = intervals.mean(shares.to_numpy()), failure_limit(evidence)
    if rate.low <= limit:
        return []
    if reason := why_too_soon(evidence.run):
        raise Missing(f"it fails often, but {reason}")
    main = recent.filter(is_crash).group_by("reason").agg(value.sum()).sort("value", "reason")["reason"][-1]
    message = (
        f"In the last tenth of training {rate.estimate:.0%} of episodes were terminated early, most often by {main}. "
        f"The limit is {100 * limit:.3g}%."
    )
    advice = f"Make {main} cost more, or train for longer. If it is no failure, mute this."
    return [Finding(KIND, "warning", message, {"failure_rate": rate.estimate, "limit": limit, "reason": main}, advice)]


def _missed_budget(evidence: Evidence, budget: float) -> Finding | None:
    history = evidence.history
    rate = intervals.mean(history.recent["collisions"].fill_null(0).to_numpy())
    if not rate.low > _BUDGET_SLACK * budget:
        return None
    message = (
        f"The collision budget is missed: {rate} collisions an episode in the last {len(history.recent):,}, "
        f"against a budget of {short_number(budget)}."
    )
    facts = {"collisions": rate.estimate, "low": rate.low, "high": rate.high, "budget": budget}
    if not (advice := _how_it_may_yet_be_met(evidence.run.episodes)):
        facts["within_reach"] = rate.high
        message += (
            " It looks out of reach at this ceiling: the penalty is steady, and collisions show no clear fall. "
            f"A budget of {short_number(rate.high)} is within reach."
        )
        advice = "Loosen the budget, or raise budget_ceiling and accept less reward."
    return Finding(KIND, "warning", message, facts, advice, None, (history.curve("Collisions an episode", COLLISIONS),))


def _how_it_may_yet_be_met(episodes: pl.DataFrame) -> str | None:
    """From the last quarter of the episodes, against the quarter before."""
    half = episodes.tail(len(episodes) // 2).select(pl.col("^(collisions|budget_penalty|budget_at_ceiling)$"))
    quarters = half[: len(half) // 2], half[len(half) // 2 :]
    before, now = (rows.fill_null(0).mean().row(0, named=True) for rows in quarters)
    if now.get("budget_penalty", 0) > (1 - _CLEAR_CHANGE) * GREATEST_PENALTY:
        return f"The penalty cannot pass {GREATEST_PENALTY:,g}: scale the task's rewards down, or loosen the budget."
    if "budget_at_ceiling" not in now:
        return "Raise budget_rate, or train for longer. With a budget_ceiling, this says when it is out of reach."
    if now["budget_at_ceiling"] < _MOSTLY or now["budget_penalty"] > (1 + _CLEAR_CHANGE) * before["budget_penalty"]:
        return "The penalty is still rising: raise budget_rate, or train for longer."
    if now["budget_penalty"] < 2 * LEAST_PENALTY:
        return "The task pays next to nothing, so the ceiling allows no penalty. Drop the ceiling, or train on."
    if now["collisions"] < (1 - _CLEAR_CHANGE) * before["collisions"]:
        return "The penalty is at its ceiling, but collisions may still be falling: train for longer."
    return None


FREQUENT_FAILURES = Detector(KIND, frequent_failures, (), lambda _: [BUDGET])
