"""`handrail.RecordRun`: record any Gymnasium environment's episodes."""

import math
import os
import sys
import warnings
from collections import defaultdict
from collections.abc import Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.vector.utils import iterate

from handrail.core.errors import HandrailError, HandrailWarning
from handrail.core.signals import SignalSource, info_of, signal_sources
from handrail.evaluation.environments import reward_threshold, wrappers_of
from handrail.integrations.episodes import intervention_notes, with_task_reward
from handrail.integrations.recorder import Recorder
from handrail.integrations.step_statistics import as_batch
from handrail.io.runs import Header, RunWriter, Task
from handrail.io.runs.header import package_versions
from handrail.io.runs.tags import REUSED_OBSERVATIONS


class _Recording:
    def _start(self, env: Any, out: Any, goal: SignalSource, collision: SignalSource, resume: bool) -> None:
        header = Header(
            source="gymnasium",
            config={"environment": env.unwrapped.spec and env.unwrapped.spec.id},
            task=Task(reward_threshold=reward_threshold(env)),
            versions=package_versions("gymnasium"),
        )
        self._recorder = recorder = Recorder(Path(out).expanduser().absolute(), goal, collision)
        single = "single_" if isinstance(env, VectorEnv) else ""
        observations, actions = (getattr(env, f"{single}{name}_space") for name in ("observation", "action"))
        recorder.tracker.expect(observations)
        recorder.open(lambda: RunWriter(recorder.out, header, resume, shares_folder=True), unclosed="finished")
        self._steps = recorder.writer.last_step() if recorder.writer else 0
        recorder.statistics.restart(observations, actions, self._steps)
        copies = (
            env.unwrapped.envs if isinstance(env.unwrapped, SyncVectorEnv) else [None] * getattr(env, "num_envs", 1)
        )
        self._normalisers = [
            [each for each in chain(wrappers_of(env), wrappers_of(copy)) if type(each).__name__ == "NormalizeReward"]
            for copy in copies
        ]
        if isinstance(env.unwrapped, AsyncVectorEnv):
            recorder.guard(_warn_of_unseen_scaling, env.unwrapped)
        self._paid: dict[int, float] = defaultdict(float)
        self.is_recording = True

    def _count(self, copy: int, action: Any, observation: Any, reward: Any, *ends_and_info: Any) -> None:
        terminated, truncated, info = ends_and_info
        tracker = self._recorder.tracker
        self._steps += 1
        self._paid[copy] = float(reward) + (self._paid[copy] if copy in tracker.running else 0)
        scale = math.prod(math.sqrt(each.return_rms.var + each.epsilon) for each in self._normalisers[copy])
        if row := tracker.step(
            copy, action, observation, float(reward) * scale, (bool(terminated), bool(truncated)), info
        ):
            monitored = info["episode"].get("r") if isinstance(info.get("episode"), Mapping) else None
            row = with_task_reward(row, self._paid[copy], None if monitored is None else float(np.sum(monitored)))
            self._recorder.add_episode({"step": self._steps, **row})


SCALED_REWARDS = (
    "Handrail: NormalizeReward hides the task's own rewards here, so scaled ones are recorded. "
    "Put a Monitor or RecordEpisodeStatistics underneath it."
)


def _warn_of_unseen_scaling(copies: AsyncVectorEnv) -> None:
    is_scaled, is_monitored = (any(copies.call("has_wrapper_attr", name)) for name in ("return_rms", "episode_returns"))
    if is_scaled and not is_monitored:
        warnings.warn(SCALED_REWARDS, HandrailWarning, stacklevel=2)


class RecordRun(_Recording, gymnasium.Wrapper[Any, Any, Any, Any]):
    """Record a Gymnasium environment's episodes, for `audit` and the dashboard. It changes nothing that it wraps.

    Args:
        env: A single or vector environment.
        out: The folder for the run record.
        success: What counts as reaching a goal: an `info` key, or a function of
            `(observation, reward, terminated, truncated, info)`. By default, `goal` or `is_success` in `info`.
        failure: Likewise for a collision or other failure. By default, `collision`, `crashed` or `cost`.
        resume: Add to the record that is already in `out`.
        goal: Another name for `success`.
        collision: Another name for `failure`.

    Example:
        >>> def fell(observation, reward, terminated, truncated, info):
        ...     return terminated
        >>> with handrail.RecordRun(gymnasium.make("CartPole-v1"), "runs/mine", failure=fell) as env:
        ...     _ = env.reset(seed=0)
        ...     while not env.step(0)[2]:
        ...         pass
        >>> handrail.load_run("runs/mine").episodes["collisions"].to_list()
        [1]
    """

    def __new__(cls, env: Any = None, *arguments: Any, **options: Any) -> Any:
        return RecordVectorRun(env, *arguments, **options) if isinstance(env, VectorEnv) else super().__new__(cls)

    def __init__(
        self,
        env: gymnasium.Env[Any, Any] | VectorEnv,
        out: str | os.PathLike[str],
        goal: SignalSource = None,
        collision: SignalSource = None,
        *,
        success: SignalSource = None,
        failure: SignalSource = None,
        resume: bool = False,
    ) -> None:
        if not isinstance(env, gymnasium.Env):
            raise HandrailError(
                f"RecordRun wraps a Gymnasium environment, not a {type(env).__name__}. "
                "For a Stable-Baselines3 VecEnv, use handrail.sb3.HandrailCallback"
            )
        super().__init__(env)
        self._start(env, out, *signal_sources(success, failure, goal, collision), resume)
        inner = list(wrappers_of(env))
        self._resets_itself = any(isinstance(each, gymnasium.wrappers.Autoreset) for each in inner)
        self._lives = next((each for each in inner if "was_real_done" in vars(each)), None)
        self._is_restarting = self._has_lives_left = self._has_told_of_reuse = False
        self._last_observation: Any = None
        self._reused: np.ndarray | None = None

    @property
    def spec(self) -> EnvSpec | None:  # type: ignore[override]
        """That of the environment inside: one made from it behaves the same, and leaves the record alone."""
        return self.env.spec

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if not self._has_lives_left:
            self._recorder.tracker.running.clear()
        self._is_restarting = self._has_lives_left = False
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        if self.is_recording:
            self._recorder.guard(self._count_one, action, *result)
        return result

    def _count_one(
        self, action: Any, observation: Any, reward: Any, terminated: Any, truncated: Any, info: Any
    ) -> None:
        if self._is_restarting:  # This step only reset the environment, and ignored its action.
            self._is_restarting = False
            return
        self._is_restarting = self._resets_itself and bool(terminated or truncated)
        # Atari's wrappers end an episode at each lost life, and the game goes on.
        is_game_over = self._lives is None or self._lives.was_real_done or intervention_notes(info).get("switched_off")
        self._has_lives_left = bool(terminated and not truncated and not is_game_over)
        self._count(0, action, observation, reward, terminated and not self._has_lives_left, truncated, info)
        self._recorder.add_steps(
            self._steps, as_batch(observation), as_batch(action), np.array([float(reward)]), [info]
        )
        if observation is self._last_observation and isinstance(observation, np.ndarray):
            self._see_reuse(observation)
        self._last_observation = observation

    def _see_reuse(self, observation: np.ndarray) -> None:
        """One array that never changes does no harm."""
        earlier, self._reused = self._reused, None if self._has_told_of_reuse else observation.copy()
        if earlier is not None and not np.array_equal(earlier, observation, equal_nan=True):
            assert self._recorder.writer is not None
            self._recorder.writer.add_scalars(self._steps, {REUSED_OBSERVATIONS: 1})
            self._reused, self._has_told_of_reuse = None, True

    def close(self) -> None:
        self._recorder.close("finished", sys.exception())
        super().close()


class RecordVectorRun(_Recording, VectorWrapper):
    def __init__(
        self,
        env: VectorEnv,
        out: Any,
        goal: SignalSource = None,
        collision: SignalSource = None,
        resume: bool = False,
        *,
        success: SignalSource = None,
        failure: SignalSource = None,
    ) -> None:
        super().__init__(env)
        # Copies made from one class share a metadata dict, so there the newest vector's mode overwrites the rest.
        mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        self._mode = AutoresetMode(mode or AutoresetMode.NEXT_STEP)
        self._is_restarting = np.zeros(env.num_envs, bool)
        self._start(env, out, *signal_sources(success, failure, goal, collision), resume)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        restarted = (options or {}).get("reset_mask", np.ones(self.num_envs, bool))  # Read first: reset removes it.
        result = self.env.reset(seed=seed, options=options)
        self._is_restarting[restarted] = False
        for copy in np.flatnonzero(restarted).tolist():
            self._recorder.tracker.running.pop(copy, None)
        return result

    def step(self, actions: Any) -> Any:
        result = self.env.step(actions)
        self._recorder.guard(self._count_all, actions, *result)
        return result

    def close(self, **options: Any) -> None:
        self._recorder.close("finished", sys.exception())
        super().close(**options)

    def _count_all(self, actions: Any, observations: Any, *outcomes_and_infos: Any) -> None:
        *outcomes, infos = outcomes_and_infos
        counted = []
        copies = iterate(self.action_space, actions), iterate(self.observation_space, observations), *outcomes
        for copy, (action, observation, reward, terminated, truncated) in enumerate(zip(*copies, strict=True)):
            if self._is_restarting[copy]:  # This step only reset the copy, and ignored its action.
                self._is_restarting[copy] = False
                continue
            info = infos[copy] if isinstance(infos, list) else info_of(infos, copy)
            if terminated or truncated:
                self._is_restarting[copy] = self._mode == AutoresetMode.NEXT_STEP
                if self._mode == AutoresetMode.SAME_STEP:
                    observation, info = info.get("final_obs", observation), info.get("final_info", {})
            self._count(copy, action, observation, reward, terminated, truncated, info)
            counted.append(info)
        self._recorder.add_steps(self._steps, observations, actions, np.array(outcomes[0].tolist(), float), counted)
