"""Rank the settings of a sweep, and say whether the leader is really better."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from handrail.core.text import counted
from handrail.diagnostics.comparison import Group
from handrail.diagnostics.facts import recent
from handrail.diagnostics.result import RunAudit
from handrail.diagnostics.run_settings import comparable
from handrail.metrics import Interval
from handrail.metrics.ranking import chance_of_being_better, interquartile_mean, mean_over_tasks, seeds_needed

# The leader is the best of several, and a two-sided test against each other allows for that (Hung and Fithian, 2019).
_ESTABLISHED = 0.975
_FEWEST_SEEDS, _MOST_SEEDS = 3, 100
_OF_THE_TASK = ("observations", "actions", "weights")
_SHOWN_SETTINGS, _UNEQUAL_STEPS = 4, 1.25


@dataclass(frozen=True)
class Entry:
    """One setting, with a group for each task."""

    groups: list[Group]
    scores: list[np.ndarray]
    differs: dict[str, Any]

    @property
    def name(self) -> str:
        more = f" and {counted(len(self.groups) - 1, 'more task')}" if len(self.groups) > 1 else ""
        return self.groups[0].name + more

    @property
    def audits(self) -> list[RunAudit]:
        return [audit for group in self.groups for audit in group.audits]

    @property
    def failed(self) -> list[str]:
        return [each.run.name for each in self.audits if _has_failed(each)]

    @property
    def mean(self) -> Interval:
        return mean_over_tasks(self.scores)

    @property
    def described(self) -> str:
        shown = [
            f"{key}={value:g}" if type(value) is float else f"{key}={value}" for key, value in self.differs.items()
        ]
        more = [f"and {len(shown) - _SHOWN_SETTINGS} more"] if len(shown) > _SHOWN_SETTINGS else []
        return ", ".join(shown[:_SHOWN_SETTINGS] + more)


@dataclass(frozen=True)
class Ranking:
    tasks: list[str]
    basis: str
    entries: list[Entry]
    """The best first."""

    @property
    def chances(self) -> list[float]:
        """That the leader is better than each other."""
        return [chance_of_being_better(self.entries[0].scores, each.scores) for each in self.entries[1:]]

    @property
    def rivals(self) -> list[Entry]:
        """Those that may yet be as good as the leader."""
        leader, *others = self.entries
        return [
            each
            for each, chance in zip(others, self.chances, strict=True)
            if not chance >= _ESTABLISHED or min(map(len, leader.scores + each.scores)) < _FEWEST_SEEDS
        ]

    @property
    def more_seeds(self) -> float:
        """Of the leader and its nearest rival, to tell them apart. Infinite if they look the same."""
        if not self.rivals:
            return 0
        both = self.entries[0].scores, self.rivals[0].scores
        have = min(map(len, both[0] + both[1]))
        needed = max(seeds_needed(*both), _FEWEST_SEEDS, have + 1) if have > 1 else _FEWEST_SEEDS
        return needed - have if needed <= _MOST_SEEDS else np.inf

    @property
    def decision(self) -> str:
        leader = self.entries[0]
        who = f"{leader.name} ({leader.described})" if leader.described else leader.name
        doubt = f"{who} leads, but that is not established;"
        if not self.rivals:
            decision = (
                f"{who} is best: the chance that it is really better than the next is {_percent(self.chances[0])}."
            )
        elif np.isinf(self.more_seeds):
            decision = f"{doubt} {_MOST_SEEDS} seeds would hardly tell it from {self.rivals[0].name}."
        else:
            seeds = counted(int(self.more_seeds), "more seed")
            decision = f"{doubt} about {seeds} of it and of {self.rivals[0].name} would tell."
        for each in (leader, *self.rivals[:1]):
            if each.failed:
                decision += f" Failed runs of {each.name}: {len(each.failed)} of {len(each.audits)}."
        for groups in zip(*(each.groups for each in self.entries), strict=True):
            if max(steps := [each for group in groups for each in group.steps]) > _UNEQUAL_STEPS * min(steps):
                return f"{decision} They did not train for equally long."
        return decision

    @property
    def title(self) -> str:
        return f"Ranked by {self.basis}" + (f", in {', '.join(self.tasks)}" if any(self.tasks) else "")

    @property
    def caption(self) -> str:
        scaled = " Each task's scores run from 0 for its worst run to 1 for its best." * (len(self.tasks) > 1)
        assumed = " They name no task, and are taken to share one." * (not any(self.tasks))
        return (
            "Brackets are 95% intervals over seeds. A failed seed died, was cut short or has a critical finding; "
            f"it keeps its score, or takes the lowest that any run had.{scaled}{assumed}"
        )

    def table(self) -> tuple[list[str], list[list[str]]]:
        columns = {
            "Rank": [str(rank) for rank in range(1, len(self.entries) + 1)],
            "Runs": [each.name for each in self.entries],
            "Settings that differ": [each.described for each in self.entries],
            "Seeds": [str(len(each.audits)) for each in self.entries],
            "Failed": [str(len(each.failed)) for each in self.entries],
            "Mean": [str(each.mean) for each in self.entries],
            "Interquartile mean": [
                str(interquartile_mean(each.scores)) * (len(self.tasks) > 1) for each in self.entries
            ],
            "Chance that the leader is better": ["", *map(_percent, self.chances)],
        }
        shown = {title: cells for title, cells in columns.items() if any(cells)}
        return list(shown), [list(row) for row in zip(*shown.values(), strict=True)]

    def to_json(self) -> dict[str, Any]:
        return {
            "tasks": self.tasks,
            "basis": self.basis,
            "decision": self.decision,
            "is_established": not self.rivals,
            "more_seeds": self.more_seeds,
            "entries": [
                {
                    "groups": [group.name for group in each.groups],
                    "settings": each.differs,
                    "seeds": len(each.audits),
                    "failed": each.failed,
                    "mean": each.mean._asdict(),
                    "interquartile_mean": interquartile_mean(each.scores)._asdict(),
                    "chance_that_the_leader_is_better": chance,
                }
                for each, chance in zip(self.entries, [None, *self.chances], strict=True)
            ],
        }


def rank_groups(groups: Sequence[Group]) -> list[Ranking]:
    """One ranking across the tasks in which every setting was tried, if there are several; then one for each task."""
    by_task: dict[str, list[Group]] = defaultdict(list)
    for group in groups:
        by_task[group.task].append(group)
    if len(by_task) > 2:  # Among several tasks, runs that name none are unlikely to share one.
        by_task.pop("", None)
    scored = {task: found for task, members in by_task.items() if len(members) > 1 and (found := _scores(members))}
    rankings = [
        _ranking([task], basis, [([group], [each]) for group, each in scores])
        for task, (basis, scores) in scored.items()
    ]
    by_setting: dict[str, list[tuple[Group, np.ndarray]]] = defaultdict(list)
    for _, scores in scored.values():
        every = np.concatenate([each for _, each in scores])
        for group, each in scores:
            key = comparable({name: value for name, value in group.settings.items() if name not in _OF_THE_TASK})
            by_setting[key].append((group, (each - every.min()) / (np.ptp(every) or 1)))
    whole = [each for each in by_setting.values() if [group.task for group, _ in each] == list(scored)]
    if len(scored) > 1 and len(whole) > 1:
        entries = [([group for group, _ in each], [scores for _, scores in each]) for each in whole]
        rankings.insert(0, _ranking(list(scored), "scaled score", entries))
    return rankings


def _ranking(tasks: list[str], basis: str, entries: list[tuple[list[Group], list[np.ndarray]]]) -> Ranking:
    settings = [groups[0].settings for groups, _ in entries]
    keys = [key for key in dict.fromkeys(key for each in settings for key in each) if key not in _OF_THE_TASK]
    # A setting that only some algorithms have tells less than one that they share.
    differing = [key for key in keys if len({repr(each[key]) for each in settings if key in each}) > 1]
    ranked = [
        Entry(groups, scores, {key: groups[0].settings[key] for key in differing if key in groups[0].settings})
        for groups, scores in entries
    ]
    return Ranking(tasks, basis, sorted(ranked, key=lambda entry: -entry.mean.estimate))


def _scores(groups: Sequence[Group]) -> tuple[str, list[tuple[Group, np.ndarray]]] | None:
    """By the best measure that every run which did not fail has. A group without any takes no part."""
    sound = [audit for group in groups for audit in group.audits if not _has_failed(audit)]
    known = {basis: sum(np.isfinite(measure(audit)) for audit in sound) for basis, measure in _MEASURES.items()}
    basis = max(known, key=known.__getitem__) if sound else "final training reward"
    scores = [np.array([_MEASURES[basis](audit) for audit in group.audits]) for group in groups]
    climbs = [
        audit.evidence.progress.goals if "success" in basis else audit.evidence.progress.reward for audit in sound
    ]
    worst = np.fmin.reduce([*np.concatenate(scores), *(climb.start for climb in climbs if climb)])
    for group, each in zip(groups, scores, strict=True):
        each[np.isnan(each) & [_has_failed(audit) for audit in group.audits]] = worst
    found = [(group, each[np.isfinite(each)]) for group, each in zip(groups, scores, strict=True)]
    found = [(group, each) for group, each in found if len(each)]
    return (basis, found) if len(found) > 1 else None


def _played(audit: RunAudit) -> float:
    trials = audit.evidence.trials
    return np.nan if trials is None or trials.greedy is None else float(trials.greedy.mean())


def _final(audit: RunAudit, signal: str) -> float:
    values = recent(audit.run, signal)[1].to_numpy()
    return float(values.mean()) if len(values) and not audit.run.is_total(signal) else np.nan


_MEASURES = {
    "the last checkpoint's greedy reward": _played,
    "final training reward": lambda audit: _final(audit, "reward"),
    "final success rate": lambda audit: _final(audit, "goals"),
}


def _has_failed(audit: RunAudit) -> bool:
    return bool(audit.bad_end) or audit.standing == "critical"


def _percent(chance: float) -> str:
    return "unknown" if np.isnan(chance) else "over 99%" if chance > 0.99 else f"{chance:.0%}"
