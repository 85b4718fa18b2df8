"""Run a policy in a simulator: gather the states that it visits, and roll out from them."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from itertools import count, islice
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from handrail.evaluation.counterfactuals.simulator import Simulator
from handrail.evaluation.loop import Decision, run_policy
from handrail.io.policies import Policy

MAX_EPISODE_STEPS = 1000
_SAMPLED_ACTIONS, _LANES, _LEAST_EPISODES, _VISITS_FOR_EACH = 4096, 64, 10, 4


class Visit(NamedTuple):
    """A state, and what the policy had seen and remembered there."""

    saved: Any
    observation: np.ndarray
    memory: np.ndarray
    episode: int = 1
    step: int = 1
    """Both count from 1."""


Override = Callable[[Decision, np.ndarray], None]
"""It is shown each decision and a random action for each copy, and may change the decision's actions."""


class Branches(NamedTuple):
    """Each begins at a visit, with `first` for its action if that is given, or with a `burst` of random ones."""

    visit: np.ndarray
    seed: np.ndarray
    burst: np.ndarray
    first: np.ndarray | None = None


@dataclass(frozen=True)
class RolloutRunner:
    policy: Policy
    simulator: Simulator
    rng: np.random.Generator
    samples: bool = False
    epsilon: float = 0.0

    @cached_property
    def some_actions(self) -> np.ndarray:
        """All of them, or a sample where they cannot be counted."""
        space = deepcopy(self.simulator.single_action_space)
        if isinstance(space, spaces.Discrete):
            return space.start + np.arange(space.n)
        space.seed(0)
        return np.array([space.sample() for _ in range(_SAMPLED_ACTIONS)])

    def draw_seeds(self, *shape: int) -> np.ndarray:
        return self.rng.integers(2**64, size=shape, dtype=np.uint64)

    def play(self, episodes: int, override: Override, steps: int) -> tuple[np.ndarray, np.ndarray]:
        """From the start: each episode's reward, and whether it had a collision."""
        parts = []
        for lanes in self._batches(episodes):
            seeds = self.draw_seeds(len(lanes))
            observations = self.policy.fit(self.simulator.reset(seeds))
            parts.append(self._run(observations, self.policy.blank_memory(len(lanes)), seeds, override, steps, 1))
        return _joined(parts)

    def gather(self, wanted: int) -> list[Visit]:
        """An even sample of the states in whole episodes. Saving can be dear, so only likely keepers are saved."""
        kept: list[tuple[float, int, Visit]] = []
        serial, lanes = count(1), min(_LANES, self.simulator.width)
        seen = episodes = 0

        def consider(decision: Decision, _: np.ndarray) -> None:
            nonlocal seen
            for copy in np.flatnonzero(decision.is_acting).tolist():
                seen, priority = next(serial), self.rng.random()
                if len(kept) < wanted or priority > kept[0][0]:
                    push = heapq.heappush if len(kept) < wanted else heapq.heapreplace
                    push(kept, (priority, seen, self.visit(decision, copy, episodes + copy + 1)))

        while seen < _VISITS_FOR_EACH * wanted or episodes < _LEAST_EPISODES:
            self.play(lanes, consider, MAX_EPISODE_STEPS)
            episodes += lanes
        return [visit for *_, visit in kept]

    def visit(self, decision: Decision, copy: int, episode: int = 1) -> Visit:
        seen = self.policy.fit(decision.observations)[copy].copy()
        return Visit(self.simulator.save(copy), seen, decision.memory[copy].copy(), episode, decision.number + 1)

    def roll(
        self, visits: Sequence[Visit], branches: Branches, steps: int, discount: float, on_batch: Callable[[int], None]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each branch's discounted return, and whether it had a collision."""
        parts = []
        for rows in self._batches(len(branches.visit)):
            batch = Branches._make(None if column is None else column[rows] for column in branches)
            saved, observations, memory, *_ = zip(*(visits[index] for index in batch.visit), strict=True)
            self.simulator.restore(saved, batch.seed)

            def override(decision: Decision, random_actions: np.ndarray, batch: Branches = batch) -> None:
                in_burst = decision.number < batch.burst
                decision.actions[in_burst] = random_actions[in_burst]
                if decision.number == 0 and batch.first is not None:
                    decision.actions[:] = batch.first

            parts.append(self._run(np.array(observations), np.array(memory), batch.seed, override, steps, discount))
            on_batch(len(rows))
        return _joined(parts)

    def _run(
        self,
        observations: np.ndarray,
        memory: np.ndarray,
        seeds: np.ndarray,
        override: Override,
        steps: int,
        discount: float,
    ) -> tuple[np.ndarray, np.ndarray]:
        returns, collided, is_running = np.zeros(len(seeds)), np.zeros(len(seeds), bool), np.ones(len(seeds), bool)
        rng = np.random.default_rng(seeds) if self.samples else None  # Lone branches that share a seed share it.

        def with_random_actions(decision: Decision) -> None:
            chance, pick = _random_numbers(seeds, decision.number)
            random_actions, slips = self.some_actions[pick % len(self.some_actions)], chance < self.epsilon
            decision.actions[slips] = random_actions[slips]
            override(decision._replace(is_acting=is_running), random_actions)

        loop = run_policy(
            self.policy, self.simulator, observations, memory, rng, with_random_actions, needs_scores=False
        )
        for decision, rewards, terminated, truncated, infos in islice(loop, steps):
            returns += np.where(is_running, discount**decision.number * rewards, 0)
            collided |= is_running & infos["collided"]
            is_running = is_running & ~(terminated | truncated)
            if not is_running.any():
                break
        return returns, collided

    def _batches(self, total: int) -> Iterator[np.ndarray]:
        width = self.simulator.width
        return (np.arange(first, min(first + width, total)) for first in range(0, total, width))


def _random_numbers(seeds: np.ndarray, step: int) -> tuple[np.ndarray, np.ndarray]:
    """A uniform number and an integer, by SplitMix64. They are common to the branches that share a seed."""
    bits = seeds + np.uint64((step + 1) * 0x9E3779B97F4A7C15 % 2**64)
    bits = (bits ^ bits >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> 27) * np.uint64(0x94D049BB133111EB)
    bits ^= bits >> 31
    return (bits >> 32) / 2**32, bits & 0xFFFFFFFF


def _joined(parts: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    returns, collided = zip(*parts, strict=True)
    return np.concatenate(returns), np.concatenate(collided)
