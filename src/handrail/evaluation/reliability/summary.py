"""An evaluation in words, the decision first."""

import math
import re
from collections.abc import Iterable, Iterator

from handrail.core.text import counted, listed, short_number
from handrail.evaluation.reliability.cases import MAX_SAVED
from handrail.evaluation.reliability.disturbances import describe
from handrail.evaluation.reliability.evidence import Assessed, Evidence
from handrail.evaluation.reliability.gate import Gate
from handrail.evaluation.reliability.rare import summary as rare_summary
from handrail.evaluation.reliability.sample import Sample, percent
from handrail.evaluation.reliability.settings import MAX_EPISODES
from handrail.evaluation.reliability.stress import Stressed, breaking_point
from handrail.metrics.bounds import Estimate, worst_tenth

_SEEDS_SHOWN = 3


def headline(evidence: Evidence) -> str:
    sentences = [
        "Interrupted." if evidence.is_interrupted else "",
        f"{evidence.verdict.capitalize()}{' without stress' * bool(evidence.own.stressed)}."
        if evidence.verdict
        else "",
        _what_is_shown(evidence),
        _cases_fixed(evidence),
        _weakest_point(evidence),
    ]
    return " ".join(filter(None, sentences))


def facts(evidence: Evidence) -> Iterator[str]:
    if selection := evidence.selection:
        yield (
            f"{evidence.own.name} did best of {len(selection.samples)}, in "
            f"{counted(sum(map(len, selection.samples)), 'episode')} among them. The figures here are from fresh seeds."
        )
    if evidence.rare:
        yield from rare_summary.facts(evidence.rare)
    if changes := evidence.changes:
        fixed, broken = changes
        seeds = f" (seeds {', '.join(map(str, broken[:_SEEDS_SHOWN]))}{', ...' * (len(broken) > _SEEDS_SHOWN)})"
        yield f"On the same seeds, {len(fixed):,} are fixed and {len(broken):,} newly broken{seeds * bool(broken)}."
    for kind, levels in evidence.own.stressed.items():
        sentence = f"{kind}: {_breaking_point(evidence.own, levels)}."
        if (other := evidence.other) and kind in other.stressed:
            sentence += f" {other.name}: {_breaking_point(other, other.stressed[kind])}."
        yield sentence
    if saved := evidence.saved:
        limit = ", the most that are kept" * (len(saved) == MAX_SAVED)
        yield f"Saved {counted(len(saved), 'failure')}{limit}. To see one: handrail replay {typical_case(evidence)}"


def typical_case(evidence: Evidence) -> str:
    seed = evidence.failure_kinds[0].seeds[0] if evidence.failure_kinds else -1
    return str(evidence.saved_by_seed.get(seed, evidence.saved[0]))


def not_checked(evidence: Evidence) -> Iterator[str]:
    yield from (words for name, words in evidence.missing_signals.items() if name in _needed_signals(evidence))
    if evidence.rare and "failure" in evidence.signals:
        yield from rare_summary.not_checked(evidence.rare)
    episodes = evidence.own.sample.episodes
    if len(episodes) > 1 and _is_one_episode(evidence):
        yield (
            "Every seed gave the same episode, so the bounds hold for that one start alone. If the environment should "
            "vary, call super().reset(seed=seed) and draw from self.np_random. If not, add --no-check-seeds."
        )
    if stale := sum(rerun.outcome == "out of date" for rerun in evidence.reruns):
        yield (
            f"The saved actions no longer fail as they did in {counted(stale, 'case')}, so the environment or the "
            "failure signal has changed, and the policy gets no credit for them."
        )


def notes(evidence: Evidence) -> Iterator[str]:
    gate, settings = evidence.gate, evidence.settings
    if gate and gate.is_approximate:
        yield "The test of reward is approximate. --reward-range makes it exact."
    yield from (words for name, words in evidence.missing_signals.items() if name not in _needed_signals(evidence))
    if not settings.check_seeds:
        yield "Seeds were not checked, so an episode may not repeat."
    yield from evidence.notes


def _needed_signals(evidence: Evidence) -> list[str]:
    return ["failure", *(evidence.gate.missing_signals if evidence.gate else ())]


def bounded(estimate: Estimate | None, is_rate: bool = True) -> str:
    if not estimate:
        return "unknown"
    value, low, high = map(percent if is_rate else short_number, estimate)
    return f"{value} [{low}, {high}]"


def outcomes_of(sample: Sample) -> dict[str, str]:
    return {
        "Success": bounded(sample.rate("success")),
        "Failure": bounded(sample.rate("failure")),
        "Timeout": bounded(sample.rate("timeout")),
        "Mean reward": bounded(sample.reward, is_rate=False),
        "Worst tenth": short_number(worst_tenth(sample.values("reward"))),
    }


def _is_one_episode(evidence: Evidence) -> bool:
    is_alike = len({episode.fingerprint for episode in evidence.own.sample.episodes}) == 1
    return is_alike and evidence.settings.check_seeds and not evidence.draws_by_seed


def _what_is_shown(evidence: Evidence) -> str:
    gate, rare, sample = evidence.gate, evidence.rare, evidence.own.sample
    if not (rare and "failure" in evidence.signals):
        return _decision(gate) if gate else _bound(sample)
    if gate and gate.is_refuted:
        limit = percent(evidence.settings.max_failure_rate or 1)
        return f"{rare_summary.headline(rare)} That is above the limit of {limit}."
    if gate:
        only_plain = (
            " A gate passes only on plain episodes." if gate.verdict == "undecided" and not rare.distrust else ""
        )
        return f"{_decision(gate)} {rare_summary.headline(rare)}{only_plain}"
    if not evidence.rare_rate:
        return f"{_bound(sample)} {rare_summary.headline(rare)}"
    bound = _failed_in(rare.plain_failures, rare.plain, "plain episode", sample) if rare.distrust else ""
    return " ".join(
        filter(None, [rare_summary.headline(rare), bound, f"It {_worth(sample)}." if sample.episodes else ""])
    )


def _decision(gate: Gate) -> str:
    by_outcome = {
        name: [each for each in gate.conditions if gate.outcome_of(each) == name] for name in ("fail", "undecided")
    }
    shown = f"{counted(gate.episodes, 'episode')} show, with {100 * gate.confidence:g}% confidence, that"
    if by_outcome["fail"]:
        return f"{shown} {_all_of(each.denial for each in by_outcome['fail'])}."
    if not by_outcome["undecided"]:
        unless = ", unless a huge loss is too rare to have shown" * gate.is_approximate
        return f"{shown} {_all_of(each.claim for each in gate.conditions)}{unless}."
    if lacking := gate.missing_signals:
        return f"The environment gave no {listed(lacking, 'or')} signal, so the gate cannot be checked."
    if gate.has_one_episode:
        return "Every seed gave the same episode, which shows nothing about any other."
    claims = _all_of(each.claim for each in by_outcome["undecided"])
    unknown = f"{counted(gate.episodes, 'episode')} cannot tell whether {claims}."
    if (more := gate.episodes_needed) > MAX_EPISODES:
        return f"{unknown} It measures right at the limit, so many more episodes may not tell either."
    step = 10 ** max(0, int(math.log10(max(more, 1))) - 1)
    more = math.ceil(more / step) * step
    return f"{unknown} About {more:,} more would, if the rates hold: --episodes {gate.episodes + more}."


def _all_of(claims: Iterable[str]) -> str:
    """The same thing said of both rates is said once."""
    return re.sub(
        r"the success rate is (.+), and the failure rate is \1$",
        r"the success and failure rates are \1",
        ", and ".join(claims),
    )


def _bound(sample: Sample) -> str:
    if not sample.episodes or not sample.reward:
        return ""
    if not sample.rate("failure"):
        return f"Over {counted(len(sample), 'episode')} it {_worth(sample)}. How often it fails is unknown."
    return f"{_failed_in(int(sample.values('failure').sum()), len(sample), 'episode', sample)} It {_worth(sample)}."


def _failed_in(failures: int, count: int, noun: str, sample: Sample) -> str:
    rate = sample.rate("failure")
    assert rate
    return (
        f"It failed in {failures:,} of {counted(count, noun)}, so its failure rate is at most {percent(rate.high)} "
        f"({100 * sample.confidence:g}% confidence)."
    )


def _worth(sample: Sample) -> str:
    if success := sample.rate("success"):
        return f"succeeds in {percent(success.value)}"
    return f"earns {sample.mean_in_words('reward')} on average"


def _cases_fixed(evidence: Evidence) -> str:
    if not evidence.case_count:
        return ""
    fixed = [rerun.episode for rerun in evidence.reruns if rerun.outcome == "fixed"]
    if len(evidence.reruns) < evidence.case_count:
        played = f"{len(evidence.reruns):,} of {evidence.case_count:,}"
        return f"Saved cases: {played} were played, and {len(fixed):,} of those are fixed."
    stalled = sum(episode.timeout for episode in fixed)
    return (
        f"Saved cases: {len(fixed):,} of {evidence.case_count:,} fixed"
        + f", {stalled:,} of them by lasting to the time limit" * bool(stalled)
        + "."
    )


def _breaking_point(assessed: Assessed, levels: list[Stressed]) -> str:
    assert assessed.unstressed
    return breaking_point(levels, assessed.unstressed)


def _weakest_point(evidence: Evidence) -> str:
    """Where it breaks and the other policy does not, or else where it breaks at the mildest of the levels tried."""
    own, other = evidence.own, evidence.other
    if not own.stressed:
        return ""
    breaks = []
    for kind, levels in own.stressed.items():
        others = other.stressed.get(kind, []) if other else []
        for index, each in enumerate(levels):
            if each.standing == "breaks":
                breaks.append((not any(one.standing == "holds" for one in others[index : index + 1]), index, each))
    if not breaks:
        is_sure = all(each.standing == "holds" for levels in own.stressed.values() for each in levels)
        return (
            "No stress that was tried made it worse."
            if is_sure
            else "No stress was shown to break it, but some results are unclear."
        )
    is_shared, _, weakest = min(breaks, key=lambda each: each[:2])
    sentence = f"Under {weakest.kind}: {_breaking_point(own, own.stressed[weakest.kind])}."
    if other and not is_shared:
        sentence += f" But {other.name} holds at {describe(weakest.kind, weakest.level)}."
    more = len({each.kind for *_, each in breaks}) - 1
    return sentence + f" It also breaks under {counted(more, 'other kind')} of stress." * bool(more)
