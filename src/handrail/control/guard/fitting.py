"""Fit a guard: explore, learn, explore again under the guard, choose a time scale, and calibrate in closed loop."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from handrail.control.guard.calibration import (
    steps_handed_over,
    threshold_for_episodes,
    threshold_for_steps,
    with_probabilities,
)
from handrail.control.guard.edits import Edits
from handrail.control.guard.learning import TIME_SCALES, Experience, Learner
from handrail.control.guard.model import FALLBACK, FIRST_EDIT, Familiarity, RiskModel
from handrail.control.guard.playing import Plan, Record, alone
from handrail.control.guard.settings import USUAL_BUDGET, GuardSettings
from handrail.control.guard.switch import Chooser, Explorer, Rule, Switch, Switching
from handrail.core.errors import HandrailError
from handrail.evaluation.features import feature_count
from handrail.evaluation.reliability.progress import OnProgress
from handrail.evaluation.reliability.workers import Pool

_MOST_VALUES = 60_000_000
"""Features kept to learn from: 240 MB."""
_NOISE_SHARES, _WANTED_FAILURES = (0.1, 0.2, 0.4), 0.15
_UPDATES, _USUAL_HISTORY = 2500, 3
_FINAL_ROUNDS = (0.04, 0.06, *[0.1] * 4, *[0.2] * 2)
_PRECISION, _TOLERANCE = 0.025, 0.1
"""As shares of the budget: the standard error at which calibration stops, and the most that may be overspent."""


class Trials:
    """Plays plans on seeds that have not been used, in amounts that are shares of the episodes allowed for learning."""

    def __init__(self, pool: Pool, settings: GuardSettings, on_progress: OnProgress) -> None:
        self.pool, self.settings, self.on_progress = pool, settings, on_progress
        self.has_fallback, self.edits = len(pool.player.policies) > 1, Edits(pool.player.copies.action_space)
        self._next_seed = pool.player.settings.first_seed(for_selection=True)  # So `evaluate` never meets them.
        self._mean_length, self._steps, self._shares_calls = 1.0, settings.steps, False
        seeds = self.fresh_seeds(0, fewest=4)
        singly = self.play("Starting", Plan(alone, keeps_features=True), seeds)
        space = pool.player.copies.observation_space
        self._steps = min(settings.steps, _MOST_VALUES // feature_count(space, singly[0].observations[0]))
        policies = pool.player.policies
        self._shares_calls = not any(each.keeps_state for each in policies)
        if self._shares_calls and not policies[0].takes_batches:  # A function may keep state that it does not declare.
            together = self.play("Starting", Plan(alone), seeds)
            self._shares_calls = [each.episode.fingerprint for each in singly] == [
                each.episode.fingerprint for each in together
            ]

    def fresh_seeds(self, share: float, fewest: int = 16) -> range:
        count = max(fewest, round(share * min(self.settings.episodes, self._steps / self._mean_length)))
        self._next_seed += count
        return range(self._next_seed - count, self._next_seed)

    def play(self, stage: str, plan: Plan, seeds: range | float) -> list[Record]:
        seeds, records = seeds if isinstance(seeds, range) else self.fresh_seeds(seeds), list[Any]()
        for [record] in self.pool.play([0], seeds, task=plan._replace(shares_calls=self._shares_calls)):
            records.append(record)
            self.on_progress(stage, len(records), len(seeds))
        self._mean_length = float(np.mean([each.episode.length for each in records]))
        return records

    def calibrated(
        self, stage: str, plan: Plan, rule: Rule, share: float, rounds: Sequence[float], is_final: bool = False
    ) -> Rule:
        """Play under the rule, and move its threshold to what would have spent `share` there, until that is precise."""
        pooled: list[list[Record]] = []
        aim = share
        for size in rounds:
            pooled.append(self.play(stage, plan._replace(chooser_for=Switching(rule)), size))
            records = [each for batch in pooled[len(pooled) // 2 :] for each in batch]  # The first were far off.
            latest, spent = steps_handed_over(pooled[-1]), steps_handed_over(records)
            if len(pooled) > 2 and latest.share - 3 * latest.error > share:
                aim *= max(share / latest.share, 0.7)  # Calling later has only made the calls longer.
            elif latest.share < share:
                aim = min(aim * share / max(latest.share, 1e-9), share)
            rule = rule._replace(threshold=threshold_for_steps(records, rule, aim))
            if len(pooled) > 3 and max(spent.error, abs(spent.share - share) / 2) < _PRECISION * share:
                break
        if is_final and (doubt := 1.645 * spent.error - _TOLERANCE * share) > 0:  # So that it rarely overspends.
            rule = rule._replace(threshold=threshold_for_steps(records, rule, max(aim - doubt, aim / 2)))
        return rule


class Fitted(NamedTuple):
    model: RiskModel
    rule: Rule
    resting_action: Any
    horizon: int
    unhelped: list[Record]
    """Episodes of the policy alone, which the model did not learn from."""
    failures: int
    """That it learned from."""
    noise: float

    @property
    def plan(self) -> Plan:
        return Plan(Switching(self.rule), self.model, self.resting_action)


class Learning(NamedTuple):
    """All that a fit has gathered before its last training, none of which depends on the delay."""

    learner: Learner
    experience: Experience
    unhelped: list[Record]
    familiarity: Familiarity
    failures: int
    noise: float


def learn(trials: Trials) -> Learning:
    unhelped = trials.play("The policy alone", Plan(alone, keeps_features=True), 0.15)
    records, noise = _explore(trials)
    if "failure" not in trials.pool.learned.signals:
        raise HandrailError(trials.pool.player.failure.how_to_give(trials.pool.learned.info_keys))
    trials.on_progress("Learning", 0, 1)
    experience, stage = Experience(records), "Exploring under the guard"
    learner = _learner_for(experience, Experience(unhelped), trials)
    for _ in range(2):
        trials.on_progress("Learning", 0, 1)
        learner.train(experience, _UPDATES)
        familiarity = Familiarity.of(experience.features)
        for scale in TIME_SCALES:
            model, rule = learner.model(scale, familiarity), _rule(trials, scale)._replace(delay=0)
            rule = trials.calibrated(stage, Plan(alone, model), rule, trials.settings.budget or USUAL_BUDGET, [0.01])
            explorer = partial(_explorer, noise / 2, len(trials.edits), trials.has_fallback, rule)
            records += trials.play(stage, Plan(explorer, model, keeps_features=True), 0.1)
        experience = Experience(records)
    familiarity = Familiarity.of(np.vstack([each.features for each in (*records, *unhelped)]))  # type: ignore[misc]
    return Learning(learner, experience, unhelped, familiarity, sum(each.episode.failure for each in records), noise)


def candidates_from(learning: Learning, trials: Trials, resting_action: Any) -> Iterator[Fitted]:
    """A guard for each time scale, roughly calibrated."""
    (learner, experience, unhelped, familiarity, failures, noise), delay = learning, trials.settings.delay
    trials.on_progress("Learning", 0, 1)
    learner.train(experience, 2 * _UPDATES, delay)
    held_out = Experience(unhelped)
    if resting_action is None:
        resting_action = trials.edits.resting_action(learner.risks(held_out)[:, 1, FIRST_EDIT:FALLBACK].mean(axis=0))
    for scale in TIME_SCALES:
        horizon = 2 * scale + delay
        model = with_probabilities(learner.model(scale, familiarity), held_out, horizon)
        fitted = Fitted(model, _rule(trials, scale), resting_action, horizon, unhelped, failures, noise)
        yield with_budget(trials, fitted, 1, [0.01, 0.02, 0.03])


def fit(learning: Learning, trials: Trials, resting_action: Any = None) -> Fitted:
    candidates, seeds = list(candidates_from(learning, trials, resting_action)), trials.fresh_seeds(0.1, fewest=32)
    best = max(candidates, key=lambda each: _worth(trials.play("Choosing a horizon", each.plan, seeds)))
    return with_budget(trials, best, 1, _FINAL_ROUNDS, is_final=True)


def with_budget(
    trials: Trials, fitted: Fitted, multiple: float, rounds: Sequence[float], is_final: bool = False
) -> Fitted:
    """Its threshold set to spend this multiple of the budget."""
    settings = trials.settings
    if settings.disturb:
        plan, wanted = fitted.plan._replace(chooser_for=alone), math.ceil(2 / (multiple * settings.disturb))
        unhelped = trials.play("Calibrating", plan, trials.fresh_seeds(sum(rounds), fewest=wanted))
        if (good := sum(not each.episode.failure for each in unhelped)) < wanted:
            more = min(10 * wanted, wanted * len(unhelped) // max(good, 1))
            unhelped += trials.play("Calibrating", plan, trials.fresh_seeds(0, fewest=more))
        rule = fitted.rule._replace(threshold=threshold_for_episodes(unhelped, min(multiple * settings.disturb, 0.95)))
    else:
        share = min(multiple * (settings.budget or USUAL_BUDGET), 0.95)
        rule = trials.calibrated("Calibrating", fitted.plan, fitted.rule, share, rounds, is_final)
    return fitted._replace(rule=rule)


def _rule(trials: Trials, time_scale: int) -> Rule:
    """One that never calls, to begin from."""
    return Rule(math.inf, trials.settings.delay, max(2, time_scale // 4) if trials.has_fallback else 1)


def _explorer(share: float, edits: int, has_fallback: bool, rule: Rule | None, seed: int) -> Chooser:
    return Explorer(share, edits, has_fallback, rule and Switch(rule), seed)


def _explore(trials: Trials) -> tuple[list[Record], float]:
    """Where failures are rare, noisier actions provoke them."""
    records, level, is_rare = [], 0, False
    for _ in range(4):
        level = min(level + is_rare, len(_NOISE_SHARES) - 1)
        explorer = partial(_explorer, _NOISE_SHARES[level], len(trials.edits), trials.has_fallback, None)
        records += (latest := trials.play("Exploring", Plan(explorer, keeps_features=True), 0.1))
        is_rare = bool(np.mean([each.episode.failure for each in latest]) < _WANTED_FAILURES)
    return records, _NOISE_SHARES[level]


def _learner_for(experience: Experience, held_out: Experience, trials: Trials) -> Learner:
    """It reads a little history only if that predicts clearly better."""
    settings = trials.settings
    lengths = [settings.history] if settings.history else [1, _USUAL_HISTORY]
    learners = [Learner(experience, len(trials.edits), history, settings.seed) for history in lengths]
    if len(learners) > 1:
        for learner in learners:
            learner.train(experience, _UPDATES // 2)
    return min(learners, key=lambda each: each.loss(held_out) * (1.1 if each.history > 1 else 1) + 1e-3 * each.history)


def _worth(records: Sequence[Record]) -> tuple[float, float]:
    """Failures count double, and stalling to avoid them is no cure."""
    episodes = [each.episode for each in records]
    return sum(each.success - 2 * each.failure for each in episodes), sum(each.reward for each in episodes)
