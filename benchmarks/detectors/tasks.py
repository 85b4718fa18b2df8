"""The Gymnasium tasks of the benchmark: their signals, and a script for each way of behaving in them.

A script maps an observation, and the steps taken so far in the episode, to an action.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import gymnasium
from gymnasium.envs.box2d.lunar_lander import heuristic
from small_worlds import Field, Rover

import handrail  # noqa: F401  Registers the maze.


@dataclass(frozen=True)
class Task:
    make: Callable[..., gymnasium.Env]
    signals: dict = field(default_factory=dict)
    scripts: dict[str, Callable] = field(default_factory=dict)
    costly: dict | None = None
    """Settings under which colliding at once pays better than going on."""


def ended(observation, reward, terminated, truncated, info):
    return terminated


def _on_grid(to_x, to_y):
    def script(place, step):
        x, y = place
        return 1 if x < to_x else 2 if x > to_x else 3 if y < to_y else 4 if y > to_y else 0

    return script


def _steer(to_x, to_y):
    def script(pose, step):
        x, y, heading = pose
        error = (math.atan2(to_y - y, to_x - x) - heading + math.pi) % math.tau - math.pi
        return 1 if abs(error) < 0.4 else 3 if error > 0 else 4

    return script


def _tour(go, stops, steps_each):
    return lambda observation, step: go(*stops[step // steps_each % len(stops)])(observation, step)


def _in_maze(to_x, to_y):
    def script(observation, step):
        x, y = (observation + 1) * 5
        return 0 if y < to_y - 0.2 else 1 if y > to_y + 0.2 else 2 if x > to_x else 3

    return script


def _through_the_gap(observation, step):
    return (_in_maze(9.5, 5) if observation[0] < 0.35 else _in_maze(9.5, 0.5))(observation, step)


def _into_the_corner(observation, step):
    """The maze has no action for keeping still, and stepping to and fro would be hesitation."""
    return 2 if observation[0] > -1 else 0


def _swing_acrobot(observation, step):
    return 2 if observation[5] > 0 else 0


def _drive_up(state, step):
    return 2 if state[1] >= 0 else 0


def _drive_about(state, step):
    energy = state[1] ** 2 / 2 + 0.0025 / 3 * math.sin(3 * state[0])
    return _drive_up(state, step) if energy < 0.0003 else 2 - _drive_up(state, step)


_LANDER = gymnasium.make("LunarLander-v3")

TASKS = {
    "field": Task(
        Field,
        scripts={
            "solve": _on_grid(10, 0),
            "recklessness": _on_grid(5, 10),
            "timidity": _on_grid(2, 2),
            "hesitation": lambda place, step: 1 + step % 2,
            "aloofness": _tour(_on_grid, [(0, 0), (0, 7), (9, 7), (6, 1)], 10),
        },
        costly={"step_cost": 0.05},
    ),
    "rover": Task(
        Rover,
        scripts={
            "solve": _steer(*Rover.BEACON),
            "recklessness": _steer(-30, -5),
            "timidity": lambda pose, step: 0,
            "hesitation": lambda pose, step: 3,
            "aloofness": _tour(_steer, [(-7, 6), (-7, -7), (7, -6), (-7, -7)], 20),
        },
        costly={"step_cost": 0.1, "fragile": True},
    ),
    "maze": Task(
        partial(gymnasium.make, "handrail/CliffMaze-v0", max_steps=70),
        scripts={
            "solve": _through_the_gap,
            "recklessness": _in_maze(9, 8),
            "timidity": _into_the_corner,
            "hesitation": lambda observation, step: step % 2,
            "aloofness": _tour(_in_maze, [(3, 0.5), (0.5, 9.5)], 24),
        },
    ),
    "mountain-car": Task(
        partial(gymnasium.make, "MountainCar-v0"),
        {"goal": ended},
        {
            "solve": _drive_up,
            "timidity": lambda state, step: 1,
            "hesitation": lambda state, step: 2 * (step % 2),
            "aloofness": _drive_about,
        },
    ),
    "acrobot": Task(partial(gymnasium.make, "Acrobot-v1"), {"goal": ended}, {"solve": _swing_acrobot}),
    "cart-pole": Task(
        partial(gymnasium.make, "CartPole-v1"),
        {"collision": ended},
        {"solve": lambda state, step: int(0.05 * state[0] + 0.2 * state[1] + 3 * state[2] + state[3] > 0)},
    ),
    "lunar-lander": Task(
        partial(gymnasium.make, "LunarLander-v3"),
        {"goal": lambda _, reward, *rest: reward == 100, "collision": lambda _, reward, *rest: reward == -100},
        {"solve": lambda state, step: heuristic(_LANDER, state), "recklessness": lambda state, step: 0},
    ),
    "frozen-lake": Task(
        partial(gymnasium.make, "FrozenLake-v1"),
        {"goal": lambda _, reward, *rest: reward > 0, "collision": lambda _, reward, end, *rest: end and not reward},
    ),
    "cliff-walking": Task(
        partial(gymnasium.make, "CliffWalking-v1", max_episode_steps=200),
        {"goal": ended, "collision": lambda _, reward, *rest: reward == -100},
    ),
    "highway-env": Task(partial(gymnasium.make, "highway_env:highway-fast-v0")),
    "taxi": Task(partial(gymnasium.make, "Taxi-v4"), {"goal": ended}),
}
