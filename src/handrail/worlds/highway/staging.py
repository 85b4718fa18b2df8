"""A scenario in a Gymnasium environment: ours, or the real highway-env."""

import os
import warnings
from typing import Any

import gymnasium
import numpy as np

from handrail.errors import HandrailError, HandrailWarning
from handrail.worlds.highway.real import is_real_highway, stage_in_real
from handrail.worlds.highway.scenario import Scenario, read_scenarios


def load_scenario(env: gymnasium.Env[Any, Any], scenario: str | os.PathLike[str], seed: int | None = None) -> Any:
    """Reset `env`, replace its traffic with a scenario's, and return the observation.

    `scenario` is a TOML file, or `scenario-1` to `scenario-4` for the paper's. `env` is one of our
    highways or highway-env's. Warns about each vehicle that the agent cannot see.
    """
    first, *others = read_scenarios(os.fspath(scenario))
    if others:
        raise HandrailError(f"{scenario} holds {len(others) + 1} scenarios, and a road takes one")
    observation, complaints = stage(env, first, seed)
    for message in complaints:
        warnings.warn(message, HandrailWarning, stacklevel=2)
    return observation


def stage(env: gymnasium.Env[Any, Any], scenario: Scenario, seed: int | None = None) -> tuple[Any, list[str]]:
    inner: Any = env.unwrapped
    if isinstance(inner, gymnasium.vector.VectorEnv):
        raise HandrailError("a scenario goes in a single environment, from gymnasium.make, and not in a vector one")
    if is_real_highway(env):
        env.reset(seed=seed)
        observation, unseen = stage_in_real(env, scenario)
    elif hasattr(getattr(inner, "world", None), "stage"):
        env.reset(seed=seed)
        inner.state = inner.world.stage(scenario)
        observation, unseen = np.array(inner.world.observe(inner.state)), inner.world.unseen(inner.state)
    else:
        raise HandrailError(f"scenarios need a highway, and {type(inner).__name__} is not one")
    return _as_wrapped(env, observation), scenario.warnings_about(unseen)


def _as_wrapped(env: gymnasium.Env[Any, Any], observation: Any) -> Any:
    if not isinstance(env, gymnasium.Wrapper):
        return observation
    observation = _as_wrapped(env.env, observation)
    if isinstance(env, gymnasium.ObservationWrapper):
        return env.observation(observation)
    if env.observation_space != env.env.observation_space:
        raise HandrailError(f"{type(env).__name__} changes observations in a way that one state does not settle")
    return observation
