"""Where a policy is played: one of our worlds, or the user's environment."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from gymnasium.vector import SyncVectorEnv, VectorEnv

from handrail.errors import HandrailError
from handrail.rollouts.environments import make_environment
from handrail.rollouts.signals import SignalSource
from handrail.runs import is_record, read_header
from handrail.settings import merge
from handrail.worlds.catalog import world_settings
from handrail.worlds.highway.real import is_real_highway, lasted


class Stage(NamedTuple):
    envs: VectorEnv
    step_seconds: float | None
    usual_goal: SignalSource = None


def record_of(policy: Path | None) -> Path | None:
    """The run of ours that this is, or is a checkpoint of."""
    return next((folder for folder in (policy, *policy.parents[:2]) if is_record(folder)), None) if policy else None


def world_to_play(policy: Path | None, name: str | None, overrides: Mapping[str, Any]) -> Mapping[str, Any]:
    """The world asked for. A run of ours brings its world's settings, unless another world is named."""
    for key in overrides.keys() - {"world"}:
        raise HandrailError(f"only the world's settings can be set here, as in --set world.{key}=...")
    record = record_of(policy)
    trained_in = read_header(record).config.get("world", {}) if record else {}
    if not (name or trained_in):
        raise HandrailError(
            "say where to play: --world for one of ours, or --env for your own (in Python, env for either). "
            "Only a run of our own trainers brings its world"
        )
    base = trained_in if name in (None, trained_in.get("name")) else {"name": name}
    return merge({"world": base}, overrides)["world"]


def world_stage(settings: Mapping[str, Any], runs: int) -> Stage:
    from handrail.worlds.gym_adapters import WorldVectorEnv

    envs = WorldVectorEnv(num_envs=runs, **world_settings(settings).model_dump())
    return Stage(envs, envs.world.step_seconds)


def environment_stage(name: str, runs: int, is_filmed: bool) -> Stage:
    envs = SyncVectorEnv([partial(make_environment, name, renders=is_filmed)] * runs)
    first: Any = envs.envs[0].unwrapped
    if is_real_highway(first):
        return Stage(envs, 1 / first.config["policy_frequency"], lasted)
    frame_rate = first.metadata.get("render_fps")
    return Stage(envs, getattr(first, "dt", None) or (1 / frame_rate if frame_rate else None))
