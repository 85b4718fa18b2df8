"""The course of a search for rare failures: a pilot, rounds that learn where they lie, and then the estimate."""

import math
from collections.abc import Callable, Iterator
from itertools import count

import numpy as np

from handrail.evaluation.features import MAX_FEATURES, encode
from handrail.evaluation.reliability.episodes import Job
from handrail.evaluation.reliability.progress import OnProgress
from handrail.evaluation.reliability.rare import cells, margins
from handrail.evaluation.reliability.rare.cells import ChainRisk, Sparsity, varying_features
from handrail.evaluation.reliability.rare.estimate import RareEstimate
from handrail.evaluation.reliability.rare.importance import Calibration, Importance
from handrail.evaluation.reliability.rare.margins import Nearness
from handrail.evaluation.reliability.rare.scores import Novelty, Risk, Score
from handrail.evaluation.reliability.rare.splitting import Batch, Found, Splitting
from handrail.evaluation.reliability.rare.trees import FAILED, Trees
from handrail.evaluation.reliability.workers import Pool
from handrail.evaluation.snapshots import COPY_TEST_STEPS, can_be_copied

_PILOT, _COMMON_FAILURES, _NOISE_TRIALS, _PRECISE_FAILURES = 64, 4, 8, 100
_ROUND_SHARE, _FEWEST_ROUNDS, _ROUNDS_WITH_CELLS, _MOST_ROUNDS, _ROUNDS_OF_RISK = 0.04, 7, 12, 15, 3
_BATCHES_A_ROUND, _BATCHES, _MOST_VALUES, _MOST_STATES = 2, 40, 100_000_000, 1_500_000


class RareSearch:
    """Fills in `estimate` as it goes, so that an interrupted search keeps what it has found."""

    def __init__(
        self, pool: Pool, policy: int, on_found: Callable[[Found], None], on_progress: OnProgress, has_gate: bool
    ) -> None:
        self._has_gate = has_gate
        self._pool, self._player, self._settings = pool, pool.player, pool.player.settings
        self._policy, self._on_found, self._on_progress = policy, on_found, on_progress
        self.estimate = RareEstimate(self._settings.confidence, why_plain="The search was cut short")
        self.plain_episodes: int | None = None
        """How many to play, if plain sampling should take the search's place."""
        self._first_step, self._next_seed = pool.learned.steps, self._settings.first_rare_seed
        self._rng, self._budget = np.random.default_rng([self._settings.seed, 11]), 0
        self._rounds: list[tuple[Importance, int]] = []
        self._trees, self._densities = Trees(np.zeros((0, 1)), np.zeros(0, int), np.zeros(0, int)), np.zeros(0)

    def run(self) -> None:
        try:
            if self._pilot():
                importance, steps_a_seed = self._learn()
                self._estimate(importance, steps_a_seed)
        finally:
            self.estimate.steps = self._steps

    @property
    def _steps(self) -> int:
        return self._pool.learned.steps - self._first_step

    def _pilot(self) -> bool:
        """Returns whether a search is worth while."""
        player, estimate, seeds = self._player, self.estimate, self._seeds(_NOISE_TRIALS)
        episodes = list(player.play(Job(self._policy, seeds)))
        estimate.episode_steps = float(np.mean([each.length for each in episodes]))
        self._budget = self._settings.rare_steps(estimate.episode_steps, self._has_gate)
        most = max(1, int((self._budget - self._steps) / estimate.episode_steps))
        if reason := self._why_not_search(most):
            estimate.why_plain, self.plain_episodes = reason, most
            return False
        reseeded = player.play(Job(self._policy, seeds, reseeds={0: 0}))
        has_noise = any(one.fingerprint != other.fingerprint for one, other in zip(episodes, reseeded, strict=True))
        self._splits = (has_noise or self._settings.sample) and self._can_split()
        self._play_round(Importance(), estimate.episode_steps, _PILOT * estimate.episode_steps, "Pilot")
        trees = self._trees
        self._starts_vary = bool(np.ptp(trees.features[trees.parents < 0], axis=0).any())
        if estimate.plain_failures >= _COMMON_FAILURES:
            estimate.why_plain = "Failures are not rare"
            self.plain_episodes = min(most, math.ceil(_PRECISE_FAILURES * estimate.plain / estimate.plain_failures))
            return False
        self._length = estimate.episode_steps = float((trees.parents >= 0).sum() / (trees.parents < 0).sum())
        self._budget = self._settings.rare_steps(self._length, self._has_gate)
        return True

    def _why_not_search(self, episodes: int) -> str | None:
        copies = self._player.copies
        if episodes < 10 * _PILOT:
            return f"A search needs the steps of {10 * _PILOT} episodes"
        if not copies.singles(1):
            return "This vector environment's copies cannot be stepped apart: give an id, or a function that makes one"
        if encode(copies.observation_space, [copies.reset([0])[0]]).shape[1] > MAX_FEATURES:
            return f"A search reads at most {MAX_FEATURES:,} features"
        return None

    def _can_split(self) -> bool:
        if self._player.policies[self._policy].keeps_state:
            self.estimate.limits.append("The policy's state cannot be copied, so episodes were not split.")
            return False
        self._pool.learned.steps += COPY_TEST_STEPS
        if not can_be_copied(self._player.copies.singles(1)[0]):
            self.estimate.limits.append("The environment cannot be copied, so episodes were not split.")
            return False
        return True

    def _learn(self) -> tuple[Importance, float]:
        """Returns the importance to estimate with, and the steps that it takes for a seed.

        Novelty goes on looking after the first failure, as there may be other kinds. Until then, risk is learned from
        failures that random actions provoke.
        """
        novelty, size, scans = Novelty.of(self._trees), self._round_steps(), count(int(self._splits))
        self._risk, provoked, rounds_of_risk = Risk.untrained(self._trees, novelty, self._rng), None, 0
        # A network needs risk rounds to learn from. A chain does not, and it is blind to failures that it has not seen.
        fewest, alternates = (_ROUNDS_WITH_CELLS, False) if self._uses_cells else (_FEWEST_ROUNDS, True)
        blind = self.estimate.found
        for number in range(_MOST_ROUNDS):
            if number >= fewest and rounds_of_risk >= _ROUNDS_OF_RISK:
                break
            if self._has_failed and number > 1 and ((alternates and number % 2) or number > fewest - _ROUNDS_OF_RISK):
                self._play_round(*self._by_risk(), size, "Learning risk")
                rounds_of_risk += 1
                continue
            score: Score = novelty
            if self._uses_cells and number % 6:
                score = Sparsity.of(self._trees, 1 / self._densities, self._rng)
            elif self._uses_margins and number % 6 != 5:
                score = Nearness.of(self._trees, self._player.failure.direction)
            elif not self._has_failed and number % 3 == 2:
                provoked = provoked or self._provoke(size / 2)
                if (provoked.ends == FAILED).any():
                    score = self._risk.trained_on(Trees.joined([provoked, self._trees]), self._rng)
            calibration = self._calibrated(score)
            screens = self._starts_vary and (not self._splits or next(scans) % 3 == 0)
            importance = calibration.with_floor(self._screening_floor if screens else 1)
            before = self.estimate.found
            self._play_round(importance, calibration.steps_a_seed(importance), size, "Searching")
            blind += self.estimate.found - before
        self.estimate.found_blind = blind if self._splits else None
        return self._by_risk() if self._has_failed else (Importance(), self._length)

    @property
    def _has_failed(self) -> bool:
        return bool((self._trees.ends == FAILED).any())

    @property
    def _uses_cells(self) -> bool:
        return self._splits and 0 < len(varying_features(self._trees)) <= cells.MOST_FEATURES

    @property
    def _screening_floor(self) -> float:
        """With it, about half of the steps look at starts, and half play them."""
        return 0.25 / self._length

    @property
    def _uses_margins(self) -> bool:
        return self._player.failure.is_total and self._starts_vary and not self._splits

    def _estimate(self, importance: Importance, steps_a_seed: float) -> None:
        estimate = self.estimate
        methods = ["a search over starts"] * (importance.floor < 1 and self._starts_vary) + [
            "splitting"
        ] * importance.splits
        estimate.method, estimate.why_plain = " and ".join(methods) or estimate.method, None
        left = self._budget - self._steps - self._settings.steps_after_search(self._length)
        size = max(left / _BATCHES, 4 * steps_a_seed)
        plan, seeds = Splitting(self._policy, importance, max(left / 4, size)), math.ceil(size / steps_a_seed)
        spent = list[int]()
        # Half of what is left at a time, so that workers never start a batch that there are no steps for.
        while (room := (left - sum(spent)) / np.mean(spent or size)) >= 1:
            for batch in self._batches(plan, seeds, math.ceil(room / 2) if spent else 4, "Estimating", is_counted=True):
                spent.append(batch.steps)
                if not batch.is_whole:
                    estimate.why_plain = "A few episodes were split so often that they used up the steps"
                    return

    def _by_risk(self) -> tuple[Importance, float]:
        score: Score
        if self._uses_cells:
            score = ChainRisk.of(self._trees, self._rng)
        elif self._uses_margins:
            score = Nearness.of(self._trees, self._player.failure.direction)
        else:
            score = self._risk = self._risk.trained_on(self._trees, self._rng)
        calibration = self._calibrated(score)
        # Margins rank far more starts than the few failures from which a floor would be chosen.
        importance = calibration.with_floor(self._screening_floor) if self._uses_margins else calibration.best()
        return importance, calibration.steps_a_seed(importance)

    def _calibrated(self, score: Score) -> Calibration:
        steepness = margins.STEEPNESS if isinstance(score, Nearness) else 1
        return Calibration(score, self._trees, 1 / self._densities, self._splits, steepness)

    def _round_steps(self) -> float:
        most_states = min(_MOST_STATES, _MOST_VALUES / self._trees.features.shape[1])
        return min(_ROUND_SHARE * self._budget, most_states / _MOST_ROUNDS)

    def _play_round(self, importance: Importance, steps_a_seed: float, steps: float, stage: str) -> None:
        """Keep its states. Each stands for 1 / the times that all rounds together should reach it (Veach's balance)."""
        seeds, plan = (
            math.ceil(steps / steps_a_seed / _BATCHES_A_ROUND),
            Splitting(self._policy, importance, 1.5 * steps, True),
        )
        batches = list(self._batches(plan, seeds, _BATCHES_A_ROUND, stage))
        new, seeds = Trees.joined([each.trees for each in batches if each.trees]), seeds * _BATCHES_A_ROUND
        if self._rounds:
            self._densities += seeds * importance.on_arrival(self._trees)
        self._rounds.append((importance, seeds))
        self._densities = np.append(self._densities, sum(count * each.on_arrival(new) for each, count in self._rounds))
        self._trees = Trees.joined([self._trees, new]) if len(self._rounds) > 1 else new

    def _provoke(self, steps: float) -> Trees:
        job = Job(
            self._policy,
            self._seeds(math.ceil(steps / self._length)),
            task=Splitting(self._policy, Importance(), steps, True, slips=True),
        )
        [batch] = self._pool.run([job])
        return batch.trees

    def _batches(
        self, plan: Splitting, seeds: int, batches: int, stage: str, is_counted: bool = False
    ) -> Iterator[Batch]:
        jobs = (Job(self._policy, self._seeds(seeds), task=plan) for _ in range(batches))
        for batch in self._pool.run(jobs):
            self.estimate.add(batch, self._steps - batch.steps, is_counted)
            for found in batch.found.values():
                self._on_found(found)
            self._on_progress(stage, min(self._steps, self._budget), self._budget)
            yield batch

    def _seeds(self, count: int) -> range:
        self._next_seed += count
        return range(self._next_seed - count, self._next_seed)
