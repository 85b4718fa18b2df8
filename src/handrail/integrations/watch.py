"""`handrail.Watch`: record any Gymnasium environment's episodes."""

import os
import sys
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import iterate

from handrail.errors import HandrailError
from handrail.integrations.recorder import Recorder
from handrail.rollouts.signals import SignalSource, info_of
from handrail.runs import Header, RunWriter
from handrail.runs.header import package_versions, status_after


class _Watching:
    def _start(self, env: Any, out: Any, goal: SignalSource, collision: SignalSource, resume: bool) -> None:
        header = Header(
            source="gymnasium",
            config={"environment": env.unwrapped.spec and env.unwrapped.spec.id},
            versions=package_versions("gymnasium"),
        )
        self._recorder = recorder = Recorder(Path(out).expanduser().absolute(), goal, collision)
        recorder.tracker.expect(env.single_observation_space if isinstance(env, VectorEnv) else env.observation_space)
        recorder.open(lambda: RunWriter(recorder.out, header, resume, shares_folder=True), unclosed="finished")
        self._steps = recorder.writer.last_step() if recorder.writer else 0

    def _count(self, copy: int, action: Any, observation: Any, reward: Any, *ends_and_info: Any) -> None:
        terminated, truncated, info = ends_and_info
        self._steps += 1
        ends = bool(terminated), bool(truncated)
        if row := self._recorder.tracker.step(copy, action, observation, float(reward), ends, info):
            self._recorder.add_episode({"step": self._steps, **row})


class Watch(_Watching, gymnasium.Wrapper[Any, Any, Any, Any]):
    """Write a run record of `env`'s episodes to the folder `out`. `env` may be single or vector.

    `goal` and `collision` are each an `info` key, or a function of (observation, reward, terminated,
    truncated, info). Left out, they are looked for as `goal` or `is_success`, and as `collision`,
    `crashed` or `cost`. With `resume`, episodes are added to the record already in `out`.
    """

    def __new__(cls, env: Any = None, *arguments: Any, **options: Any) -> Any:
        return VectorWatch(env, *arguments, **options) if isinstance(env, VectorEnv) else super().__new__(cls)

    def __init__(
        self,
        env: gymnasium.Env[Any, Any] | VectorEnv,
        out: str | os.PathLike[str],
        goal: SignalSource = None,
        collision: SignalSource = None,
        *,
        resume: bool = False,
    ) -> None:
        if not isinstance(env, gymnasium.Env):
            raise HandrailError(
                f"Watch wraps a Gymnasium environment, not a {type(env).__name__}. "
                "For a Stable-Baselines3 VecEnv, use handrail.sb3.HandrailCallback"
            )
        super().__init__(env)
        self._start(env, out, goal, collision, resume)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._recorder.tracker.running.clear()
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self._recorder.guard(self._count, 0, action, *result)
        return result

    def close(self) -> None:
        self._recorder.close(status_after(sys.exception()))
        super().close()


class VectorWatch(_Watching, VectorWrapper):
    def __init__(
        self, env: VectorEnv, out: Any, goal: SignalSource = None, collision: SignalSource = None, resume: bool = False
    ) -> None:
        super().__init__(env)
        # Copies made from one class share a metadata dict, so there the newest vector's mode overwrites the rest.
        mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        self._mode = AutoresetMode(mode or AutoresetMode.NEXT_STEP)
        self._is_restarting = np.zeros(env.num_envs, bool)
        self._start(env, out, goal, collision, resume)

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
        self._recorder.close(status_after(sys.exception()))
        super().close(**options)

    def _count_all(self, actions: Any, observations: Any, *outcomes_and_infos: Any) -> None:
        *outcomes, infos = outcomes_and_infos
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
