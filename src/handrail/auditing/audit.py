"""Question every checkpoint of a run on the same probe states, and hand the answers to the detectors."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from handrail.auditing.probe_sources import ProbeMisfit, ProbeSource, read_probe_source
from handrail.auditing.result import RunAudit
from handrail.errors import HandrailError
from handrail.findings import Evidence, ProbedValues, assess
from handrail.importers import find_runs
from handrail.policies import load_policy
from handrail.runs import Run

MAX_CHECKPOINTS = 500


def audit_paths(paths: Iterable[Path], probes: Path | None = None, env: str | None = None) -> list[RunAudit]:
    """Audit every run under `paths`. One that cannot be judged is reported; if that is all, it is an error."""
    source = ProbeSource(read_probe_source(probes), env)
    audits, misfits = [], []
    for run in [run for path in paths for run in find_runs(path)]:
        try:
            audits.append(audit_run(run, source))
        except ProbeMisfit as misfit:
            misfits.append(misfit)
            audits.append(_conclude(run, Evidence(run.episodes, run.task, why_no_values=str(misfit)), []))
    if not any(audit.evidence.values for audit in audits):
        if misfits:
            raise misfits[0]
        if all(audit.run.checkpoints and audit.run.episodes.is_empty() for audit in audits):
            raise HandrailError(audits[0].evidence.why_no_values)
    return audits


def audit_run(run: Run, source: ProbeSource | None = None) -> RunAudit:
    values, problems = _probe_checkpoints(run, source or ProbeSource())
    if values is None and problems:
        return _conclude(run, Evidence(run.episodes, run.task, why_no_values=problems[0]), [])
    notes = problems
    if len(run.checkpoints) > MAX_CHECKPOINTS:
        notes.append(f"{MAX_CHECKPOINTS} of the {len(run.checkpoints):,} checkpoints were read, evenly spread")
    return _conclude(run, Evidence(run.episodes, run.task, values), notes)


def _conclude(run: Run, evidence: Evidence, notes: list[str]) -> RunAudit:
    return RunAudit(run, evidence, assess(evidence), [*run.notes, *notes])


def _probe_checkpoints(run: Run, source: ProbeSource) -> tuple[ProbedValues | None, list[str]]:
    chosen = np.unique(np.linspace(0, len(run.checkpoints) - 1, min(len(run.checkpoints), MAX_CHECKPOINTS)).round())
    probes, answers, problems = None, [], []
    # Newest first, because that policy chooses the probes. One network is in memory at a time.
    for index in chosen[::-1]:
        checkpoint = run.checkpoints[int(index)]
        try:
            policy = load_policy(checkpoint.path)
            if policy.why_no_scores:
                raise HandrailError(f"{checkpoint.path.name} has no criticality: {policy.why_no_scores}")
        except HandrailError as error:
            problems.append(str(error))
            continue
        if probes is None:
            probes, notes = source.probes_for(run, policy)
            problems += notes
        visited = None if probes.visited is None else policy.scores(probes.visited)
        answers.append((checkpoint.step, policy.scores(probes.observations), visited, policy.has_finite_weights))
    if probes is None:
        return None, problems

    steps, scores, visited_scores, finite = (np.array(column[::-1]) for column in zip(*answers, strict=True))
    ranked_against = None if probes.visited is None else visited_scores
    return ProbedValues(steps, probes, scores, ranked_against, policy.output == "q_values", finite), problems
