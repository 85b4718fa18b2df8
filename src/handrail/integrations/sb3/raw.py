"""Observations and rewards as the environment gave them, before `VecNormalize`."""

from typing import Any

import numpy as np


def observation_normaliser(model: Any) -> Any:
    """The `VecNormalize` whose output the policy takes as it is, if there is one."""
    normaliser = model.get_vec_normalize_env()
    is_direct = normaliser is not None and normaliser.observation_space == model.observation_space
    return normaliser if is_direct and normaliser.norm_obs else None


def raw_rewards(model: Any, rewards: np.ndarray) -> np.ndarray:
    normaliser = model.get_vec_normalize_env()
    return rewards if normaliser is None else normaliser.old_reward
