"""One step of a Stable-Baselines3 rollout, kept so that it can be recorded a little later."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from handrail.integrations.sb3.environment import RawObservations, raw_rewards
from handrail.integrations.step_statistics import all_finite
from handrail.io.runs.tags import HUGE


class Step(NamedTuple):
    number: int
    observations: Any
    """As the learner sees them."""
    raw_observations: Any
    actions: np.ndarray
    paid: list[float]
    rewards: list[float]
    dones: list[bool]
    infos: Sequence[dict[str, Any]]

    @property
    def is_ordinary(self) -> bool:
        """It ends no episode, nothing in it has blown up, and its observations are an array of its own."""
        raw = self.raw_observations
        if type(raw) is not np.ndarray or any(self.dones) or not sum(map(abs, self.rewards)) < HUGE:
            return False
        return raw.dtype.kind != "f" or bool(np.vdot(raw, raw) < HUGE**2)


def take_step(number: int, seen: dict[str, Any], raw: RawObservations, model: Any) -> Step:
    """`seen` are the learner's own variables. It changes its rewards, and a frame stack its observations, in place."""
    observations = seen["new_obs"].copy()
    paid, rewards = seen["rewards"].tolist(), raw_rewards(model, seen["rewards"]).tolist()
    unscaled = raw.latest(observations)
    return Step(number, observations, unscaled, seen["actions"], paid, rewards, seen["dones"].tolist(), seen["infos"])


def as_learned_from(steps: Sequence[Step]) -> tuple[Any, np.ndarray, np.ndarray, list[dict[str, Any]]]:
    """Their observations, actions, rewards and infos, each as one batch."""
    *earlier, last = steps
    # A normaliser spreads a NaN to every copy and clips an infinity, so there the raw values are kept.
    is_hidden = last.raw_observations is not last.observations and not all_finite(last.raw_observations)
    observations = last.raw_observations if is_hidden else last.observations
    if earlier:
        observations = np.concatenate([*(step.observations for step in earlier), observations])
    actions, rewards = np.concatenate([step.actions for step in steps]), np.ravel([step.rewards for step in steps])
    return observations, actions, rewards, [info for step in steps for info in step.infos]
