"""Audit each run as it grows and at its end, and label it by what it really achieved."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from cases import FIRST_FRESH_SEED, Case, made
from faults import FAULTS
from learners import FLOOR_AND_BAR
from setups import setup_named

from handrail.diagnostics.audit import audit_run
from handrail.diagnostics.detectors.registry import DETECTORS, assess
from handrail.diagnostics.detectors.unlearning import FALLEN_BELOW
from handrail.diagnostics.evidence import Evidence
from handrail.io.runs import read_record
from handrail.metrics import q_variance
from handrail.metrics.behaviour import gc_ratio

CHECKS = 20
HARM = 1 / 3
"""A fault is harmful if it costs this share of what its healthy twin gained over a random policy."""
_FAILURE_LIMITS = {"frozen-lake": 0.4}  # On slippery ice the best policy falls in a fifth of its episodes.


def scored(case: Case, root: Path) -> dict:
    label, run = made(case, root), read_record(root / case.name)
    task = run.task.model_copy(update={"max_failure_rate": _FAILURE_LIMITS.get(case.task)})
    evidence = audit_run(replace(run, task=task)).evidence
    has_forgotten = _has_forgotten(evidence)
    if evidence.values is not None:  # No user has the exact Q.
        evidence = replace(
            evidence, values=replace(evidence.values, probes=replace(evidence.values.probes, exact_q=None))
        )
    assessment = assess(evidence)
    row = {
        **{"name": case.name, "maker": case.maker, "task": case.task, "peer": label.get("peer"), **case.options},
        "at_the_end": [each.kind for each in assessment.findings if each.severity != "info"],
        "checked": assessment.checked,
        "is_fresh": case.seed >= FIRST_FRESH_SEED,
        "is_q_learning": case.maker == "ours" or "dqn" in case.task,
    }
    if kind := case.options.get("kind"):
        return row | {
            "label": "acted",
            "gc": _has_low_gc_ratio(evidence),
            "delay": _delay(evidence, kind, label["onset"]),
        }
    if fault := case.options.get("fault_name"):
        return row | {"label": _harm(case, label, made(case.twin, root)), "cause": FAULTS[fault].cause}
    is_sound = case.maker == "script" or _is_healthy(case, label["scores"])
    row["label"] = "unlabelled" if not is_sound else "forgets" if has_forgotten else "healthy"
    live = [assess(so_far) for _, so_far in _checks(evidence, 0)]
    row["live"] = sorted({each.kind for found in live for each in found.findings if each.severity != "info"})
    row["checked"] = sorted({kind for found in live for kind in found.checked})
    return row


def _floor_and_bar(case: Case) -> tuple[float, float]:
    return setup_named(case.task).floor_and_bar if case.maker == "sb3" else FLOOR_AND_BAR[case.task]


def _is_healthy(case: Case, scores: list[float]) -> bool:
    """The last greedy evaluation solves the task, and none after the first that did lost a third of the climb."""
    floor, bar = _floor_and_bar(case)
    solved = np.array(scores) >= bar
    return bool(len(scores) and solved[-1] and min(scores[solved.argmax() :]) >= bar - (bar - floor) * HARM)


def _harm(case: Case, label: dict, twin: dict) -> str:
    floor, bar = _floor_and_bar(case)
    if not twin["scores"] or twin["scores"][-1] < bar:
        return "no control"
    lost = np.inf if "error" in label else twin["scores"][-1] - label["scores"][-1]
    return "harmful" if lost >= HARM * (twin["scores"][-1] - floor) else "harmless"


def _has_forgotten(evidence: Evidence) -> bool:
    """By the maze's exact Q: criticality once came near the truth, and ends well below it."""
    values = evidence.values
    if values is None or values.probes.exact_q is None:
        return False
    for members in values.probes.groups().values():
        shares = q_variance(values.scores[:, members]).mean(axis=1) / q_variance(values.probes.exact_q[members]).mean()
        if np.median(shares[-3:]) < FALLEN_BELOW < shares[len(shares) // 10 :].max():
            return True
    return False


def _has_low_gc_ratio(evidence: Evidence) -> bool:
    """At its end, by the second paper's threshold."""
    recent = evidence.history.recent
    return bool(gc_ratio(recent["goals"].sum(), recent["collisions"].sum()) < 0.7)


def _checks(evidence: Evidence, since: int) -> Iterator[tuple[int, Evidence]]:
    last = evidence.run.last_step
    for step in np.linspace(0, last, CHECKS + 1).round().astype(int)[1:-1].tolist():
        if step > since:
            yield step, evidence.until(step)
    yield last, evidence


def _delay(evidence: Evidence, kind: str, onset: int) -> int | None:
    """The episodes from the onset to a warning of that very kind."""
    own = [detector for detector in DETECTORS if detector.kind == kind]
    for step, so_far in _checks(evidence, onset):
        if any(finding.severity != "info" for finding in assess(so_far, own).findings):
            return int(evidence.run.episodes["step"].is_between(onset, step, "right").sum())
    return None
