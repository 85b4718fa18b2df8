"""Short evaluations of a run's last checkpoint, greedy and sampled, beside a random policy's."""

import time
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.vector import SyncVectorEnv

from handrail.evaluation.environments import check_fit, reward_threshold
from handrail.evaluation.loop import Decision, action_masks, run_policy
from handrail.io.policies import Policy

_EPISODES, _MOST_STEPS, _MOST_SECONDS = 20, 5000, 5
_FEWEST_EPISODES = 4


class Trials(NamedTuple):
    """The rewards of each way's episodes. None where too few ended, or the policy cannot be sampled."""

    greedy: np.ndarray | None
    sampled: np.ndarray | None
    random: np.ndarray | None
    reward_threshold: float | None


def run_trials(policy: Policy, environment: gymnasium.Env[Any, Any]) -> Trials:
    check_fit(policy, environment.observation_space, environment.action_space)
    envs = SyncVectorEnv([lambda: environment])
    environment.action_space.seed(0)

    def at_random(decision: Decision) -> None:
        masks = action_masks(policy, envs)
        decision.actions[0] = environment.action_space.sample(None if masks is None else masks.ravel().astype(np.int8))

    sampled = _rewards(policy, envs, np.random.default_rng(0)) if policy.is_stochastic else None
    return Trials(
        _rewards(policy, envs), sampled, _rewards(policy, envs, None, at_random), reward_threshold(environment)
    )


def _rewards(policy: Policy, envs: Any, rng: np.random.Generator | None = None, edit: Any = None) -> np.ndarray | None:
    rewards, steps, deadline = list[float](), 0, time.monotonic() + _MOST_SECONDS
    while len(rewards) < _EPISODES and steps < _MOST_STEPS and time.monotonic() < deadline:
        (observations, _), total = envs.reset(seed=len(rewards)), 0.0
        played = run_policy(policy, envs, observations, policy.blank_memory(1), rng, edit, needs_scores=False)
        for _, reward, terminated, truncated, _ in played:
            total, steps = total + float(reward[0]), steps + 1
            if terminated[0] or truncated[0]:
                rewards.append(total)
                break
            if steps >= 2 * _MOST_STEPS or time.monotonic() > deadline:
                break
    return np.array(rewards) if len(rewards) >= _FEWEST_EPISODES and np.isfinite(rewards).all() else None
