"""`handrail.RestartBeforeFailures`: a Gymnasium wrapper that starts some episodes where earlier ones went wrong."""

import math
import os
import warnings
from collections import deque
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, NamedTuple, SupportsFloat

import gymnasium
import numpy as np
from gymnasium.utils import RecordConstructorArgs
from pydantic import Field

from handrail.control.repair.plan import Failure, PickStep
from handrail.control.repair.search import failures_in_cases
from handrail.core.errors import HandrailError, HandrailWarning
from handrail.core.settings import validated
from handrail.core.signals import SignalSource
from handrail.evaluation.reliability.outcomes import EpisodeSoFar, Outcome
from handrail.evaluation.snapshots import COPY_TEST_STEPS, Env, can_be_copied, copy_env, reseed

_KEPT, _TRIES, _GROWTH, _SHORTEST, _REPLAY_SHARE, _PATIENCE = 32, 8, 1.5, 4, 0.1, 100


class _State(NamedTuple):
    env: Env
    observation: Any
    so_far: EpisodeSoFar


@dataclass(eq=False)
class _Point:
    """A place to restart: `_GROWTH ** rung` steps before the failure."""

    failure: Failure
    rung: int
    is_given: bool = False
    """It came from outside, and may be too rare to meet again."""
    tries: int = 0
    states: dict[int, _State] = field(default_factory=dict)

    def step_at(self, rung: int) -> int:
        return max(0, len(self.failure.actions) - round(_GROWTH**rung))


class RestartBeforeFailures(gymnasium.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    """Start a share of episodes shortly before a recent failure, with fresh random numbers.

    A restart that fails again moves further back, and one that does not moves closer, so that they settle at the last
    chance to avoid it. A restarted episode has `info["restarted"]`, and is truncated once the danger has passed.

    Args:
        env: A single environment. Put recorders and `Monitor` outside this wrapper, since it copies what it wraps.
        failure: As for `evaluate`.
        share: Of episodes, once there is a failure to go back to. It is less where returning to those states would
            take over a tenth of the steps.
        penalty: Taken from the reward of the step that first fails.
        cases: A folder that `evaluate` saved failures to. They are restarted from too.

    Attributes:
        steps: Every step that the environment has taken, with those that only returned to a state.
        restarts: The episodes that were restarts.

    Example:
        >>> env = handrail.RestartBeforeFailures(gymnasium.make("CartPole-v1"), failure="terminated", share=0.9)
        >>> _ = env.reset(seed=0)
        >>> while not any(env.step(0)[2:4]):
        ...     pass
        >>> env.reset()[1]
        {'restarted': True}
    """

    @validated
    def __init__(
        self,
        env: Env,
        failure: SignalSource = None,
        *,
        share: Annotated[float, Field(ge=0, lt=1)] = 0.5,
        penalty: Annotated[float, Field(ge=0)] = 0,
        cases: str | os.PathLike[str] | None = None,
    ) -> None:
        if not isinstance(env, gymnasium.Env):
            raise HandrailError("RestartBeforeFailures wraps a single Gymnasium environment: wrap each copy")
        RecordConstructorArgs.__init__(self, failure=failure, share=share, penalty=penalty, cases=cases)
        super().__init__(env)
        self._original, self._failure, self._share, self._penalty = env, Outcome("failure", failure), share, penalty
        self._points, self._given = deque[_Point](maxlen=_KEPT), list[_Point]()
        self._rng, self._rung = np.random.default_rng(), math.nan
        self._can_copy: bool | None = None
        self._point: _Point | None = None
        self._pick_step: PickStep | None = None
        self.steps = self.restarts = self._replayed = self._episodes = 0
        self._keys: set[str] = set()
        if cases:
            self._add_failures(failures_in_cases(Path(cases).expanduser(), env.action_space), is_given=True)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """With a seed or options, the episode is an ordinary one."""
        self.env, self._point, self._may_restart = self._original, None, bool(self._share) and options is None
        if seed is not None:
            self._rng = np.random.default_rng([seed, 1])
        elif self._may_restart and (point := self._draw()) and (state := self._return_to(point)):
            self.env, observation, self._so_far = state
            self._point, self.restarts = point, self.restarts + 1
            lead = len(point.failure.actions) - self._so_far.length
            self._last_step = len(point.failure.actions) + max(lead, _SHORTEST)
            reseed(self.env, self._new_seed())
            return observation, {"restarted": True}
        self._episodes += 1
        if self._episodes == _PATIENCE and not self._failure.is_seen:
            warnings.warn(
                f"Handrail: nothing is restarted. {self._failure.how_to_give(self._keys)}", HandrailWarning, 2
            )
        # Every episode has a seed of its own, from which it can be played again.
        self._seed = self._new_seed() if seed is None else seed
        observation, info = self.env.reset(seed=self._seed, options=options)
        self._so_far, self._actions, self._observations = EpisodeSoFar(), list[Any](), [observation]
        return observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        so_far, had_failed, point = self._so_far, self._so_far.has_failed, self._point
        if self._may_restart and not (point or had_failed):
            self._actions.append(deepcopy(action))
        observation, reward, terminated, truncated, info = self._take(action, so_far)
        if terminated or truncated:
            self._keys.update(map(str, info))
        fails = so_far.has_failed and not had_failed
        if point:
            plays_out = self._failure.is_total or self._pick_step  # A total can be judged only at the end.
            truncated |= so_far.length >= self._last_step and not (terminated or plays_out)
            info = {**info, "restarted": True}
            if fails or ((terminated or truncated) and not had_failed):
                self._move(point, fails)
        elif self._may_restart and self._pick_step:
            self._observations.append(observation)
            if terminated or truncated:
                actions = self._actions[: self._pick_step(self._observations[: len(self._actions)]) + 1]
                self._points.append(_Point(Failure(self._seed, actions), 0))
        elif self._may_restart and fails:
            self._add_failures([Failure(self._seed, self._actions[: so_far.failed_at])])
        return observation, float(reward) - self._penalty * fails, terminated, truncated, info

    def close(self) -> None:
        self._original.close()

    def _add_failures(self, failures: Iterable[Failure], is_given: bool = False) -> None:
        for failure in failures:
            if math.isnan(self._rung):
                self._rung = math.log(max(1, len(failure.actions) / 6), _GROWTH)
            (self._given if is_given else self._points).append(_Point(failure, round(self._rung), is_given))

    def _draw(self) -> _Point | None:
        sources = [each for each in (self._points, self._given) if each]
        if not sources or self._rng.random() >= self._share:
            return None
        points = list(sources[self._rng.integers(len(sources))])
        if self._replayed > _REPLAY_SHARE * self.steps:  # Nothing is learned from those steps.
            points = [each for each in points if each.step_at(each.rung) in (0, *each.states)]
        return points[self._rng.integers(len(points))] if points else None

    def _move(self, point: _Point, has_failed: bool) -> None:
        point.tries += 1
        is_unavoidable = has_failed and point.step_at(point.rung) == 0 and point.tries >= _TRIES
        if not self._pick_step:
            point.rung = point.rung + (point.step_at(point.rung) > 0) if has_failed else max(0, point.rung - 1)
        self._rung += 0.05 * (point.rung - self._rung)
        if is_unavoidable or (point.tries >= _TRIES and not point.is_given):
            self._drop(point)

    def _drop(self, point: _Point) -> None:
        (self._given if point.is_given else self._points).remove(point)

    def _return_to(self, point: _Point) -> _State | None:
        """From a copy if there is one. Otherwise play its seed and actions again, and keep copies near that step."""
        step = point.step_at(point.rung)
        if self._can_copy is None:
            self._can_copy, self.steps = can_be_copied(self._original), self.steps + COPY_TEST_STEPS
        if step not in point.states:
            wanted = {point.step_at(point.rung + offset) for offset in range(-2, 4)} if self._can_copy else {step}
            if not (state := self._replay(point, wanted)) or not self._can_copy:
                return state
        env, observation, so_far = point.states[step]
        return _State(copy_env(env), deepcopy(observation), so_far.copy())

    def _replay(self, point: _Point, wanted: set[int]) -> _State | None:
        (seed, actions, reseeds), so_far = point.failure, EpisodeSoFar()
        if point.is_given and len(self._given) > _KEPT:  # Copies can be large.
            self._given[self._rng.integers(len(self._given))].states.clear()
        observation, _ = self.env.reset(seed=seed)
        while True:
            if self._can_copy and so_far.length in wanted:
                point.states[so_far.length] = _State(copy_env(self.env), deepcopy(observation), so_far.copy())
            if so_far.length == max(wanted):
                return _State(self.env, observation, so_far)
            if so_far.length in reseeds:
                reseed(self.env, reseeds[so_far.length])
            observation, _, terminated, truncated, _ = self._take(actions[so_far.length], so_far)
            self._replayed += 1
            if terminated or truncated:  # The environment does not repeat it.
                self._drop(point)
                return None

    def _take(self, action: Any, so_far: EpisodeSoFar) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.steps += 1
        so_far.add(self._failure, observation, np.asarray(reward).item(), (bool(terminated), bool(truncated)), info)
        return observation, reward, bool(terminated), bool(truncated), info

    def _new_seed(self) -> int:
        return int(self._rng.integers(2**31, 2**32))  # Above those of any evaluation.
