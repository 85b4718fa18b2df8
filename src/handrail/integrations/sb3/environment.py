"""What a Stable-Baselines3 model's environment is, and what it gave before any wrapper changed it."""

from typing import Any

import numpy as np

from handrail.core.errors import Declined, HandrailError
from handrail.core.signals import copy_of
from handrail.evaluation.environments import reward_threshold, wrappers_of
from handrail.integrations.highway_env.real import road_of_real
from handrail.integrations.sb3.hyperparameters import hyperparameters_of
from handrail.io.policies.sb3_normalisation import statistics_of, unnormalise
from handrail.io.runs import Header, Task
from handrail.io.runs.header import package_versions


def describe_run(model: Any) -> Header:
    """The config holds only what identifies the run, since a resumed run may well change its learning rate."""
    config = {
        "algorithm": type(model).__name__,
        "observations": " ".join(str(model.observation_space.shape or model.observation_space).split()),
        "actions": " ".join(str(model.action_space).split()),
        "weights": sum(weight.numel() for weight in model.policy.parameters()),
    }
    first = _first_copy(model.get_env())
    return Header(
        source="stable-baselines3",
        config=config,
        seed=model.seed,
        task=Task(
            discount=model.gamma,
            road=_road(model.get_env()),
            environment=_id_of(model.get_env()),
            reward_threshold=None if first is None else reward_threshold(first),
        ),
        hyperparameters=hyperparameters_of(model),
        versions=package_versions("stable-baselines3", "torch", "gymnasium"),
    )


def plays_lives(environments: Any) -> bool:
    """Atari's wrappers end an episode at each lost life. Only Monitor, underneath them, sees whole games."""
    try:
        return bool(environments.has_attr("was_real_done") and environments.has_attr("episode_returns"))
    except (AttributeError, NotImplementedError):
        return False


def monitors_scaled_rewards(environments: Any) -> bool:
    """Whether a NormalizeReward lies under every Monitor, as far as this process can see."""
    names = [type(each).__name__ for each in wrappers_of(_first_copy(environments))]
    return "NormalizeReward" in names and "Monitor" not in names[names.index("NormalizeReward") :]


def _first_copy(environments: Any) -> Any:
    """None if the copies are in other processes."""
    return next(iter(vars(environments.unwrapped).get("envs", ())), None)


def _id_of(environments: Any) -> str | None:
    try:
        return str(environments.unwrapped.envs[0].unwrapped.spec.id)
    except AttributeError:  # Not registered, or in another process, from which a spec may fail to travel.
        return None


def _road(environments: Any) -> dict[str, Any] | None:
    """The settings from which scenarios' observations can be built, if this is a highway."""
    try:
        for name, read in (("road_settings", dict), ("config", road_of_real)):
            if environments.has_attr(name):
                return read(environments.get_attr(name, 0)[0])
    except (HandrailError, AttributeError, NotImplementedError):
        pass
    return None


class RawObservations:
    """What the policy takes, in the environment's own units."""

    def __init__(self, model: Any) -> None:
        self._environments, self._normaliser = model.get_env(), model.get_vec_normalize_env()
        self.why_unknown = None
        try:
            self.is_normalised = statistics_of(self._environments) is not None
        except Declined as error:
            self.is_normalised, self.why_unknown = False, str(error)
        self._is_direct = self.is_normalised and self._normaliser.observation_space == model.observation_space

    def latest(self, observations: Any) -> Any:
        return self._normaliser.old_obs if self._is_direct else self._restored(observations)

    def terminal(self, observation: Any) -> Any:
        if isinstance(observation, dict):
            return copy_of(self._restored({key: np.asarray(part)[None] for key, part in observation.items()}), 0)
        return self._restored(observation[None])[0] if self.is_normalised else observation

    def _restored(self, batch: Any) -> Any:
        statistics = self.is_normalised and statistics_of(self._environments, as_json=False)
        return unnormalise(statistics, batch) if statistics else batch


def raw_rewards(model: Any, rewards: np.ndarray) -> np.ndarray:
    normaliser = model.get_vec_normalize_env()
    return rewards if normaliser is None else normaliser.old_reward
