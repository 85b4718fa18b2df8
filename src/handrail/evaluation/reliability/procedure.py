"""The course of an evaluation: choose a checkpoint, judge it on fresh seeds, rerun its cases, and stress it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from handrail.core.errors import HandrailError
from handrail.core.signals import SignalSource
from handrail.core.user_code import import_path_of
from handrail.evaluation.loop import Decision
from handrail.evaluation.reliability.candidates import Candidate
from handrail.evaluation.reliability.cases import CaseWriter, rerun_cases
from handrail.evaluation.reliability.disturbances import feature_names, needs_spread
from handrail.evaluation.reliability.episodes import Episode, Job, Learned, Setup
from handrail.evaluation.reliability.evidence import Assessed, Evidence
from handrail.evaluation.reliability.gate import Gate
from handrail.evaluation.reliability.grouping import MOST_GROUPED, group_failures
from handrail.evaluation.reliability.progress import OnProgress
from handrail.evaluation.reliability.rare.search import RareSearch
from handrail.evaluation.reliability.rare.splitting import Found
from handrail.evaluation.reliability.sample import Sample
from handrail.evaluation.reliability.selection import select
from handrail.evaluation.reliability.settings import MOST_RARE_CASES, USUAL_EPISODES, EvaluationSettings
from handrail.evaluation.reliability.stress import Sweep, judge, plan_sweeps
from handrail.evaluation.reliability.workers import Pool, open_pool
from handrail.io.cases import Case, Stress

_SPREAD_EPISODES = 8
_NOT_REPEATED = "A failure that the search found did not happen again from its seed and actions, and was not saved."


class Request(NamedTuple):
    candidates: Sequence[Candidate]
    against: Candidate | None
    env: Any
    success: SignalSource
    failure: SignalSource
    settings: EvaluationSettings
    stress: Any
    cases: Sequence[tuple[Path, Case]]
    save_failures: Path | None
    may_stop: bool = True
    """A gate stops as soon as it knows."""

    @property
    def has_gate(self) -> bool:
        return self.settings.has_limits or self.against is not None

    @property
    def is_for_cases_alone(self) -> bool:
        asks_more = self.has_gate or self.settings.episodes or self.settings.rare or self.stress or self.save_failures
        return bool(self.cases) and not asks_more and len(self.candidates) == 1

    def setup_for(self, candidates: Sequence[Candidate]) -> Setup:
        return Setup([each.policy for each in candidates], self.env, self.success, self.failure, self.settings)


def gather_evidence(request: Request, on_progress: OnProgress) -> Evidence:
    """Ctrl-C gives what has been found so far, if anything has."""
    settings, diverged = (
        request.settings,
        [each.name for each in request.candidates if not each.policy.has_finite_weights],
    )
    if len(diverged) == len(request.candidates):
        raise HandrailError(f"{diverged[-1]} has NaN or infinite weights")
    request = request._replace(candidates=[each for each in request.candidates if each.name not in diverged])
    evidence = Evidence(settings, Assessed(request.candidates[0].name, Sample([], Learned(), settings.confidence)))
    evidence.env, evidence.case_count = _name_of(request.env), len(request.cases)
    evidence.notes += [f"{name} was left out: it has NaN or infinite weights." for name in diverged]
    try:
        if request.is_for_cases_alone:
            _rerun_cases(request, request.candidates[0], evidence, on_progress)
        else:
            setup = request.setup_for([*request.candidates, *filter(None, [request.against])])
            with open_pool(setup, may_stop=request.has_gate and request.may_stop) as pool:
                _Procedure(request, setup, pool, evidence, on_progress).carry_out()
    except KeyboardInterrupt:
        if not (evidence.own.sample.episodes or evidence.reruns or evidence.rare_rate):
            raise
        evidence.is_interrupted = True
    return evidence


def _name_of(env: Any) -> str | None:
    if isinstance(env, Mapping):
        return env["name"]
    return env if isinstance(env, str) else import_path_of(env) or getattr(getattr(env, "spec", None), "id", None)


def _rerun_cases(request: Request, candidate: Candidate, evidence: Evidence, on_progress: OnProgress) -> None:
    for rerun, steps in rerun_cases(request.cases, request.setup_for([candidate])):
        evidence.reruns.append(rerun)
        evidence.steps += steps
        on_progress("Cases", len(evidence.reruns), len(request.cases))


class _Procedure:
    def __init__(self, request: Request, setup: Setup, pool: Pool, evidence: Evidence, on_progress: OnProgress) -> None:
        self._request, self._pool, self._evidence, self._on_progress = request, pool, evidence, on_progress
        self._settings = settings = request.settings
        self._sweeps = plan_sweeps(request.stress, pool.player.copies)
        self._writer = request.save_failures and CaseWriter(request.save_failures, setup, pool.player)
        self._most = settings.most_for_gate if request.has_gate else settings.episodes or USUAL_EPISODES
        self._seeds = range(settings.first_seed(), settings.first_seed() + self._most)
        self._judged = [0, len(request.candidates)] if request.against else [0]
        """The policy's place among the players' policies, and that of the one it is against."""
        self._played: list[tuple[Episode, ...]] = []
        self._rare_failures: list[Episode] = []

    def carry_out(self) -> None:
        try:
            if len(self._request.candidates) > 1:
                self._choose()
            if self._settings.rare:
                self._search()
            self._judge()
            _rerun_cases(self._request, self._chosen, self._evidence, self._on_progress)
            if self._sweeps:
                self._stress()
            self._pool.settle()
        finally:
            self._sum_up()

    @property
    def _chosen(self) -> Candidate:
        return self._request.candidates[self._judged[0]]

    def _sample(self, episodes: Sequence[Episode], most: int | None = None) -> Sample:
        return Sample(episodes, self._pool.learned, self._settings.confidence, most)

    def _play(self, stage: str, policies: Sequence[int], seeds: range, **options: Any) -> Iterator[tuple[Episode, ...]]:
        self._on_progress(stage, 0, len(seeds))
        for done, episodes in enumerate(self._pool.play(policies, seeds, **options), 1):
            if self._writer:
                self._writer.save(episodes[0], self._chosen.source, options.get("stress"))
            for episode in episodes:
                episode.trace = None
            yield episodes
            self._on_progress(stage, done, len(seeds))

    def _choose(self) -> None:
        first, candidates = self._settings.first_seed(for_selection=True), self._request.candidates

        def play(left: list[int], start: int, stop: int) -> list[tuple[Episode, ...]]:
            return list(self._play(f"Choosing among {len(left)}", left, range(first + start, first + stop)))

        self._evidence.selection = select(len(candidates), play, self._sample, self._settings.margin)
        self._evidence.candidates = [each.name for each in candidates]
        self._judged[0] = self._evidence.selection.best
        self._evidence.own.name = self._chosen.name

    def _search(self) -> None:
        search = RareSearch(self._pool, self._judged[0], self._play_again, self._on_progress, self._request.has_gate)
        self._evidence.rare = search.estimate
        self._open_gate()  # So that after Ctrl-C it is undecided, and not absent.
        search.run()
        if not self._request.has_gate:
            self._most = search.plain_episodes or USUAL_EPISODES
        elif search.estimate.is_above(self._settings.max_failure_rate or 1):
            self._most = min(self._most, USUAL_EPISODES)
        self._seeds = range(self._seeds.start, self._seeds.start + self._most)

    def _play_again(self, found: Found) -> None:
        """To the end of its episode, as a case must be."""
        if len(self._rare_failures) >= MOST_RARE_CASES:
            return

        def repeat(decision: Decision) -> None:
            if decision.number < len(found.actions):
                decision.actions[0] = found.actions[decision.number]

        player = self._pool.player
        job = Job(0, [found.seed], reseeds=found.reseeds)
        [episode] = player.play_together(player.policies[self._judged[0]], job, math.inf, repeat)
        if episode.failure:
            self._rare_failures.append(episode)
            if self._writer:
                self._writer.save(episode, self._chosen.source, reseeds=found.reseeds)
        elif _NOT_REPEATED not in self._evidence.notes:
            self._evidence.notes.append(_NOT_REPEATED)

    def _open_gate(self) -> None:
        against = self._request.against
        if against:
            self._evidence.other = Assessed(against.name, self._sample([]))
        if self._request.has_gate:
            named = [name for name in ("success", "failure") if getattr(self._request, name) is not None]
            self._evidence.gate = Gate(self._settings, against and against.name, self._pool.learned, named)

    def _judge(self) -> None:
        evidence, failures = self._evidence, 0
        self._open_gate()
        if evidence.gate and evidence.rare and evidence.rare.is_above(self._settings.max_failure_rate or 1):
            evidence.gate.refute_failure_limit()
        for episodes in self._play("Episodes", self._judged, self._seeds, traces_failures=bool(self._writer)):
            self._played.append(episodes)
            failures += episodes[0].failure
            for episode in episodes[failures <= MOST_GROUPED :]:
                episode.last_features = None
            if evidence.gate:
                evidence.gate.add(*episodes)
                if self._request.may_stop and evidence.gate.is_over and not evidence.gate.is_refuted:
                    return

    def _stress(self) -> None:
        seeds = self._seeds[:USUAL_EPISODES] if self._request.has_gate else self._seeds
        played = self._played[: len(seeds)]
        if len(played) < len(seeds):  # From the start, so that each seed shares its batch with the same others.
            played = list(self._play("Without stress", self._judged, seeds))
        unstressed = list(zip(*played, strict=True))
        scales = any(needs_spread(sweep.kind) for sweep in self._sweeps)
        spread = self._spread(seeds[:_SPREAD_EPISODES]) if scales else ()
        for sweep in self._sweeps:
            self._sweep(sweep, seeds, spread, unstressed)

    def _spread(self, seeds: range) -> tuple[float, ...]:
        episodes = [each for [each] in self._play("Features' spread", self._judged[:1], seeds, measures_spread=True)]
        mean, square = sum(each.moments for each in episodes) / np.sum([each.length + 1 for each in episodes])
        return tuple(np.nan_to_num(np.sqrt((square - mean**2).clip(0))))

    def _sweep(
        self, sweep: Sweep, seeds: range, spread: tuple[float, ...], unstressed: Sequence[Sequence[Episode]]
    ) -> None:
        is_scaled, assessed = needs_spread(sweep.kind), self._evidence.assessed
        for level in sweep.levels:
            stress = Stress(kind=sweep.kind, level=level, spread=spread if is_scaled else ())
            stage = f"{sweep.kind} {level:g}"
            played = self._play(stage, self._judged, seeds, stress=stress, traces_failures=bool(self._writer))
            for each, episodes, plain in zip(assessed, zip(*played, strict=True), unstressed, strict=True):
                each.unstressed = self._sample(plain)
                each.stressed.setdefault(sweep.kind, []).append(judge(stress, self._sample(episodes), each.unstressed))
            are_broken = (any(one.standing == "breaks" for one in each.stressed[sweep.kind]) for each in assessed)
            if sweep.stops_at_break and all(are_broken):
                return

    def _sum_up(self) -> None:
        evidence, learned, player, settings = self._evidence, self._pool.learned, self._pool.player, self._settings
        could_stop = (self._request.has_gate and self._request.may_stop) or len(self._played) < self._most
        for index, each in enumerate(evidence.assessed):
            each.sample = self._sample(
                [episodes[index] for episodes in self._played], self._most if could_stop else None
            )
        if gate := evidence.gate:
            shown = {(each.measure, each.outcome) for each in gate.conditions if not each.is_comparison}
            if ("failure", "pass") in shown:
                evidence.own.sample.narrow("failure", high=settings.max_failure_rate or 1)
            if ("success", "pass") in shown:
                evidence.own.sample.narrow("success", low=settings.min_success_rate or 0)
        if evidence.rare:
            evidence.rare.check_against(sum(each[0].failure for each in self._played), len(self._played))
        if "failure" in learned.signals and (rate := evidence.rare_rate):
            evidence.own.sample.replace_failure_rate(rate)
        evidence.steps += learned.steps
        evidence.signals, evidence.draws_by_seed = dict(learned.signals), learned.draws_by_seed
        unseen = (outcome for outcome in (player.failure, player.success) if outcome.name not in learned.signals)
        evidence.missing_signals = {outcome.name: outcome.how_to_give(learned.info_keys) for outcome in unseen}
        failures = [episode for episode in evidence.own.sample.episodes if episode.failure] + self._rare_failures
        has_features = any(episode.last_features is not None for episode in failures[:1])
        evidence.failure_kinds = group_failures(
            failures, feature_names(player.copies.observation_space) if has_features else []
        )
        evidence.notes += [
            f"{each[0].upper()}{each[1:]}." for each in self._chosen.policy.assumptions if "probe" not in each
        ]
        if self._writer:
            evidence.saved, evidence.saved_by_seed = self._writer.paths, self._writer.by_seed
