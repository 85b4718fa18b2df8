"""An audit's runs, groups and findings as data frames."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from handrail.diagnostics.comparison import Group
from handrail.diagnostics.facts import recent_means
from handrail.diagnostics.result import RunAudit
from handrail.diagnostics.run_settings import seed_of

_FINDINGS: dict[str, Any] = {
    **dict.fromkeys(("run", "kind", "severity", "cause"), pl.String),
    "step": pl.Int64,
    **dict.fromkeys(("message", "next_step"), pl.String),
}


def runs_frame(groups: Sequence[Group]) -> pl.DataFrame:
    rows = []
    for group in groups:
        for audit in group.audits:
            run, means, keep = audit.run, recent_means(audit.run), audit.recommendation
            facts = {"run": run.name, "group": group.name, "task": group.task or None, "seed": seed_of(run)}
            facts |= {"steps": run.last_step, "standing": audit.standing, "verdict": audit.verdict}
            facts |= {signal: means.get(signal) for signal in ("reward", "goals", "collisions")}
            rows.append(_with_settings(facts | {"keep_step": keep and keep.step}, group, groups))
    return _frame(rows)


def groups_frame(groups: Sequence[Group]) -> pl.DataFrame:
    rows = []
    for group in groups:
        reward = group.level("reward")
        facts: dict[str, Any] = {
            "group": group.name,
            "task": group.task or None,
            "seeds": len(group.audits),
            "warned": group.alarmed,
        }
        facts |= {"reward": reward.estimate, "reward_low": reward.low, "reward_high": reward.high}
        facts |= {signal: group.level(signal).estimate for signal in ("goals", "collisions")}
        rows.append(_with_settings(facts, group, groups))
    return _frame(rows).fill_nan(None).sort("task", "reward", descending=[False, True], nulls_last=True)


def findings_frame(audits: Sequence[RunAudit]) -> pl.DataFrame:
    rows = [{"run": audit.run.name, **finding.to_json()} for audit in audits for finding in audit.findings]
    return pl.DataFrame([{name: row[name] for name in _FINDINGS} for row in rows], _FINDINGS)


def _with_settings(facts: dict[str, Any], group: Group, groups: Sequence[Group]) -> dict[str, Any]:
    """A column for each setting in which the groups differ."""
    differs = {
        key: value for key, value in group.settings.items() if any(each.settings.get(key) != value for each in groups)
    }
    return facts | {f"setting.{key}" if key in facts else key: value for key, value in differs.items()}


def _frame(rows: list[dict[str, Any]]) -> pl.DataFrame:
    names = dict.fromkeys(name for row in rows for name in row)
    return pl.DataFrame({name: [row.get(name) for row in rows] for name in names}, strict=False)
