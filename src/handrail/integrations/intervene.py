"""`handrail.Intervene`: apply an intervention to any Gymnasium environment."""

import warnings
from typing import Any

import gymnasium
import numpy as np

from handrail.errors import HandrailError, HandrailWarning
from handrail.integrations.episodes import intervention_notes
from handrail.interventions.parts import Step
from handrail.interventions.settings import Intervention
from handrail.interventions.shaper import Shaper
from handrail.rollouts.signals import Count, Signal, SignalSource

_EPISODES_BEFORE_COMPLAINING = 20


class Intervene(gymnasium.Wrapper[Any, Any, Any, Any], gymnasium.utils.RecordConstructorArgs):
    """Make collisions matter to an agent in `env`, by one of the paper's methods or by a budget.

    1. A collision costs 1.
    2. It also ends the episode.
    3. A goal also pays in full only while the goal-to-collision ratio is above 0.7.
    4. Or only while reward and episode length have a correlation below -0.7.

    `budget=0.05` instead adapts the penalty until there are 0.05 collisions an episode. Other keywords set
    single parts: see docs/interventions.md. `goal` and `collision` are as for `handrail.Watch`. Each step's
    `info["intervention"]` holds the `task_reward`, and whether the episode was `switched_off`.
    """

    def __init__(
        self,
        env: gymnasium.Env[Any, Any],
        method: int | None = None,
        *,
        goal: SignalSource = None,
        collision: SignalSource = None,
        **settings: Any,
    ) -> None:
        _check_wrappable(env)
        if method is None and not settings:
            raise HandrailError("say how to intervene, as in Intervene(env, method=3) or Intervene(env, budget=0.05)")
        gymnasium.utils.RecordConstructorArgs.__init__(self, method=method, goal=goal, collision=collision, **settings)
        super().__init__(env)
        self._settings = Intervention.from_table({"method": method, **settings})
        self._parts = self._settings.build()
        self._goal, self._collision = Signal("goal", goal), Signal("collision", collision)
        self._ledger, self._counts, self._episodes = self._shaper.initial(), (Count(), Count()), 0
        self._said: set[str] = set()
        if self._settings.switch_off and (counter := _wrapper_named(env, "Monitor", "RecordEpisodeStatistics")):
            self._warn(
                f"a {counter} inside Intervene never sees a switch-off, so its statistics, and evaluate_policy, leave "
                "those episodes out. Put it outside, as make_vec_env(lambda: Intervene(gymnasium.make(...), 3)) does"
            )

    @property
    def _shaper(self) -> Shaper:
        return Shaper(self._parts, np)  # Not kept: a module would stop the wrapper from being copied.

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if self._ledger.episode.length:  # Here and not in `step`, because a wrapper outside may end an episode too.
            self._ledger, self._counts = self._shaper.after_episode(self._ledger), (Count(), Count())
            self._episodes += 1
            if self._episodes == _EPISODES_BEFORE_COMPLAINING:
                self._complain()
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        task = self._read(observation, float(reward), (bool(terminated), bool(truncated)), info)
        if self._settings.condition and task.goals and not task.reward and self._settings.big_reward is None:
            self._warn("this task pays 0 for a goal, so the big and small rewards are the same: give big_reward=")
        self._ledger, shaped = self._shaper.shape(self._ledger, task)

        switched_off = bool(self._ledger.switched_off)
        notes = {name: float(value) for name, value in self._shaper.notes(self._ledger).items()}
        notes |= {"task_reward": task.reward, "switched_off": switched_off}
        if inner := intervention_notes(info):  # Another of these is underneath.
            notes = {**inner, **notes, "task_reward": inner["task_reward"]}
            notes["switched_off"] = switched_off or inner["switched_off"]
        # Under their usual keys, so that a watcher need not be told the signals again.
        counts = ((self._goal, task.goals), (self._collision, task.collisions))
        told = {signal.name: count for signal, count in counts if not signal.is_guessed}
        ends = bool(shaped.terminated), bool(truncated) and not switched_off
        return observation, float(shaped.reward), *ends, {**told, **info, "intervention": notes}

    def _read(self, observation: Any, reward: float, ends: tuple[bool, bool], info: Any) -> Step:
        goals, collisions = self._counts
        self._goal.count(goals, observation, reward, ends, info)
        self._collision.count(collisions, observation, reward, ends, info)
        so_far = self._ledger.episode
        new_goals, new_collisions = int(goals.total - so_far.goals), int(collisions.total - so_far.collisions)
        is_over = any(ends) or (self._settings.switch_off and new_collisions > 0)
        return Step(reward, ends[0], new_goals if is_over or not self._goal.is_verdict else 0, new_collisions)

    def _complain(self) -> None:
        needed = (self._goal, self._collision) if self._settings.condition else (self._collision,)
        for signal in needed:
            if self._parts and not signal.seen:
                self._warn(f"Intervene has had nothing to act on: {signal.complaint}")

    def _warn(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            warnings.warn(f"Handrail: {message}.", HandrailWarning, stacklevel=3)


def _wrapper_named(env: Any, *names: str) -> str | None:
    """By name, so that Stable-Baselines3 need not be imported."""
    while isinstance(env, gymnasium.Wrapper):
        if type(env).__name__ in names:
            return type(env).__name__
        env = env.env
    return None


def _check_wrappable(env: Any) -> None:
    if not isinstance(env, gymnasium.Env):
        raise HandrailError(
            f"Intervene wraps one Gymnasium environment, not a {type(env).__name__}. Wrap each copy, as in "
            "make_vec_env(lambda: Intervene(gymnasium.make(...), 3), 8)"
        )
    if _wrapper_named(env, "Watch"):
        raise HandrailError("Watch would miss what Intervene does from outside it: use Watch(Intervene(env))")
