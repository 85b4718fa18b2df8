"""Gather what a repair learns from: the policy's failures, saved ones, and what a guard or a person did instead."""

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from handrail.control.guard.driver import Driver, Step
from handrail.control.guard.model import POLICY
from handrail.control.repair.plan import Correction, Failure
from handrail.core.errors import HandrailError
from handrail.evaluation.loop import Decision
from handrail.evaluation.reliability.cases import actions_of
from handrail.evaluation.reliability.episodes import Episode, Job, Player
from handrail.evaluation.reliability.progress import OnProgress
from handrail.evaluation.reliability.workers import Pool
from handrail.io.cases import find_cases, read_case
from handrail.io.takeovers import read_takeovers

_SEARCH_SHARE, _GUARD_SHARE, _ENOUGH_FAILURES, _FIRST_EPISODES = 0.04, 0.1, 32, 4


@dataclass
class Found:
    episodes: int = 0
    failures: list[Failure] = field(default_factory=list)
    saved: list[Failure] = field(default_factory=list)
    """From cases, and from where someone took over."""
    corrections: list[Correction] = field(default_factory=list)
    values: list[float] = field(default_factory=list)
    """For each episode, the mean size of its discounted returns."""


def search(pool: Pool, found: Found, steps: int, discount: float, on_progress: OnProgress) -> None:
    """Play the policy, for a small share of the steps. Training goes on to find failures of its own."""
    for episode in _play_for(pool, _traced, _SEARCH_SHARE * steps, "Searching", on_progress):
        found.episodes += 1
        found.values.append(_size_of_returns(episode.trace.rewards, discount))
        if episode.failure:
            found.failures.append(Failure(episode.seed, episode.trace.actions[: episode.failed_at]))
        if len(found.failures) >= _ENOUGH_FAILURES:
            break


def watch_guard(pool: Pool, found: Found, steps: int, on_progress: OnProgress) -> None:
    """Play the guard, which is the pool's second policy. What it did counts only in episodes that did not fail."""
    for episode, corrections, first in _play_for(pool, _guarded, _GUARD_SHARE * steps, "Guarding", on_progress):
        if corrections and not episode.failure:
            found.corrections += corrections
            found.failures.append(Failure(episode.seed, episode.trace.actions[: first + 1]))


def read_what_people_did(log: Path, found: Found, observations: spaces.Space[Any], actions: spaces.Space[Any]) -> None:
    """From the log of the dashboard's take-over page."""
    for episode in read_takeovers(log):
        if episode.failure:
            continue
        try:
            taken = [_as_action(each, actions) for each in episode.actions]
            found.corrections += [
                Correction(spaces.unflatten(observations, np.array(each.observation)), _as_action(each.action, actions))
                for each in episode.decisions
                if each.observation is not None
            ]
        except (ValueError, IndexError):
            raise HandrailError(
                f"{log} was written in another environment: its observations or actions differ"
            ) from None
        found.saved.append(Failure(episode.seed, taken[: episode.decisions[0].step]))


def failures_in_cases(folder: Path, space: spaces.Space[Any]) -> list[Failure]:
    """Those found under stress are left out: without it, their actions lead elsewhere."""
    cases = [case for case in map(read_case, find_cases(folder)) if not case.stress]
    if not cases:
        raise HandrailError(f"every case in {folder} was found under stress: put that stress in the environment")
    return [Failure(case.seed, actions_of(case, space)[: case.failed_at], case.reseeds) for case in cases]


def _play_for(
    pool: Pool,
    task: Callable[[Player, Sequence[int]], Iterator[Any]],
    steps: float,
    stage: str,
    on_progress: OnProgress,
) -> Iterator[Any]:
    """In rounds, each as large as the steps that are left allow. The comparison at the end has other seeds."""
    first, start, played, count = pool.player.settings.first_seed(True), pool.learned.steps, 0, _FIRST_EPISODES
    while count > 0:
        results = list(pool.play([0], range(first + played, first + played + count), task=task))
        played, spent = played + count, pool.learned.steps - start
        on_progress(stage, min(spent, int(steps)), int(steps))
        yield from (result for (result,) in results)
        count = min(2 * played, int((steps - spent) * played / spent))


def _traced(player: Player, seeds: Sequence[int]) -> Iterator[Episode]:
    width = player.width_for(player.policies[0])
    for start in range(0, len(seeds), width):
        yield from player.play_together(player.policies[0], Job(0, seeds[start : start + width]), inf)


def _guarded(player: Player, seeds: Sequence[int]) -> Iterator[tuple[Episode, list[Correction], int]]:
    driver = player.policies[1]
    assert isinstance(driver, Driver)
    steps, seen = list[Step](), list[Any]()
    driver.on_step = steps.append

    def look(decision: Decision) -> None:
        seen.append(deepcopy(decision.observations[0]))

    for seed in seeds:
        del steps[:], seen[:]
        [episode] = player.play_together(driver, Job(0, [seed]), inf, look)
        is_own = np.array([step.actors[0] == POLICY for step in steps])
        helped, alone = np.flatnonzero(~is_own), np.random.default_rng(seed).permutation(np.flatnonzero(is_own))
        chosen = [*helped, *alone[: 2 * len(helped)]]
        yield (
            episode,
            [Correction(seen[at], steps[at].actions[0], is_own[at]) for at in chosen],
            min(helped.tolist(), default=0),
        )


def _size_of_returns(rewards: Sequence[float], discount: float) -> float:
    total = later = 0.0
    for reward in reversed(rewards):
        later = reward + discount * later
        total += abs(later)
    return total / len(rewards)


def _as_action(saved: Any, space: spaces.Space[Any]) -> Any:
    action = np.array(saved, space.dtype).reshape(space.shape or ())
    return action.item() if isinstance(space, spaces.Discrete) else action
