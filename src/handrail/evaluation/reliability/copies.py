"""Copies of the user's environment, in whatever form it came, that each play one seeded episode at a time."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from handrail.core.errors import HandrailError, first_line
from handrail.core.plugins import world_id
from handrail.core.signals import copy_of, info_of
from handrail.evaluation.environments import make_environment, unrecorded
from handrail.evaluation.snapshots import reseed

Step = tuple[Any, float, bool, bool, dict[str, Any]]
Factory = Callable[[], Any]


class EnvCopies(ABC):
    observation_space: gymnasium.Space[Any]
    action_space: gymnasium.Space[Any]
    width: int | None = None
    """How many there are, unless more can be made."""
    normalises = False
    """Its observations come through a `VecNormalize`."""

    @abstractmethod
    def reset(self, seeds: Sequence[int]) -> list[Any]:
        """Start an episode in each of the first copies, and return their observations."""

    @abstractmethod
    def step(self, actions: Mapping[int, Any]) -> list[Step]:
        """Step the copies that have an action, and return what each did."""

    @abstractmethod
    def get(self, name: str) -> Sequence[Any]:
        """That attribute of each copy or, if it is a method, its result."""

    def steps_taken_by(self, playing: int) -> int:
        return playing

    def singles(self, count: int) -> Sequence[gymnasium.Env[Any, Any]]:
        """The first copies themselves, if they are within reach."""
        return ()

    def reseed(self, copies: Sequence[int], seed: int) -> None:
        if not (envs := self.singles(max(copies) + 1)):
            raise HandrailError("a case that --rare found needs single environments: give an id or a function")
        for copy in copies:
            reseed(envs[copy], seed)

    def close(self) -> None:
        return


class SeparateCopies(EnvCopies):
    """Single environments: those given, or as many as are needed from `make`."""

    def __init__(self, given: Sequence[gymnasium.Env[Any, Any]], make: Factory | None = None) -> None:
        self._envs, self._make, self._started = list(given), make, 0
        self.observation_space, self.action_space = given[0].observation_space, given[0].action_space
        self.width = None if make else len(given)

    def singles(self, count: int) -> Sequence[gymnasium.Env[Any, Any]]:
        while self._make and len(self._envs) < count:
            env = _made(self._make)
            if env.unwrapped is self._envs[0].unwrapped:
                raise HandrailError("the function gave the same environment twice: make a new one, or pass that one")
            self._envs.append(env)
        return self._envs[:count]

    def reset(self, seeds: Sequence[int]) -> list[Any]:
        self._started = len(seeds)
        starts = [env.reset(seed=seed) for env, seed in zip(self.singles(len(seeds)), seeds, strict=True)]
        if not (isinstance(starts[0], tuple) and len(starts[0]) == 2):
            raise HandrailError("the environment's reset must give (observation, info), as Gymnasium's does")
        return [observation for observation, _ in starts]

    def step(self, actions: Mapping[int, Any]) -> list[Step]:
        return [self._envs[copy].step(action) for copy, action in actions.items()]  # type: ignore[misc]

    def get(self, name: str) -> Sequence[Any]:
        values = (env.get_wrapper_attr(name) for env in self._envs[: self._started])
        return [value() if callable(value) else value for value in values]

    def close(self) -> None:
        for env in self._envs if self._make else ():
            env.close()


class _SteppedTogether(EnvCopies):
    """A vector environment steps every copy, so those with no episode to play are given any action."""

    width: int

    def steps_taken_by(self, playing: int) -> int:
        return self.width

    def _for_all(self, actions: Mapping[int, Any]) -> Any:
        spare = next(iter(actions.values()))
        batch: Any = create_empty_array(self.action_space, self.width)
        return concatenate(self.action_space, [actions.get(copy, spare) for copy in range(self.width)], batch)


class GymnasiumVectorCopies(_SteppedTogether):
    def __init__(self, envs: VectorEnv) -> None:
        self._envs, self.width = envs, envs.num_envs
        self.observation_space, self.action_space = envs.single_observation_space, envs.single_action_space

    def reset(self, seeds: Sequence[int]) -> list[Any]:
        padded: Any = [*seeds, *[seeds[0]] * (self.width - len(seeds))]
        return list(iterate(self._envs.observation_space, self._envs.reset(seed=padded)[0]))[: len(seeds)]

    def step(self, actions: Mapping[int, Any]) -> list[Step]:
        batch, rewards, terminated, truncated, infos = self._envs.step(self._for_all(actions))
        observations, steps = list(iterate(self._envs.observation_space, batch)), []
        for copy in actions:
            info = info_of(infos, copy)
            observation = info.get("final_obs", observations[copy])
            steps.append((observation, rewards[copy], terminated[copy], truncated[copy], info.get("final_info", info)))
        return steps

    def get(self, name: str) -> Sequence[Any]:
        return self._envs.unwrapped.call(name)  # type: ignore[attr-defined]


class SB3VectorCopies(_SteppedTogether):
    def __init__(self, envs: Any) -> None:
        self._envs, self.width = envs, envs.num_envs
        self.observation_space, self.action_space = envs.observation_space, envs.action_space
        self.normalises = any(each.norm_obs for each in _normalisers(envs))

    def reset(self, seeds: Sequence[int]) -> list[Any]:
        if list(seeds) != list(range(seeds[0], seeds[0] + len(seeds))):
            raise HandrailError("a VecEnv takes only consecutive seeds: give a function that makes one environment")
        self._envs.seed(seeds[0])
        observations = self._envs.reset()
        return [copy_of(observations, copy) for copy in range(len(seeds))]

    def step(self, actions: Mapping[int, Any]) -> list[Step]:
        (observations, rewards, ended, infos), steps = self._envs.step(self._for_all(actions)), []
        for copy in actions:
            info, is_cut = infos[copy], bool(infos[copy].get("TimeLimit.truncated"))
            observation = info["terminal_observation"] if ended[copy] else copy_of(observations, copy)
            steps.append((observation, rewards[copy], ended[copy] and not is_cut, ended[copy] and is_cut, info))
        return steps

    def get(self, name: str) -> Sequence[Any]:
        return self._envs.env_method(name) if name == "action_masks" else self._envs.get_attr(name)


def factory_of(env: Any) -> Factory | None:
    """What makes a new copy, from a name, a world's settings or a function. An environment itself has none."""
    if isinstance(env, str):
        return partial(_make_named, env, gymnasium.registry.get(env))
    if isinstance(env, Mapping):
        return partial(gymnasium.make, world_id(env["name"]), config=env)
    return env if callable(env) else None


@contextmanager
def open_copies(env: Any) -> Iterator[EnvCopies]:
    """Close what was made here, and leave what was given as it was."""
    if isinstance(env, EnvCopies):
        yield env
        return
    with ExitStack() as cleanup:
        make = factory_of(env)
        first = _made(make) if make else env
        if isinstance(first, gymnasium.Env):
            copies: EnvCopies = SeparateCopies([first], make)
        else:
            copies = _vector_copies(first, cleanup)
            if make:
                cleanup.callback(first.close)
        cleanup.callback(copies.close)
        for each in [first, *getattr(first, "envs", ())]:
            cleanup.enter_context(unrecorded(each))
        yield copies


def _vector_copies(envs: Any, cleanup: ExitStack) -> EnvCopies:
    vec_env = sys.modules.get("stable_baselines3.common.vec_env")
    if type(envs) is SyncVectorEnv or (vec_env and type(envs) is vec_env.DummyVecEnv):
        return SeparateCopies(envs.envs)
    if vec_env and isinstance(envs, vec_env.VecEnv):
        for each in _normalisers(envs):
            cleanup.callback(vars(each).update, training=each.training, norm_reward=each.norm_reward)
            each.training = each.norm_reward = False
        return SB3VectorCopies(envs)
    if not isinstance(envs, VectorEnv):
        raise HandrailError(
            f"env must be a Gymnasium environment, its id or a function that makes one: not {envs!r:.60}"
        )
    if isinstance(envs.unwrapped, SyncVectorEnv | AsyncVectorEnv):
        if envs.metadata.get("autoreset_mode") == AutoresetMode.DISABLED:
            raise HandrailError("the vector environment must reset its copies itself: its autoreset_mode is disabled")
        return GymnasiumVectorCopies(envs)
    # One that is vectorised natively has a single generator, so no seed of it starts one episode.
    if envs.unwrapped is not envs or not (envs.spec and envs.spec.entry_point):
        raise HandrailError("this vector environment cannot seed each copy: give a function that makes one environment")
    options = {key: value for key, value in envs.spec.kwargs.items() if key not in ("num_envs", "vectorization_mode")}
    limit = options.pop("max_episode_steps", envs.spec.max_episode_steps)
    make = partial(gymnasium.make, replace(envs.spec, kwargs=options, max_episode_steps=limit))
    return SeparateCopies([_made(make)], make)


def _normalisers(envs: Any) -> Iterator[Any]:
    while hasattr(envs, "venv"):
        if "norm_obs" in vars(envs):
            yield envs
        envs = envs.venv


def _make_named(name: str, spec: Any) -> gymnasium.Env[Any, Any]:
    if spec:  # A worker has not run the code that registered it.
        gymnasium.registry.setdefault(name, spec)
    return make_environment(name)


def _made(make: Factory) -> Any:
    try:
        return make()
    except HandrailError:
        raise
    except Exception as error:  # The user's code may raise anything.
        raise HandrailError(f"making the environment raised {type(error).__name__}: {first_line(error)}") from error
