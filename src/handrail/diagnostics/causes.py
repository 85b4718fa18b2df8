"""Put a run's findings in the order in which to deal with them: its cause first, and the symptoms under it."""

from dataclasses import replace

import polars as pl

from handrail.core.finding import Finding, rank
from handrail.diagnostics.detectors.detector import Suspect
from handrail.diagnostics.detectors.not_learning import FEWEST_STEPS
from handrail.diagnostics.evidence import Evidence

SET_UP = ("bad-observations", "bad-updates", "bad-actions", "bad-episodes")
_REWARD = ("reward-hacking", "self-termination", "curiosity-dominance")
# Is the set-up broken, is it learning the right thing, and is it learning at all.
CAUSES = (*SET_UP, *_REWARD, "evaluation-gap", "not-learning")
_BEHAVIOURS = ("recklessness", "frequent-failures", "timidity", "hesitation", "aloofness")
_SYMPTOMS = (*_BEHAVIOURS, "not-learning", "regression", "instability", "unlearning", "divergence")
_EXPLAINS = {
    **dict.fromkeys(SET_UP, (*_SYMPTOMS, "bad-updates", "bad-actions", "self-termination", "evaluation-gap")),
    "divergence": (*_SYMPTOMS, "bad-updates", "bad-actions", "evaluation-gap", *_REWARD),
    **dict.fromkeys(_REWARD, (*_BEHAVIOURS, "not-learning", "regression", "self-termination")),
    "not-learning": _BEHAVIOURS,
}


def in_order(findings: list[Finding], evidence: Evidence) -> list[Finding]:
    findings = _with_suspects_settled(findings, evidence)
    findings.sort(key=lambda finding: -rank(finding.severity))
    causes = [each for each in findings if each.severity != "info" and (each.kind in CAUSES or _is_traced(each))]
    if not causes:
        return findings
    lead = min(causes, key=_precedence)
    others = [each for each in findings if each is not lead]
    explained = [each.kind in _EXPLAINS.get(lead.kind, ()) for each in others]
    symptoms = [_under(lead, each) for each, is_symptom in zip(others, explained, strict=True) if is_symptom]
    return [lead, *symptoms, *(each for each, is_symptom in zip(others, explained, strict=True) if not is_symptom)]


def _with_suspects_settled(findings: list[Finding], evidence: Evidence) -> list[Finding]:
    """A suspect is blamed where there is harm that nothing certain explains, and let go where the task is solved."""
    is_solved = evidence.progress.is_solved
    certain = [each for each in findings if not isinstance(each, Suspect)]
    if is_solved:
        certain = [_as_note(each) if _may_be_harmless(each) else each for each in certain]
    alarms = [each for each in certain if each.severity != "info"]
    harms = {each.kind for each in alarms} & {*_SYMPTOMS, "evaluation-gap"}
    if evidence.progress.has_learned:  # Then these come of its task and its rewards, more likely than of its settings.
        harms -= {"frequent-failures", "unlearning"}
    is_harmed = bool(harms)
    is_harmed |= evidence.run.status in (None, "finished") and _has_stopped_short(evidence)
    if any(each.kind in (*SET_UP, *_REWARD) or _is_traced(each) for each in alarms) or (is_solved and not is_harmed):
        return certain
    suspects = [Finding(**vars(each)) for each in findings if isinstance(each, Suspect)]
    return certain + (suspects if is_harmed else [_as_note(each) for each in suspects])


def _has_stopped_short(evidence: Evidence) -> bool:
    is_short = evidence.progress.is_poor and evidence.run.last_step >= FEWEST_STEPS
    return is_short and not evidence.history.is_rising(pl.col("reward"), 0)


def _may_be_harmless(finding: Finding) -> bool:
    """A blind agent can succeed by its own noise, and a deviation that explodes goes on to NaN."""
    is_of_the_trainer = finding.kind in ("bad-updates", "bad-actions")
    return finding.severity == "warning" and is_of_the_trainer and "deviation" not in finding.evidence


def _as_note(finding: Finding) -> Finding:
    return replace(finding, severity="info", message=f"{finding.message} No harm from it is seen.")


def _is_traced(finding: Finding) -> bool:
    """A blow-up that began in the environment's reward."""
    return finding.kind == "divergence" and finding.evidence.get("source") in ("term", "reward")


def _precedence(finding: Finding) -> tuple[int, int, int]:
    if _is_traced(finding):
        return 0, 0, 0
    # A time limit that is reported as a termination seldom does the most harm.
    is_mild = "terminations" in finding.evidence
    tier = 1 if finding.kind in SET_UP and not is_mild else 2 if finding.kind in _REWARD else 3
    return tier, -rank(finding.severity) * (tier == 1), CAUSES.index(finding.kind)


def _under(cause: Finding, symptom: Finding) -> Finding:
    """How an agent that has not learned behaves is a clue, so there a symptom keeps its advice."""
    advice = symptom.next_step if cause.kind == "not-learning" else f"Put {cause.kind} right first."
    return replace(symptom, next_step=advice, cause=cause.kind)
