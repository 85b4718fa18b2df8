"""Force each action from each state, follow the policy, and see what comes of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from gymnasium import spaces
from scipy import stats

from handrail.errors import HandrailError
from handrail.measures import advantage_gap
from handrail.whatif.driving import Branches, Driver, Visit
from handrail.whatif.settings import WhatIfSettings

MAX_BRANCHES = 50_000_000
_RANDOM_CANDIDATES, _PILOT_ROLLOUTS = 8, 2

OnBatch = Callable[[int], None]


@dataclass(frozen=True)
class Truth:
    actions: np.ndarray
    """[states, tried]: every action or, where they cannot be counted, the policy's own and some random ones."""
    own: np.ndarray
    """For each state, the place in `actions` of the one that the policy likes best."""
    returns: np.ndarray
    """[states, tried, rollouts]. There is one rollout if nothing is random."""
    collided: np.ndarray

    @property
    def is_exact(self) -> bool:
        return self.returns.shape[2] == 1

    @cached_property
    def values(self) -> np.ndarray:
        return self.returns.mean(axis=2)

    @cached_property
    def own_values(self) -> np.ndarray:
        return self.values[np.arange(len(self.own)), self.own]

    @cached_property
    def collision_chances(self) -> np.ndarray:
        return self.collided.mean(axis=2)

    @cached_property
    def criticality(self) -> np.ndarray:
        """The return that one random action loses against the best."""
        return advantage_gap(self.values)

    @cached_property
    def criticality_reach(self) -> np.ndarray:
        """Half the width of its 95% interval."""
        best = self.returns[np.arange(len(self.own)), self.values.argmax(axis=1)]
        return reach(best - self.returns.mean(axis=1))


def reach(samples: np.ndarray) -> np.ndarray:
    """Half the width of Student's 95% interval for the mean along the last axis. A lone sample is exact."""
    count = samples.shape[-1]
    return stats.t.ppf(0.975, count - 1) * stats.sem(samples, axis=-1) if count > 1 else np.zeros(samples.shape[:-1])


def find_truth(
    driver: Driver, visits: Sequence[Visit], settings: WhatIfSettings, on_batch: OnBatch = lambda branches: None
) -> Truth:
    actions, own = _actions_to_try(driver, visits)
    states, tried = actions.shape[:2]
    if states * tried * settings.rollouts > MAX_BRANCHES:
        raise HandrailError(f"states times actions times rollouts may be at most {MAX_BRANCHES:,}")

    def roll(rollouts: int) -> list[np.ndarray]:
        visit, action, rollout = np.indices((states, tried, rollouts)).reshape(3, -1)
        seeds = driver.draw_seeds(states, rollouts)[visit, rollout]
        branches = Branches(visit, seeds, np.zeros_like(visit), actions[visit, action])
        outcomes = driver.roll(visits, branches, settings.steps, settings.gamma, on_batch)
        return [each.reshape(states, tried, rollouts) for each in outcomes]

    pilot = Truth(actions, own, *roll(_PILOT_ROLLOUTS))
    is_alike = not (np.ptp(pilot.returns, axis=2).any() or (pilot.collision_chances % 1).any())
    left = settings.rollouts - _PILOT_ROLLOUTS
    # Rollouts that agree are not enough: a rare disaster may be in neither.
    if is_alike and not (driver.samples or driver.epsilon or driver.simulator.draws_luck):
        on_batch(states * tried * left)
        return replace(pilot, returns=pilot.returns[..., :1], collided=pilot.collided[..., :1])
    if not left:
        return pilot
    returns, collided = roll(left)
    return Truth(actions, own, np.dstack([pilot.returns, returns]), np.dstack([pilot.collided, collided]))


def find_lapse_returns(
    driver: Driver, visits: Sequence[Visit], truth: Truth, settings: WhatIfSettings, on_batch: OnBatch
) -> np.ndarray:
    """The mean return after each of `settings.lapses` random actions in a row: [states, lapses]."""
    after_one, longer = truth.values.mean(axis=1, keepdims=True), np.array(settings.lapses[1:])
    if not len(longer):
        return after_one
    shape = len(visits), len(longer), settings.rollouts
    visit, lapse, rollout = np.indices(shape).reshape(3, -1)
    branches = Branches(visit, driver.draw_seeds(len(visits), settings.rollouts)[visit, rollout], longer[lapse])
    returns, _ = driver.roll(visits, branches, settings.steps, settings.gamma, on_batch)
    return np.hstack([after_one, returns.reshape(shape).mean(axis=2)])


def branches_for_each(driver: Driver, settings: WhatIfSettings) -> int:
    is_discrete = isinstance(driver.simulator.actions, spaces.Discrete)
    tried = len(driver.some_actions) if is_discrete else 1 + _RANDOM_CANDIDATES
    return (tried + len(settings.lapses) - 1) * settings.rollouts


def _actions_to_try(driver: Driver, visits: Sequence[Visit]) -> tuple[np.ndarray, np.ndarray]:
    space, (_, observations, memory) = driver.simulator.actions, zip(*visits, strict=True)
    own = driver.policy.act(np.array(observations), np.array(memory), space, None).actions
    if isinstance(space, spaces.Discrete):
        return np.tile(driver.some_actions, (len(visits), 1)), own - space.start
    others = driver.luck.choice(driver.some_actions, (len(visits), _RANDOM_CANDIDATES))
    return np.concatenate([own[:, None], others], axis=1), np.zeros(len(visits), int)
