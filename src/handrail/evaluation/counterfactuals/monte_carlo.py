"""Force each action from each state, follow the policy, and see what comes of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from gymnasium import spaces
from scipy.special import stdtrit

from handrail.core.errors import HandrailError
from handrail.evaluation.counterfactuals.rollouts import Branches, RolloutRunner, Visit
from handrail.evaluation.counterfactuals.settings import WhatIfSettings
from handrail.metrics import advantage_gap

MAX_BRANCHES = 50_000_000
_RANDOM_CANDIDATES, _PILOT_ROLLOUTS = 8, 2

OnBatch = Callable[[int], None]


@dataclass(frozen=True)
class MonteCarloQ:
    actions: np.ndarray
    """[states, tried]: every action or, where they cannot be counted, the policy's own and some random ones."""
    own: np.ndarray
    """For each state, the index in `actions` of the one that the policy likes best."""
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
    def criticality_half_width(self) -> np.ndarray:
        """Half the width of its 95% interval."""
        best = self.returns[np.arange(len(self.own)), self.values.argmax(axis=1)]
        return half_width(best - self.returns.mean(axis=1))


def half_width(samples: np.ndarray) -> np.ndarray:
    """Half the width of Student's 95% interval for the mean along the last axis. A lone sample is exact."""
    if (count := samples.shape[-1]) < 2:
        return np.zeros(samples.shape[:-1])
    return stdtrit(count - 1, 0.975) * samples.std(axis=-1, ddof=1) / np.sqrt(count)


def estimate_q(
    runner: RolloutRunner, visits: Sequence[Visit], settings: WhatIfSettings, on_batch: OnBatch = lambda branches: None
) -> MonteCarloQ:
    actions, own = _actions_to_try(runner, visits)
    states, tried = actions.shape[:2]
    if states * tried * settings.rollouts > MAX_BRANCHES:
        raise HandrailError(f"states times actions times rollouts may be at most {MAX_BRANCHES:,}")

    def roll(rollouts: int) -> list[np.ndarray]:
        visit, action, rollout = np.indices((states, tried, rollouts)).reshape(3, -1)
        seeds = runner.draw_seeds(states, rollouts)[visit, rollout]
        branches = Branches(visit, seeds, np.zeros_like(visit), actions[visit, action])
        outcomes = runner.roll(visits, branches, settings.steps, settings.gamma, on_batch)
        return [each.reshape(states, tried, rollouts) for each in outcomes]

    pilot = MonteCarloQ(actions, own, *roll(_PILOT_ROLLOUTS))
    is_alike = not (np.ptp(pilot.returns, axis=2).any() or (pilot.collision_chances % 1).any())
    left = settings.rollouts - _PILOT_ROLLOUTS
    # Rollouts that agree are not enough: a rare disaster may be in neither.
    if is_alike and not (runner.samples or runner.epsilon or runner.simulator.is_stochastic):
        on_batch(states * tried * left)
        return replace(pilot, returns=pilot.returns[..., :1], collided=pilot.collided[..., :1])
    if not left:
        return pilot
    returns, collided = roll(left)
    return MonteCarloQ(actions, own, np.dstack([pilot.returns, returns]), np.dstack([pilot.collided, collided]))


def estimate_burst_returns(
    runner: RolloutRunner,
    visits: Sequence[Visit],
    monte_carlo: MonteCarloQ,
    settings: WhatIfSettings,
    on_batch: OnBatch,
) -> np.ndarray:
    """The mean return after each of `settings.bursts` random actions in a row: [states, bursts]."""
    after_one, longer = monte_carlo.values.mean(axis=1, keepdims=True), np.array(settings.bursts[1:])
    if not len(longer):
        return after_one
    shape = len(visits), len(longer), settings.rollouts
    visit, burst, rollout = np.indices(shape).reshape(3, -1)
    branches = Branches(visit, runner.draw_seeds(len(visits), settings.rollouts)[visit, rollout], longer[burst])
    returns, _ = runner.roll(visits, branches, settings.steps, settings.gamma, on_batch)
    return np.hstack([after_one, returns.reshape(shape).mean(axis=2)])


def branches_for_each(runner: RolloutRunner, settings: WhatIfSettings) -> int:
    is_discrete = isinstance(runner.simulator.single_action_space, spaces.Discrete)
    tried = len(runner.some_actions) if is_discrete else 1 + _RANDOM_CANDIDATES
    return (tried + len(settings.bursts) - 1) * settings.rollouts


def _actions_to_try(runner: RolloutRunner, visits: Sequence[Visit]) -> tuple[np.ndarray, np.ndarray]:
    space, (_, observations, memory, *_) = runner.simulator.single_action_space, zip(*visits, strict=True)
    own = runner.policy.act(np.array(observations), np.array(memory), space, None).actions
    if isinstance(space, spaces.Discrete):
        return np.tile(runner.some_actions, (len(visits), 1)), own - space.start
    others = runner.rng.choice(runner.some_actions, (len(visits), _RANDOM_CANDIDATES))
    return np.concatenate([own[:, None], others], axis=1), np.zeros(len(visits), int)
