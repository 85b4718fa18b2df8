"""Several runs side by side, with the seeds of one setting taken together."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from handrail.diagnostics.facts import recent
from handrail.diagnostics.result import RunAudit, Standing
from handrail.diagnostics.run_settings import comparable, seed_of, settings_of, task_of
from handrail.metrics import Interval, intervals

_REPEAT_MARKS = (
    r"(?<![a-z])seed[-_= ]?\d+(-\d{4}(-\d\d){5})?",  # OmniSafe adds the time.
    r"__\d+__\d{10}$",  # CleanRL's seed and time.
    r"(?:(?<=-v\d)|(?<=DQN)|(?<=PPO)|(?<=A2C)|(?<=SAC)|(?<=TD3)|(?<=TQC)|(?<=DDPG))_\d+(?=/|$)",  # SB3's count.
    r"(?<![a-z])(run|trial|rep)[-_ ]?\d+(?=/|$)",
    r"(?<=[-_])s\d+(?=/|$)",
)
_FEW_SETTINGS = 1
_LEVELS = {"reward": "Final reward", "goals": "Goals an episode", "collisions": "Collisions an episode"}


@dataclass(frozen=True)
class Group:
    name: str
    audits: list[RunAudit]
    task: str = ""
    settings: dict[str, Any] = field(default_factory=dict)

    def level(self, signal: str) -> Interval:
        """Each run's mean over the last twentieth of its steps; then the mean over runs, with its interval."""
        runs = [audit.run for audit in self.audits if not audit.run.is_total(signal)]
        level = intervals.mean([values.to_numpy().mean() for run in runs if len(values := recent(run, signal)[1])])
        return level if signal == "reward" else level.clipped(0)

    @property
    def steps(self) -> tuple[int, int]:
        lengths = [audit.run.last_step for audit in self.audits]
        return min(lengths), max(lengths)

    @property
    def alarmed(self) -> int:
        return sum(bool(audit.alarms) for audit in self.audits)

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "runs": [audit.run.name for audit in self.audits],
            "task": self.task or None,
            "settings": self.settings,
            "steps": self.steps,
            "runs_with_warnings": self.alarmed,
            **{signal: self.level(signal)._asdict() for signal in _LEVELS},
        }


def group_runs(audits: Sequence[RunAudit]) -> list[Group]:
    """Runs are seeds of one setting if they recorded the same task and settings.

    Names must agree too, but for a seed or a count, where little was recorded, two runs have the same seed, or only
    the name has one.
    """
    alike: dict[str, list[RunAudit]] = defaultdict(list)
    settings = [comparable(settings_of(audit.run)) for audit in audits]
    of_namesakes: dict[str, set[str]] = defaultdict(set)
    for audit, known in zip(audits, settings, strict=True):
        of_namesakes[_pattern(audit)] |= {known} - {comparable({})}
    for audit, known in zip(audits, settings, strict=True):
        if len(others := of_namesakes[_pattern(audit)]) == 1:  # It may have stopped before it logged any.
            (known,) = others
        alike[repr((audit.run.source, task_of(audit.run), known))].append(audit)
    groups: list[list[RunAudit]] = []
    for members in alike.values():
        seeds = [seed for audit in members if (seed := seed_of(audit.run)) is not None]
        is_described = len(members[0].run.hyperparameters) > _FEW_SETTINGS or members[0].run.source == "handrail"
        by_name: dict[str, list[RunAudit]] = defaultdict(list)
        for audit in members:
            is_numbered = seed_of(audit.run) is None and _pattern(audit) != audit.run.name
            is_pooled = is_described and len(set(seeds)) == len(seeds) and not is_numbered
            by_name["" if is_pooled else _pattern(audit)].append(audit)
        groups += by_name.values()
    names = [_name(members) for members in groups]
    return [
        Group(
            name if names.count(name) == 1 else f"{name} (as {members[0].run.name})",
            members,
            task_of(members[0].run),
            max((settings_of(audit.run) for audit in members), key=len),
        )
        for name, members in zip(names, groups, strict=True)
    ]


def _pattern(audit: RunAudit) -> str:
    marked = re.sub("|".join(_REPEAT_MARKS), "*", name := audit.run.name, flags=re.IGNORECASE)
    # Beside a seed, a folder that is a number is a setting's value.
    return marked if marked != name else re.sub(r"(?:^|(?<=/))\d+(?=/|$)", "*", name)


def _name(members: Sequence[RunAudit]) -> str:
    patterns = set(map(_pattern, members))
    first = members[0].run.name
    return (
        first if len(members) == 1 else patterns.pop() if len(patterns) == 1 else f"{first} and {len(members) - 1} more"
    )


def unreadable(audits: Sequence[RunAudit]) -> list[str]:
    return list(dict.fromkeys(problem for audit in audits for problem in audit.run.unreadable))


def overall(audits: Sequence[RunAudit]) -> tuple[Standing, str]:
    standings = {audit.standing for audit in audits} | ({"unchecked"} if unreadable(audits) else set())
    worst = next(each for each in ("critical", "warning", "unchecked", "clear") if each in standings)
    doubts = {
        "collided often, which could not be judged": sum(
            bool(each.assessment.doubt and not each.alarms) for each in audits
        ),
        "did not finish": sum(bool(audit.bad_end) for audit in audits),
        "could not be checked at all": sum(not audit.assessment.has_verdict for audit in audits),
        "more could not be read": len(unreadable(audits)),
    }
    verdict = f"{sum(bool(audit.alarms) for audit in audits) or 'None'} of {len(audits)} runs raised a warning."
    return worst, " ".join([verdict, *(f"{count} {what}." for what, count in doubts.items() if count)])


def comparison_table(groups: Sequence[Group]) -> tuple[list[str], list[list[str]]]:
    levels = {title: [group.level(signal) for group in groups] for signal, title in _LEVELS.items()}
    columns = {
        "Runs": [group.name for group in groups],
        "Seeds": [str(len(group.audits)) for group in groups],
        "Steps": [" to ".join(f"{steps:,}" for steps in dict.fromkeys(group.steps)) for group in groups],
        **{
            title: [str(each) if np.isfinite(each.estimate) else "unknown" for each in column]
            for title, column in levels.items()
            if any(np.isfinite(each.estimate) for each in column)
        },
        "Warned": list(map(_warned, groups)),
    }
    return list(columns), [list(row) for row in zip(*columns.values(), strict=True)]


def _warned(group: Group) -> str:
    unchecked = sum(audit.standing == "unchecked" for audit in group.audits)
    if unchecked == len(group.audits):
        return "not checked"
    return f"{group.alarmed} ({unchecked} not checked)" if unchecked else str(group.alarmed)
