"""A release gate: conditions that are tested after every episode, until the answer is known."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from handrail.core.errors import HandrailError
from handrail.evaluation.reliability.episodes import Episode, Learned
from handrail.evaluation.reliability.sample import Measure
from handrail.evaluation.reliability.settings import EvaluationSettings
from handrail.metrics.sequential import MeanTest, RateTest

Verdict = Literal["pass", "fail", "undecided"]

_TIE = 1e-12


@dataclass
class Condition:
    """Two one-sided tests. `values` gives each its number, from the policy's episode and any other policy's."""

    measure: Measure
    claim: str
    denial: str
    proof: RateTest | MeanTest
    disproof: RateTest | MeanTest
    values: Callable[..., tuple[float, float]]
    is_comparison: bool = False
    is_refuted: bool = False
    """By other evidence than these episodes."""

    @property
    def outcome(self) -> Verdict:
        if self.is_refuted or self.disproof.is_shown:
            return "fail"
        return "pass" if self.proof.is_shown else "undecided"


class Gate:
    """It passes when every condition is shown, and so wrongly no more often than one of them does.

    Any one can fail it, so there they share the error rate.
    """

    def __init__(
        self, settings: EvaluationSettings, against: str | None, learned: Learned, named: Iterable[str] = ()
    ) -> None:
        """`named` are the signals that the user gave. One that never appears may be misspelt."""
        self._named, self._successes = set(named), 0
        self._settings, self._learned, self.episodes, self.confidence = settings, learned, 0, settings.confidence
        limits = (settings.max_failure_rate, settings.min_success_rate, settings.min_reward)
        self._alpha = 1 - settings.confidence
        self._shared_alpha = self._alpha / (sum(limit is not None for limit in limits) + 3 * bool(against))
        self._all = [*self._limits(), *(self._comparisons(against) if against else ())]
        self._first: tuple[float, ...] | None = None
        self._have_varied = False

    def add(self, *episodes: Episode) -> None:
        self.episodes += 1
        self._successes += any(episode.success for episode in episodes)
        for episode in episodes:
            self._check_range(episode)
        for condition in self._all:
            one, other = condition.values(*episodes)
            condition.proof.add(one)
            condition.disproof.add(other)
        marks = episodes[0].fingerprint
        self._first = self._first or marks
        self._have_varied |= marks != self._first

    def refute_failure_limit(self) -> None:
        next(each for each in self._all if each.measure == "failure" and not each.is_comparison).is_refuted = True

    @property
    def is_refuted(self) -> bool:
        return any(each.is_refuted for each in self._all)

    @property
    def conditions(self) -> list[Condition]:
        """Policies are compared on the outcomes that are reported, and on reward if neither often succeeds."""
        signals = self._learned.signals
        compared = signals if self._successes > self.episodes / 10 else {*signals, "reward"}
        return [each for each in self._all if not each.is_comparison or each.measure in compared]

    def outcome_of(self, condition: Condition) -> Verdict:
        cannot_pass = self.has_one_episode or self._named - self._learned.signals.keys()
        if self._lacks_signal(condition) or (condition.outcome == "pass" and cannot_pass):
            return "undecided"
        return condition.outcome

    @property
    def missing_signals(self) -> list[str]:
        lacking = {each.measure for each in self.conditions if self._lacks_signal(each)}
        return sorted(lacking | (self._named - self._learned.signals.keys()))

    def _lacks_signal(self, condition: Condition) -> bool:
        return condition.measure != "reward" and condition.measure not in self._learned.signals

    @property
    def has_one_episode(self) -> bool:
        """Every seed gave the same episode, and nothing was drawn from it, so more of them are no more evidence."""
        is_fixed = not (self._have_varied or self._learned.draws_by_seed)
        return is_fixed and self._settings.check_seeds and self.episodes > 1

    @property
    def is_approximate(self) -> bool:
        return not self._settings.reward_range and any(each.measure == "reward" for each in self.conditions)

    @property
    def is_over(self) -> bool:
        conditions = self.conditions
        has_failed = any(self.outcome_of(each) == "fail" for each in conditions)
        return has_failed or all(each.outcome != "undecided" for each in conditions)

    @property
    def verdict(self) -> Verdict:
        return worst_of(*map(self.outcome_of, self.conditions))

    @property
    def episodes_needed(self) -> float:
        """About how many more would decide it, if the rates are what they seem."""
        undecided = [each for each in self.conditions if each.outcome == "undecided"]
        to_pass = max(each.proof.trials_needed() for each in undecided)
        needed = min(to_pass, *(each.disproof.trials_needed() for each in undecided))
        return max(needed - self.episodes, self.episodes / 4)

    def _limits(self) -> Iterator[Condition]:
        settings = self._settings
        if (limit := settings.max_failure_rate) is not None:
            words = f"the failure rate is {{}} {100 * limit:g}%"
            yield Condition(
                "failure",
                words.format("below"),
                words.format("above"),
                *self._rate_tests(limit),
                lambda own, *_: (own.failure, not own.failure),
            )
        if (limit := settings.min_success_rate) is not None:
            words = f"the success rate is {{}} {100 * limit:g}%"
            yield Condition(
                "success",
                words.format("above"),
                words.format("below"),
                *self._rate_tests(1 - limit),
                lambda own, *_: (not own.success, own.success),
            )
        if (floor := settings.min_reward) is not None:
            words, reach = f"mean reward is {{}} {floor:g}", settings.reward_range
            yield Condition(
                "reward",
                words.format("above"),
                words.format("below"),
                *self._mean_tests(reach and (reach[0] - floor, reach[1] - floor)),
                lambda own, *_: _both_ways(own.reward - floor),
            )

    def _comparisons(self, other: str) -> Iterator[Condition]:
        margin, reach = self._settings.margin, self._settings.reward_range

        def compare(
            measure: Measure, unit: str, limits: tuple[float, float] | None, gain: Callable[..., float]
        ) -> Condition:
            noun = "mean reward" if measure == "reward" else f"the {measure} rate"
            size = f"{100 * margin:g}{unit}"
            return Condition(
                measure,
                f"{noun} is no worse than {other}'s (within {size})" if margin else f"{noun} is better than {other}'s",
                f"{noun} is worse than {other}'s" + f", by over {size}" * bool(margin),
                *self._mean_tests(limits),
                lambda own, others: _both_ways(gain(own, others)),
                is_comparison=True,
            )

        def reward_gain(own: Episode, others: Episode) -> float:
            # A tie is within any margin, even at a reward of 0.
            return own.reward - others.reward + margin * abs(others.reward) or margin * _TIE

        rates = margin - 1, margin + 1
        yield compare("success", " points", rates, lambda own, others: own.success - others.success + margin)
        yield compare("failure", " points", rates, lambda own, others: others.failure - own.failure + margin)
        rewards = reach and (reach[0] - reach[1], reach[1] - reach[0] + margin * max(map(abs, reach)))
        yield compare("reward", "%", rewards, reward_gain)

    def _rate_tests(self, limit: float) -> tuple[RateTest, RateTest]:
        most = self._settings.most_for_gate
        return RateTest(limit, most, self._alpha), RateTest(1 - limit, most, self._shared_alpha)

    def _mean_tests(self, limits: tuple[float, float] | None) -> tuple[MeanTest, MeanTest]:
        lowest, highest = limits or (None, None)
        return MeanTest(lowest, self._alpha), MeanTest(highest and -highest, self._shared_alpha)

    def _check_range(self, episode: Episode) -> None:
        low, high = self._settings.reward_range or (-math.inf, math.inf)
        if not low <= episode.reward <= high:
            raise HandrailError(
                f"the episode with seed {episode.seed} earned {episode.reward:g}, outside the reward range of "
                f"{low:g} to {high:g}"
            )


def worst_of(*verdicts: Verdict) -> Verdict:
    return "fail" if "fail" in verdicts else "undecided" if "undecided" in verdicts else "pass"


def _both_ways(value: float) -> tuple[float, float]:
    return value, -value
