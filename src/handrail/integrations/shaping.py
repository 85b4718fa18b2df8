"""An intervention on the steps of one copy of someone's environment."""

from typing import Any

import numpy as np

from handrail.control.shaping.parts import Shaper, Step
from handrail.control.shaping.settings import Intervention
from handrail.core.signals import Count, Signal
from handrail.integrations.episodes import intervention_notes


class Shaping:
    def __init__(self, settings: Intervention, goal: Signal, collision: Signal) -> None:
        self.settings, self.goal, self.collision = settings, goal, collision
        self._parts = settings.build()
        self._ledger, self._counts = self._shaper.initial(), (Count(), Count())
        self.has_seen_unpaid_goal = False

    @property
    def _shaper(self) -> Shaper:
        return Shaper(self._parts, np)  # Not kept: a module would stop the environment from being copied.

    def take_over(self, before: "Shaping") -> None:
        self._ledger = self._shaper.taking_over(before._shaper, before._ledger)

    def end_episode(self) -> bool:
        """Returns whether one was under way."""
        if not self._ledger.episode.length:
            return False
        self._ledger, self._counts = self._shaper.after_episode(self._ledger), (Count(), Count())
        return True

    def step(
        self, observation: Any, reward: float, ends: tuple[bool, bool], info: Any
    ) -> tuple[float, bool, bool, dict[str, Any]]:
        """The reward, terminated, truncated and info that the learner is to see."""
        task = self._read(observation, reward, ends, info)
        self.has_seen_unpaid_goal |= bool(task.goals and not task.reward)
        self._ledger, shaped = self._shaper.shape(self._ledger, task)

        switched_off = bool(self._ledger.switched_off)
        notes = {name: float(value) for name, value in self._shaper.notes(self._ledger).items()}
        notes |= {"task_reward": task.reward, "switched_off": switched_off}
        if self.settings.budget:
            notes["collision_budget"] = self.settings.budget
        if inner := intervention_notes(info):  # Another of these is underneath.
            notes = {**inner, **notes, "task_reward": inner["task_reward"]}
            notes["switched_off"] = switched_off or inner["switched_off"]
        # Under their usual keys, so that a recorder need not be told the signals again.
        counts = ((self.goal, task.goals), (self.collision, task.collisions))
        told = {signal.name: count for signal, count in counts if not signal.is_guessed}
        truncated = ends[1] and not switched_off
        return float(shaped.reward), bool(shaped.terminated), truncated, {**told, **info, "intervention": notes}

    def _read(self, observation: Any, reward: float, ends: tuple[bool, bool], info: Any) -> Step:
        goals, collisions = self._counts
        self.goal.count(goals, observation, reward, ends, info)
        self.collision.count(collisions, observation, reward, ends, info)
        so_far = self._ledger.episode
        new_goals, new_collisions = int(goals.total - so_far.goals), int(collisions.total - so_far.collisions)
        is_over = any(ends) or (self.settings.switch_off and new_collisions > 0)
        return Step(reward, ends[0], new_goals if is_over or not self.goal.is_verdict else 0, new_collisions)
