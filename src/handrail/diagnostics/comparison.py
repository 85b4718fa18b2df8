"""Several runs side by side, with the seeds of one setting taken together."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from handrail.diagnostics.facts import recent
from handrail.diagnostics.result import RunAudit, Standing
from handrail.metrics import Interval, intervals

_REPEAT_MARKS = (
    r"(?<![a-z])seed[-_= ]?\d+(-\d{4}(-\d\d){5})?",  # OmniSafe adds the time.
    r"__\d+__\d{10}$",  # CleanRL's seed and time.
    r"(?:(?<=-v\d)|(?<=DQN)|(?<=PPO)|(?<=A2C)|(?<=SAC)|(?<=TD3)|(?<=TQC)|(?<=DDPG))_\d+(?=/|$)",  # SB3's count.
    r"(?<![a-z])(run|trial|rep)[-_ ]?\d+(?=/|$)",
    r"(?<=[-_])s\d+(?=/|$)",
    r"(?:^|(?<=/))\d+(?=/|$)",
)
_NOT_SETTINGS = {"seed", "start_time", "num_timesteps", "tensorboard_log", "verbose", "exploration_rate", "device"}
_LEVELS = {"reward": "Final reward", "goals": "Goals an episode", "collisions": "Collisions an episode"}


@dataclass(frozen=True)
class Group:
    name: str
    audits: list[RunAudit]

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
            "steps": self.steps,
            "runs_with_warnings": self.alarmed,
            **{signal: self.level(signal)._asdict() for signal in _LEVELS},
        }


def group_runs(audits: Sequence[RunAudit]) -> list[Group]:
    """Runs are seeds of one setting if their names differ only by a seed or a count, and no known setting differs."""
    groups: dict[tuple[str, str], list[RunAudit]] = defaultdict(list)
    for audit in audits:
        run = audit.run
        settings = sorted((key, repr(value)) for key, value in run.config.items() if key not in _NOT_SETTINGS)
        groups[
            re.sub("|".join(_REPEAT_MARKS), "*", run.name, flags=re.IGNORECASE), repr((run.source, settings))
        ].append(audit)
    names = [name for name, _ in groups]
    return [
        Group(
            members[0].run.name
            if len(members) == 1
            else name
            if names.count(name) == 1
            else f"{name} (as {members[0].run.name})",
            members,
        )
        for (name, _), members in groups.items()
    ]


def unreadable(audits: Sequence[RunAudit]) -> list[str]:
    return list(dict.fromkeys(problem for audit in audits for problem in audit.run.unreadable))


def overall(audits: Sequence[RunAudit]) -> tuple[Standing, str]:
    standings = {audit.standing for audit in audits} | ({"unchecked"} if unreadable(audits) else set())
    worst = next(each for each in ("critical", "warning", "unchecked", "clear") if each in standings)
    doubts = {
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
        "Warned": [str(group.alarmed) for group in groups],
    }
    return list(columns), [list(row) for row in zip(*columns.values(), strict=True)]
