"""Evaluate every checkpoint of a run on the same probe states, and run the detectors."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from handrail.core.errors import Declined, HandrailError
from handrail.core.user_code import import_named
from handrail.diagnostics.detectors.registry import DETECTORS, Detector, assess
from handrail.diagnostics.evidence import Evidence, ProbedValues
from handrail.diagnostics.probe_sources import ProbeMisfit, ProbeSource, read_probe_source
from handrail.diagnostics.recommendation import recommend, with_checkpoint
from handrail.diagnostics.result import RunAudit
from handrail.diagnostics.trials import Trials, run_trials
from handrail.evaluation.environments import make_environment
from handrail.io.importers.discovery import find_all_runs
from handrail.io.policies import Policy
from handrail.io.policies.loading import Loader
from handrail.io.runs import Checkpoint, Run
from handrail.io.runs.journal import applied

MAX_CHECKPOINTS = 500


def audit_subjects(
    subjects: Sequence[Any],
    probes: Any,
    env: str | None,
    columns: Mapping[str, str],
    loader: Loader,
    detectors: Sequence[Detector],
    max_failure_rate: float | None = None,
) -> list[RunAudit]:
    """Audit every run. One that cannot be judged is reported; if that is all, it is an error."""
    source = ProbeSource(read_probe_source(probes), env)
    audits, misfits = [], []
    for run in as_runs(subjects, columns):
        if max_failure_rate is not None:
            run = replace(run, task=run.task.model_copy(update={"max_failure_rate": max_failure_rate}))
        try:
            audits.append(audit_run(run, source, loader, detectors))
        except ProbeMisfit as misfit:
            misfits.append(misfit)
            audits.append(_conclude(Evidence(run, why_no_values=str(misfit)), [], detectors))
    if not any(audit.evidence.values for audit in audits):
        if misfits:
            raise misfits[0]
        if all(
            0 < len(each.run.checkpoints) == len(each.evidence.unreadable_steps) and not each.run.has_logs
            for each in audits
        ):
            raise HandrailError(audits[0].evidence.why_no_values)
    return audits


def audit_run(
    run: Run, source: ProbeSource | None = None, loader: Loader | None = None, detectors: Sequence[Detector] = DETECTORS
) -> RunAudit:
    values, unreadable, notes = _probe_checkpoints(run, source or ProbeSource(), loader or Loader())
    problems = list(map(str, unreadable.values()))
    trials = _trials(run, source.env if source else None, loader or Loader(), notes)
    if trials and run.task.reward_threshold is None and not run.status:
        run = replace(run, task=run.task.model_copy(update={"reward_threshold": trials.reward_threshold}))
    if values is None and problems:
        damaged = [step for step, error in unreadable.items() if not isinstance(error, Declined)]
        notes += [str(unreadable[step]) for step in damaged[1:]]
        return _conclude(
            Evidence(run, why_no_values=problems[0], unreadable_steps=damaged, trials=trials), notes, detectors
        )
    if len(run.checkpoints) > MAX_CHECKPOINTS:
        notes.append(f"{MAX_CHECKPOINTS} of the {len(run.checkpoints):,} checkpoints were read, evenly spread")
    return _conclude(
        Evidence(run, values, unreadable_steps=list(unreadable), trials=trials), notes + problems, detectors
    )


def _trials(run: Run, env: str | None, loader: Loader, notes: list[str]) -> Trials | None:
    if not (env and run.checkpoints):
        return None
    step, path = run.checkpoints[-1]
    try:
        policy = loader.load(run.functions.get(step, path))
        with make_environment(env) as environment:
            return run_trials(policy, environment) if policy.has_finite_weights else None
    except HandrailError as error:
        notes.append(f"the last checkpoint could not be played in {env}: {error}")
    return None


def audit_again(run: Run, earlier: RunAudit | None, loader: Loader | None = None) -> RunAudit:
    """Audit a run that has grown. Its checkpoints are evaluated afresh only if they, or its probes, have changed."""
    if earlier is None or earlier.evidence.unreadable_steps or _probe_inputs(earlier.run) != _probe_inputs(run):
        return audit_run(run, loader=loader)
    return _conclude(replace(earlier.evidence, run=run), [], DETECTORS)


def _probe_inputs(run: Run) -> tuple[Any, ...]:
    rollbacks = [answer for answer in applied(run.journal) if answer.changed("step")]  # They reuse steps.
    return run.checkpoints, run.probes and run.probes.observations.tobytes(), rollbacks


def _conclude(evidence: Evidence, notes: list[str], detectors: Sequence[Detector]) -> RunAudit:
    notes = [
        *notes,
        *(
            f"at step {each.step:,}, {each.by} stepped in. {each}{f' Why: {each.why}' * bool(each.why)}"
            for each in applied(evidence.run.journal)
        ),
    ]
    if broken := (~evidence.run.episodes["reward"].is_finite()).sum():
        notes = [*notes, f"rewards that are NaN or infinite ({broken:,} of them) are left out of every mean"]
    assessment = assess(evidence, detectors)
    keep = recommend(evidence, assessment)
    assessment.findings = [with_checkpoint(finding, keep) for finding in assessment.findings]
    return RunAudit(evidence.run, evidence, assessment, list(dict.fromkeys(evidence.run.notes + notes)), keep)


def _probe_checkpoints(
    run: Run, source: ProbeSource, loader: Loader
) -> tuple[ProbedValues | None, dict[int, HandrailError], list[str]]:
    """The answers; why the checkpoint at each other step gave none; and what was assumed."""
    chosen = np.unique(np.linspace(0, len(run.checkpoints) - 1, min(len(run.checkpoints), MAX_CHECKPOINTS)).round())
    probes, answers, unreadable, notes = None, list[Any](), {}, list[str]()
    # Newest first, because that policy chooses the probes. One network is in memory at a time.
    for index in chosen[::-1]:
        step, path = run.checkpoints[int(index)]
        try:
            policy = loader.load(run.functions.get(step, path))
            if policy.why_no_scores:
                raise Declined(f"{path.name} has no criticality: {policy.why_no_scores}")
        except HandrailError as error:
            unreadable[step] = error
            continue
        if probes is None:
            probes, notes = source.probes_for(run, policy)
            are_q_values = policy.output == "q_values"
        try:
            scores = policy.scores(probes.observations)
            if answers and scores.shape != answers[0][1].shape:
                raise HandrailError("it has other actions than the last checkpoint")
            visited = None if probes.visited is None else policy.scores(probes.visited)
        except HandrailError as error:
            unreadable[step] = HandrailError(f"{path.name}: {error}")
            continue
        answers.append((step, scores, visited, policy.has_finite_weights))
        notes += policy.assumptions
    if probes is None or not answers:
        return None, unreadable, notes

    steps, scores, visited_scores, finite = (np.array(column[::-1]) for column in zip(*answers, strict=True))
    ranked_against = None if probes.visited is None else visited_scores
    return ProbedValues(steps, probes, scores, ranked_against, are_q_values, finite), unreadable, notes


def as_runs(subjects: Sequence[Any], columns: Mapping[str, str]) -> list[Run]:
    if not subjects:
        raise HandrailError("name at least one run to audit")
    paths, runs = [], []
    for subject in subjects:
        if not isinstance(subject, str | os.PathLike):
            runs.append(subject if isinstance(subject, Run) else _of_functions(subject))
        elif re.fullmatch(r"[\w.]{2,}:\w+", os.fspath(subject)) and not Path(subject).exists():
            runs.append(_of_functions(import_named(os.fspath(subject))))
        else:
            paths.append(Path(subject))
    runs = (find_all_runs(paths, columns) if paths else []) + runs
    # Runs from different places may share a name, as every monitor.csv does.
    counts = Counter(run.name for run in runs)
    return [run if counts[run.name] == 1 else replace(run, name=_full_name(run)) for run in runs]


def _full_name(run: Run) -> str:
    leaf = run.name.rpartition("/")[2]
    return run.path.as_posix() if leaf in (run.path.name, run.path.stem) else f"{run.path.as_posix()}/{leaf}"


def _of_functions(subject: Any) -> Run:
    functions = dict(subject) if isinstance(subject, Mapping) else {0: subject}
    are_policies = (callable(each) or hasattr(each, "learn") or isinstance(each, Policy) for each in functions.values())
    if not (functions and all(are_policies) and all(isinstance(step, Integral) for step in functions)):
        raise HandrailError(f"cannot audit a {type(subject).__name__}: give a path, a function, or functions by step")
    name = getattr(subject, "__name__", "functions")
    checkpoints = [Checkpoint(int(step), Path(f"{name}[{step}]")) for step in sorted(functions)]
    return Run(name, Path(name), "function", checkpoints=checkpoints, functions=functions)
