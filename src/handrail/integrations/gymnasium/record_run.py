"""`handrail.RecordRun`: record any Gymnasium environment's episodes."""

import os
import warnings
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AsyncVectorEnv, VectorEnv, VectorWrapper

from handrail.core.errors import HandrailError, HandrailWarning
from handrail.core.signals import SignalSource, signal_sources
from handrail.evaluation.environments import wrappers_of
from handrail.integrations.episodes import intervention_notes
from handrail.integrations.recorder import Recorder
from handrail.io.runs import Header
from handrail.io.runs.tags import REUSED_OBSERVATIONS


class _EnvironmentRecorder(Recorder):
    """A wrapper has no hold on the learner, so it only records."""

    def __init__(self, env: Any, out: Any, goal: SignalSource, collision: SignalSource, resume: bool) -> None:
        super().__init__(out, env=env, success=goal, failure=collision, resume=resume)
        if isinstance(env.unwrapped, AsyncVectorEnv):
            self._recording.guard(_warn_of_unseen_scaling, env.unwrapped)

    def _header_for(self, env: Any, seed: int | None, max_failure_rate: float | None) -> Header:
        config = {"environment": env.unwrapped.spec and env.unwrapped.spec.id}
        return super()._header_for(env, seed, None).model_copy(update={"source": "gymnasium", "config": config})

    def _supervise(self) -> None:
        pass


SCALED_REWARDS = (
    "Handrail: NormalizeReward hides the task's own rewards here, so scaled ones are recorded. "
    "Put a Monitor or RecordEpisodeStatistics underneath it."
)


def _warn_of_unseen_scaling(copies: AsyncVectorEnv) -> None:
    is_scaled, is_monitored = (any(copies.call("has_wrapper_attr", name)) for name in ("return_rms", "episode_returns"))
    if is_scaled and not is_monitored:
        warnings.warn(SCALED_REWARDS, HandrailWarning, stacklevel=2)


class RecordRun(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Record a Gymnasium environment's episodes, for `audit` and the dashboard. It changes nothing that it wraps.

    Args:
        env: A single or vector environment.
        out: The folder for the run record.
        success: What counts as reaching a goal: an `info` key, `terminated`, `truncated`, or a function of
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
        recorder = _EnvironmentRecorder(env, out, *signal_sources(success, failure, goal, collision), resume)
        self._recorder, self._recording, self._copies = recorder, recorder._recording, recorder._copies
        self.is_recording = True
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
            self._copies.restart()
        self._is_restarting = self._has_lives_left = False
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        if self.is_recording:
            self._recording.guard(self._count_one, action, *result)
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
        self._copies.add_one(action, observation, reward, terminated and not self._has_lives_left, truncated, info)
        if observation is self._last_observation and isinstance(observation, np.ndarray):
            self._see_reuse(observation)
        self._last_observation = observation

    def _see_reuse(self, observation: np.ndarray) -> None:
        """One array that never changes does no harm."""
        earlier, self._reused = self._reused, None if self._has_told_of_reuse else observation.copy()
        if earlier is not None and not np.array_equal(earlier, observation, equal_nan=True):
            assert self._recording.writer is not None
            self._recording.writer.add_scalars(self._copies.step, {REUSED_OBSERVATIONS: 1})
            self._reused, self._has_told_of_reuse = None, True

    def close(self) -> None:
        self._recorder.close()
        super().close()


class RecordVectorRun(VectorWrapper):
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
        recorder = _EnvironmentRecorder(env, out, *signal_sources(success, failure, goal, collision), resume)
        self._recorder, self._recording, self._copies = recorder, recorder._recording, recorder._copies
        self.is_recording = True

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        restarted = (options or {}).get("reset_mask", np.ones(self.num_envs, bool))  # Read first: reset removes it.
        result = self.env.reset(seed=seed, options=options)
        self._copies.restart(np.flatnonzero(restarted).tolist())
        return result

    def step(self, actions: Any) -> Any:
        result = self.env.step(actions)
        if self.is_recording:
            self._recording.guard(self._copies.add, actions, *result)
        return result

    def close(self, **options: Any) -> None:
        self._recorder.close()
        super().close(**options)
