"""Turn the steps of one or many environments into rows of episodes."""

import math
from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from handrail.core.signals import Count, Signal, SignalSource
from handrail.integrations.arrays import to_host
from handrail.metrics.behaviour import coverage, episode_behaviour, turns

_UNBOUNDED = 1e6  # Some spaces write infinity as the largest float.
# An agent that has always kept to one corner has shown nothing of the world's size, so assume this much room.
_FEWEST_STRIDES_ACROSS = 12

# These bound the memory of an endless episode, and the time that an image costs.
BEHAVIOUR_STEPS = 2048
_PLACE_VALUES = 64
_ARRAYS = np.ndarray, np.generic


class PositionBounds:
    def __init__(self, bounded_ranges: np.ndarray | None = None) -> None:
        self._bounded = bounded_ranges
        self._lowest = self._highest = np.zeros(0)

    def covered_by(self, places: np.ndarray) -> float:
        """Take in one episode's positions, [steps, axes], and say how much of the position bounds they cover."""
        lowest, highest = places.min(axis=0), places.max(axis=0)
        if lowest.shape == self._lowest.shape:
            lowest, highest = np.fmin(lowest, self._lowest), np.fmax(highest, self._highest)
        self._lowest, self._highest = lowest, highest
        moves = np.abs(places[1:] - places[:-1])
        strides = moves.sum(axis=0) / np.maximum((moves > 0).sum(axis=0), 1)
        ranges = np.maximum(highest - lowest, _FEWEST_STRIDES_ACROSS * strides)
        if self._bounded is not None and self._bounded.shape == ranges.shape:
            ranges = np.where(self._bounded < _UNBOUNDED, self._bounded, ranges)
        return round(float(coverage(places.var(axis=0), ranges)), 3)


class Episode:
    def __init__(self) -> None:
        self.reward, self.paid, self.length = 0.0, 0.0, 0
        self.curiosity_reward: float | None = None
        self.goals, self.collisions = Count(), Count()
        self.headings: deque[float] = deque(maxlen=BEHAVIOUR_STEPS)
        self.places: deque[np.ndarray] = deque(maxlen=BEHAVIOUR_STEPS)
        self.actions: deque[np.ndarray] = deque(maxlen=BEHAVIOUR_STEPS)


class EpisodeTracker:
    def __init__(self, goal: SignalSource, collision: SignalSource) -> None:
        self.goal, self.collision = Signal("goal", goal), Signal("collision", collision)
        self.running: dict[int, Episode] = {}
        self._among_positions = PositionBounds()
        self._among_observations = PositionBounds()

    def expect(self, observations: Any) -> None:
        """Be told the observation space, whose bounds are the size of a world that offers no positions."""
        if isinstance(observations, Box):
            self._among_observations = PositionBounds(_numbers(observations.high.astype(float) - observations.low))

    def step(
        self, copy: int, action: Any, observation: Any, reward: float, ends: tuple[bool, bool], info: Any
    ) -> dict[str, Any] | None:
        """Count one step of one copy. `ends` is terminated and truncated; an ending returns the episode's row."""
        episode = self.running.get(copy) or self.running.setdefault(copy, Episode())
        episode.paid += reward
        has_ended = ends[0] or ends[1]
        if "intervention" in info and (notes := intervention_notes(info)):  # Signals see the step as the task gave it.
            reward, ends = float(notes["task_reward"]), (ends[0] and not notes["switched_off"], ends[1])
        episode.reward += reward
        episode.length += 1
        episode.actions.append(_numbers(action))
        episode.places.append(_numbers(info.get("position", observation)))
        if "heading" in info:
            episode.headings.extend(_numbers(info["heading"])[:1].tolist())
        if "curiosity_reward" in info and len(bonus := _numbers(info["curiosity_reward"])) and np.isfinite(bonus[0]):
            episode.curiosity_reward = (episode.curiosity_reward or 0.0) + float(bonus[0])
        self.goal.count(episode.goals, observation, reward, ends, info)
        self.collision.count(episode.collisions, observation, reward, ends, info)
        return self._row(self.running.pop(copy), ends[0], info) if has_ended else None

    def _row(self, episode: Episode, terminated: bool, info: Any) -> dict[str, Any]:
        places = _table(episode.places).astype(float)
        bounds = self._among_positions if "position" in info else self._among_observations
        with np.errstate(all="ignore"):  # An environment that has blown up is for the audit to report.
            behaviour: dict[str, Any] = episode_behaviour(places, _table(episode.actions))
            behaviour["coverage"] = bounds.covered_by(places)
        if not (places.size and len(episode.actions[0])):  # The trainer gave no observations, or no actions.
            behaviour = dict.fromkeys(behaviour)
        bonus, notes = episode.curiosity_reward or 0.0, intervention_notes(info)
        return {
            "reward": episode.reward - bonus,
            "shaped_reward": episode.paid - bonus if notes else None,
            "curiosity_reward": episode.curiosity_reward,
            "length": episode.length,
            "goals": episode.goals.total if self.goal.seen else None,
            "collisions": episode.collisions.total if self.collision.seen else None,
            "ending": "switched-off" if notes.get("switched_off") else "terminated" if terminated else "timeout",
            "phase": "training",
            "contact_steps": episode.collisions.steps_on if self.collision.seen else None,
            **behaviour,
            "turning": round(float(turns(np.diff(episode.headings)).sum()), 3) if episode.headings else None,
            **{
                name: float(notes[name])
                for name in ("big_reward", "budget_penalty", "budget_at_ceiling", "collision_budget")
                if name in notes
            },
        }


def with_task_reward(row: dict[str, Any], paid: float, monitored: float | None) -> dict[str, Any]:
    """Keep the task's reward apart from what the learner was `paid`, where a wrapper scaled or clipped it.

    A monitor sits under any reward wrappers, so its total is the task's own; unless it saw a bonus or `ShapeReward`.
    """
    reward, bonus = row["reward"], row["curiosity_reward"] or 0.0
    if monitored is not None and row["shaped_reward"] is None:
        has_bonus = bonus and math.isclose(monitored, reward + bonus, rel_tol=1e-4, abs_tol=1e-4)
        reward = reward if has_bonus else float(monitored)
    is_shaped = abs(paid - bonus - reward) > 1e-4 * (1 + abs(reward))
    return row | {"reward": reward, "shaped_reward": paid - bonus if is_shaped else None}


def intervention_notes(info: Any) -> Mapping[str, Any]:
    """What `ShapeReward` said of this step. An environment may have its own use for the key."""
    notes = info.get("intervention")
    return notes if isinstance(notes, Mapping) and "task_reward" in notes else {}


def _numbers(value: Any) -> np.ndarray:
    """A flat copy of an observation or action from any space, thinned if it is large."""
    if isinstance(value, _ARRAYS) and value.size <= _PLACE_VALUES and value.dtype.kind in "biuf":
        return value.flatten()  # The usual case, and it runs twice a step.
    if isinstance(value, Mapping | tuple):
        parts = value.values() if isinstance(value, Mapping) else value
        return np.concatenate([np.zeros(0), *map(_numbers, parts)])
    flat = to_host(value).ravel()
    if flat.dtype.kind not in "biuf":
        return np.zeros(0)
    # An odd stride, so that it does not keep to one column or colour of an image.
    return (flat if len(flat) <= _PLACE_VALUES else flat[:: len(flat) // _PLACE_VALUES | 1]).copy()


def _table(rows: deque[np.ndarray]) -> np.ndarray:
    width, *wider = sorted(set(map(len, rows)))
    return np.concatenate([row[:width] for row in rows] if wider else rows).reshape(len(rows), width)
