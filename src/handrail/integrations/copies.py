"""Record the steps of one environment, or of a few, copy by copy."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

from handrail.core.signals import copy_of, info_of
from handrail.evaluation.environments import wrappers_of
from handrail.integrations.episodes import with_task_reward
from handrail.integrations.recording import Recording
from handrail.integrations.step_statistics import as_batch


def autoreset_mode(env: Any) -> AutoresetMode:
    """Batched simulators outside Gymnasium all restart a copy within the step that ends it."""
    if not isinstance(env, VectorEnv):
        return AutoresetMode.SAME_STEP
    # Copies made from one class share a metadata dict, so there the newest vector's mode overwrites the rest.
    mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
    return AutoresetMode(mode or AutoresetMode.NEXT_STEP)


class Copies:
    """Each copy's episode is followed in full, with its movement and any signal that is a function."""

    def __init__(self, recording: Recording, env: Any, step: int) -> None:
        self._recording, self._mode, self.step = recording, autoreset_mode(env), step
        self._restarting: set[int] = set()
        self._paid: dict[int, float] = defaultdict(float)
        inner = getattr(env, "unwrapped", None)
        copies = inner.envs if isinstance(inner, SyncVectorEnv) else [None] * getattr(env, "num_envs", 1)
        self._normalisers = {
            index: [
                each for each in chain(wrappers_of(env), wrappers_of(copy)) if type(each).__name__ == "NormalizeReward"
            ]
            for index, copy in enumerate(copies)
        }
        self._normalisers = self._normalisers if any(self._normalisers.values()) else {}
        self.has_blown_up = False

    def restart(self, copies: Iterable[int] | None = None) -> None:
        """These copies, or all, were reset: their unfinished episodes do not count."""
        running = self._recording.tracker.running
        for copy in [*running, *self._restarting] if copies is None else copies:
            running.pop(copy, None)
            self._restarting.discard(copy)

    def scales(self) -> np.ndarray | None:
        """What each copy's reward has been divided by, if any has."""
        return np.array([self._scale(copy) for copy in self._normalisers]) if self._normalisers else None

    def _scale(self, copy: int) -> float:
        return math.prod(math.sqrt(each.return_rms.var + each.epsilon) for each in self._normalisers.get(copy, ()))

    def add_one(self, action: Any, observation: Any, reward: Any, terminated: Any, truncated: Any, info: Any) -> None:
        self._count(0, action, observation, reward, terminated, truncated, info)
        batches = as_batch(observation), as_batch(action), np.array([float(reward)])
        self.has_blown_up |= self._recording.add_steps(self.step, *batches, [info])

    def add(self, actions: Any, observations: Any, *outcomes_and_infos: Any, ids: Sequence[int] | None = None) -> None:
        """One step of every copy, or of those with these `ids`."""
        rewards, terminated, truncated, infos = outcomes_and_infos
        rewards, counted = np.array(rewards.tolist(), float).ravel(), []
        for at, (reward, *ends) in enumerate(zip(rewards.tolist(), terminated, truncated, strict=True)):
            copy = at if ids is None else int(ids[at])
            if copy in self._restarting:  # This step only reset the copy, and ignored its action.
                self._restarting.discard(copy)
                continue
            info, observation = (
                info_of(infos, at) if isinstance(infos, Mapping) else infos[at],
                copy_of(observations, at),
            )
            if any(ends) and self._mode == AutoresetMode.NEXT_STEP:
                self._restarting.add(copy)
            elif any(ends) and self._mode == AutoresetMode.SAME_STEP:
                observation, info = info.get("final_obs", observation), info.get("final_info", info)
            self._count(copy, copy_of(actions, at), observation, reward, *ends, info)
            counted.append(info)
        self.has_blown_up |= self._recording.add_steps(self.step, observations, actions, rewards, counted)

    def _count(self, copy: int, action: Any, observation: Any, reward: Any, *ends_and_info: Any) -> None:
        terminated, truncated, info = ends_and_info
        tracker = self._recording.tracker
        self.step += 1
        self._paid[copy] = float(reward) + (self._paid[copy] if copy in tracker.running else 0)
        ends = bool(terminated), bool(truncated)
        if row := tracker.step(copy, action, observation, float(reward) * self._scale(copy), ends, info):
            monitored = info["episode"].get("r") if isinstance(info.get("episode"), Mapping) else None
            row = with_task_reward(row, self._paid[copy], None if monitored is None else float(np.sum(monitored)))
            self._recording.add_episode({"step": self.step, **row})
