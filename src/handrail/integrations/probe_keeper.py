"""Gather probe states from the steps of a run: a fair sample of all, and those just before collisions."""

import random
from collections import defaultdict, deque
from typing import Any

import numpy as np

from handrail.evaluation.probing import STATES_BEFORE_COLLISION, WANTED_BEFORE_COLLISIONS, WANTED_VISITED, as_probes
from handrail.io.policies.policy import flatten_parts
from handrail.io.runs import Probes


class ProbeKeeper:
    def __init__(self, given: Probes | None = None) -> None:
        self._given = given
        self._rng = random.Random(0)  # Its own stream: the learner explores with the global ones.
        self._recent: dict[int, deque[np.ndarray]] = defaultdict(lambda: deque(maxlen=STATES_BEFORE_COLLISION))
        self._visited: list[np.ndarray] = []
        self._before_collisions: list[np.ndarray] = []
        self._seen = 0

    def carry_on_from(self, stored: Probes, steps: int) -> None:
        if stored.origin == "collisions":
            self._before_collisions = list(stored.observations)
        self._visited = list(stored.observations if stored.visited is None else stored.visited)
        self._seen = max(steps, len(self._visited))

    def see(self, copy: int, observation: Any, starts_episode: bool) -> None:
        """A state in which the agent is about to act."""
        state = flatten_parts(observation, batched=False) if isinstance(observation, dict) else np.array(observation)
        if starts_episode:
            self._recent[copy].clear()
        self._recent[copy].append(state)
        self._seen += 1
        if len(self._visited) < WANTED_VISITED:
            self._visited.append(state)
        elif (slot := int(self._rng.random() * self._seen)) < WANTED_VISITED:
            self._visited[slot] = state

    def see_collision(self, copy: int) -> None:
        """The first are kept, so that from then on every checkpoint is evaluated on the same states."""
        self._before_collisions += list(self._recent[copy])[: WANTED_BEFORE_COLLISIONS - len(self._before_collisions)]
        self._recent[copy].clear()

    def probes(self) -> Probes:
        visited = np.array(_sound(self._visited) or self._visited)
        if given := self._given:
            return Probes(given.observations, given.labels, given.origin, visited=visited)
        return as_probes(visited, _sound(self._before_collisions))


def _sound(states: list[np.ndarray]) -> list[np.ndarray]:
    """A state that has blown up would make every checkpoint look diverged."""
    if not states or states[0].dtype.kind != "f":
        return states
    is_finite = np.isfinite(np.array(states)).reshape(len(states), -1).all(axis=1)
    return [state for state, is_kept in zip(states, is_finite.tolist(), strict=True) if is_kept]
