"""Evaluation environments: the user's own from its name, or one of the lab's worlds."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
from gymnasium.vector import SyncVectorEnv, VectorEnv, VectorWrapper

from handrail.core.errors import HandrailError, first_line
from handrail.core.plugins import load_plugin, world_id
from handrail.core.settings import merge
from handrail.core.signals import SignalSource
from handrail.core.user_code import import_from_here
from handrail.io.policies import Policy
from handrail.io.policies.functions import FunctionPolicy
from handrail.io.policies.policy import describe_actions
from handrail.io.runs import is_record, read_header


def make_environment(name: str, renders: bool = False) -> gymnasium.Env[Any, Any]:
    """`name` is a Gymnasium id, one of our worlds, or `module:factory` (which runs that module)."""
    module, _, factory = name.rpartition(":")
    if module:
        import_from_here()
    try:
        if module and factory.isidentifier():
            environment = getattr(import_module(module), factory)()
        else:
            name = world_id(name) if is_world(name) else name
            if name not in gymnasium.registry and find_spec("highway_env"):
                import_module("highway_env")  # Registers its ids.
            environment = gymnasium.make(name, render_mode="rgb_array") if renders else gymnasium.make(name)
    except Exception as error:  # The user's code may raise anything.
        raise HandrailError(f"cannot make the environment {name!r}: {first_line(error)}") from None
    if not isinstance(environment, gymnasium.Env):
        raise HandrailError(f"{name} gave a {type(environment).__name__}, not a single Gymnasium environment")
    if renders and environment.render_mode is None:
        environment.unwrapped.render_mode = "rgb_array"  # A factory takes no arguments.
    return environment


def environment_named(name: str) -> gymnasium.Env[Any, Any]:
    """Ready to draw pictures, if it can."""
    plain = make_environment(name)
    if "rgb_array" not in plain.metadata.get("render_modes", ()):
        return plain
    plain.close()
    return make_environment(name, renders=True)


def environment_id(env: Any) -> str | None:
    inner = env.unwrapped.envs[0] if isinstance(env.unwrapped, SyncVectorEnv) else env
    return spec.id if (spec := inner.unwrapped.spec) else None


def reward_threshold(env: Any) -> float | None:
    """The reward at which its makers count it as solved, unless its settings or rewards were changed."""
    inner = env.unwrapped.envs[0] if isinstance(env.unwrapped, SyncVectorEnv) else env
    spec = inner.unwrapped.spec
    registered = gymnasium.registry.get(spec.id) if spec else None
    if (
        spec is None
        or registered is None
        or any(
            key != "render_mode" and repr(value) != repr(registered.kwargs.get(key))
            for key, value in spec.kwargs.items()
        )
    ):
        return None
    for each in (*wrappers_of(env), *wrappers_of(inner)):
        is_shorter = vars(each).get("_max_episode_steps", registered.max_episode_steps) != registered.max_episode_steps
        if is_shorter or isinstance(each, gymnasium.RewardWrapper):
            return None
    return registered.reward_threshold


def wrappers_of(env: Any) -> Iterator[Any]:
    """From the outermost in."""
    while isinstance(env, gymnasium.Wrapper | VectorWrapper):
        yield env
        env = env.env


@contextmanager
def unrecorded(env: Any) -> Iterator[None]:
    """Keep what is done to a recorded environment out of its record."""
    recorders = [each for each in wrappers_of(env) if vars(each).get("is_recording")]
    for each in recorders:
        each.is_recording = False
    try:
        yield
    finally:
        for each in recorders:
            each.is_recording = True


def check_fit(policy: Policy, observations: gymnasium.Space[Any], actions: gymnasium.Space[Any]) -> None:
    policy.adapt_to(observations, actions)
    try:
        if not isinstance(policy, FunctionPolicy):
            policy.fit_one(deepcopy(observations).sample())  # A copy, to leave the space's generator alone.
        fits = policy.accepts(actions)
    except ValueError:
        fits = False
    if not fits:
        shape = observations if observations.shape is None else list(observations.shape)
        raise HandrailError(
            f"the policy has observations of shape {list(policy.observation_shape)} and {policy.actions}, "
            f"but the environment has {shape} and {describe_actions(actions)}"
        )


class EvaluationEnv(NamedTuple):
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


def is_world(name: str) -> bool:
    return name.islower() and world_id(name) in gymnasium.registry


def make_world(settings: Mapping[str, Any], runs: int) -> EvaluationEnv:
    envs = load_plugin("worlds")(num_envs=runs, name=settings["name"], config=settings)
    return EvaluationEnv(envs, envs.dt)


def make_evaluation_env(name: str, runs: int, renders: bool) -> EvaluationEnv:
    envs = SyncVectorEnv([partial(make_environment, name, renders=renders)] * runs)
    first: Any = envs.envs[0].unwrapped
    if is_real_highway(first):
        return EvaluationEnv(envs, 1 / first.config["policy_frequency"], lasted)
    frame_rate = first.metadata.get("render_fps")
    return EvaluationEnv(envs, getattr(first, "dt", None) or (1 / frame_rate if frame_rate else None))


def action_names(env: gymnasium.Env[Any, Any]) -> list[str]:
    """As Atari, highway-env and our worlds give them. Others have none."""
    inner: Any = env.unwrapped
    if hasattr(inner, "get_action_meanings"):
        return inner.get_action_meanings()
    named = getattr(getattr(inner, "action_type", None), "actions", None)
    return list(
        named.values() if isinstance(named, dict) else getattr(getattr(inner, "world", None), "action_names", ())
    )


def is_real_highway(environment: gymnasium.Env[Any, Any]) -> bool:
    ancestors = type(environment.unwrapped).__mro__
    return any(ancestor.__module__ == "highway_env.envs.highway_env" for ancestor in ancestors)


def lasted(observation: Any, reward: float, terminated: bool, truncated: bool, info: Any) -> bool:
    """Count reaching the time limit as a success, for highway-env, which reports none."""
    return truncated and not terminated
