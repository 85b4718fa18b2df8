"""A policy at the controls of a simulator: gathering states, and rolling out from them."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from handrail.policies import Policy
from handrail.whatif.simulator import Simulator, Step

MAX_EPISODE_STEPS = 1000
_SAMPLED_ACTIONS, _LANES, _LEAST_EPISODES, _VISITS_FOR_EACH = 4096, 64, 10, 4


class Visit(NamedTuple):
    """A state, and what the policy had seen and remembered there."""

    saved: Any
    observation: np.ndarray
    memory: np.ndarray


class Turn(NamedTuple):
    """The copies before a step. Whoever is shown it may change `actions`."""

    number: int
    observations: np.ndarray
    memory: np.ndarray
    actions: np.ndarray
    random_actions: np.ndarray
    is_running: np.ndarray

    def scramble(self, where: np.ndarray) -> None:
        self.actions[where] = self.random_actions[where]


class Branches(NamedTuple):
    """Each begins at a visit, with `first` for its action if that is given, or with `lapse` random ones."""

    visit: np.ndarray
    seed: np.ndarray
    lapse: np.ndarray
    first: np.ndarray | None = None


@dataclass(frozen=True)
class Driver:
    policy: Policy
    simulator: Simulator
    luck: np.random.Generator
    samples: bool = False
    epsilon: float = 0.0

    @cached_property
    def some_actions(self) -> np.ndarray:
        """All of them, or a sample where they cannot be counted."""
        space = deepcopy(self.simulator.actions)
        if isinstance(space, spaces.Discrete):
            return space.start + np.arange(space.n)
        space.seed(0)
        return np.array([space.sample() for _ in range(_SAMPLED_ACTIONS)])

    def draw_seeds(self, *shape: int) -> np.ndarray:
        return self.luck.integers(2**64, size=shape, dtype=np.uint64)

    def play(self, episodes: int, steer: Callable[[Turn], None], steps: int) -> tuple[np.ndarray, np.ndarray]:
        """From the start: each episode's reward, and whether it had a collision."""
        parts = []
        for lanes in self._batches(episodes):
            seeds = self.draw_seeds(len(lanes))
            observations = self.policy.fit(self.simulator.reset(seeds))
            parts.append(self._drive(observations, self.policy.blank_memory(len(lanes)), seeds, steer, steps, 1))
        return _joined(parts)

    def gather(self, wanted: int) -> list[Visit]:
        """An even sample of the states in whole episodes. Saving can be dear, so only likely keepers are saved."""
        kept: list[tuple[float, int, Visit]] = []
        serial, lanes = count(1), min(_LANES, self.simulator.width)
        seen = episodes = 0

        def consider(turn: Turn) -> None:
            nonlocal seen
            for copy in np.flatnonzero(turn.is_running).tolist():
                seen, priority = next(serial), self.luck.random()
                if len(kept) < wanted or priority > kept[0][0]:
                    push = heapq.heappush if len(kept) < wanted else heapq.heapreplace
                    push(kept, (priority, seen, self.visit(turn, copy)))

        while seen < _VISITS_FOR_EACH * wanted or episodes < _LEAST_EPISODES:
            self.play(lanes, consider, MAX_EPISODE_STEPS)
            episodes += lanes
        return [visit for *_, visit in kept]

    def visit(self, turn: Turn, copy: int) -> Visit:
        return Visit(self.simulator.save(copy), turn.observations[copy].copy(), turn.memory[copy].copy())

    def roll(
        self, visits: Sequence[Visit], branches: Branches, steps: int, discount: float, on_batch: Callable[[int], None]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each branch's discounted return, and whether it had a collision."""
        parts = []
        for rows in self._batches(len(branches.visit)):
            batch = Branches._make(None if column is None else column[rows] for column in branches)
            saved, observations, memory = zip(*(visits[index] for index in batch.visit), strict=True)
            self.simulator.restore(saved, batch.seed)

            def steer(turn: Turn, batch: Branches = batch) -> None:
                turn.scramble(turn.number < batch.lapse)
                if turn.number == 0 and batch.first is not None:
                    turn.actions[:] = batch.first

            parts.append(self._drive(np.array(observations), np.array(memory), batch.seed, steer, steps, discount))
            on_batch(len(rows))
        return _joined(parts)

    def _drive(
        self,
        observations: np.ndarray,
        memory: np.ndarray,
        seeds: np.ndarray,
        steer: Callable[[Turn], None],
        steps: int,
        discount: float,
    ) -> tuple[np.ndarray, np.ndarray]:
        returns, collided, is_running = np.zeros(len(seeds)), np.zeros(len(seeds), bool), np.ones(len(seeds), bool)
        dice = np.random.default_rng(seeds) if self.samples else None  # Lone branches that share a seed share these.
        for number in range(steps):
            choice = self.policy.act(observations, memory, self.simulator.actions, dice)
            chance, pick = _luck_of(seeds, number)
            random_actions = self.some_actions[pick % len(self.some_actions)]
            turn = Turn(number, observations, memory, np.array(choice.actions), random_actions, is_running)
            turn.scramble(chance < self.epsilon)
            steer(turn)
            step: Step = self.simulator.step(turn.actions)
            returns += np.where(is_running, discount**number * step.rewards, 0)
            collided |= is_running & step.collided
            is_running = is_running & ~step.ended
            if not is_running.any():
                break
            observations, memory = self.policy.fit(step.observations), choice.memory
        return returns, collided

    def _batches(self, total: int) -> Iterator[np.ndarray]:
        width = self.simulator.width
        return (np.arange(first, min(first + width, total)) for first in range(0, total, width))


def _luck_of(seeds: np.ndarray, step: int) -> tuple[np.ndarray, np.ndarray]:
    """A uniform number and an integer, by SplitMix64. Branches that share a seed slip alike, so they compare well."""
    bits = seeds + np.uint64((step + 1) * 0x9E3779B97F4A7C15 % 2**64)
    bits = (bits ^ bits >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> 27) * np.uint64(0x94D049BB133111EB)
    bits ^= bits >> 31
    return (bits >> 32) / 2**32, bits & 0xFFFFFFFF


def _joined(parts: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    returns, collided = zip(*parts, strict=True)
    return np.concatenate(returns), np.concatenate(collided)
