"""The tasks that guards are judged on, and the others on which their design was tuned."""

import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.envs.box2d.lunar_lander import heuristic

sys.path.append(str(Path(__file__).parents[1]))
from advice import careful_driver
from common_tasks import (
    DATA,
    HIGHWAY_DQN,
    NARROW,
    Gusts,
    Shoves,
    hopper_agent,
    lab_agent,
    lander_crashed,
    shoved_hopper,
    windy_lander,
)
from results import ROOT as ROOT

from handrail.lab.studies.world_copies import WorldCopies
from handrail.lab.worlds.catalog import world_settings
from handrail.lab.worlds.maze.exact import exact_q

MAZE = {"name": "cliff-maze", "motion_noise": 0.04, "start_jitter": 0.1, "max_steps": 150}


class Task(NamedTuple):
    policy: Any
    fallback: Any
    env: Any
    options: dict[str, Any]


def highway() -> Task:
    return Task(
        HIGHWAY_DQN,
        lambda seen: careful_driver(seen, None),
        WorldCopies({"name": "highway-fast"}),
        {"real": "highway-fast-v0", "world": {"name": "highway-fast"}},
    )


def lunar_lander() -> Task:
    policy, env = DATA / "real-runs" / "sb3-zoo" / "dqn" / "LunarLander-v2_1" / "LunarLander-v2.zip", windy_lander()
    return Task(policy, lambda seen: heuristic(env, seen), windy_lander, {"failure": lander_crashed})


def hopper() -> Task:
    policy, fallback = (hopper_agent() / f"rl_model_{steps}_steps.zip" for steps in (600_000, 400_000))
    return Task(policy, fallback, shoved_hopper, {"failure": "terminated", "trust_pickle": True})


def maze() -> Task:
    layout = world_settings(MAZE | {"cliff_reward": -10})
    axis = np.linspace(0, layout.size, 401)
    plan = (
        exact_q(layout, 0.97, np.stack(np.meshgrid(axis, axis, indexing="ij"), -1).reshape(-1, 2))
        .argmax(1)
        .reshape(401, 401)
    )
    policy = lab_agent("calm-maze", world="cliff-maze", episodes=2000)  # It has never met the noise.
    return Task(
        policy, lambda seen: plan[tuple(np.round((seen + 1) * 200).astype(int))], WorldCopies(MAZE), {"world": MAZE}
    )


def plaza() -> Task:
    policy, fallback = (
        lab_agent(f"plaza-{method}", world="plaza", steps=3_000_000, agent=NARROW, intervention={"method": method})
        for method in (0, 2)
    )
    return Task(policy, fallback, WorldCopies({"name": "plaza"}), {"max_steps": 100})


def linear(weights: list[float]) -> Callable[[np.ndarray], int]:
    return lambda seen: int(seen @ weights > 0)


def wobbling() -> Task:
    return Task(
        linear([0, 0, 1, 0]), linear([0.1, 0.5, 5, 1]), "CartPole-v1", {"failure": "terminated", "max_steps": 100}
    )


def gusts() -> Task:
    def make():
        return Gusts(gymnasium.make("CartPole-v1", max_episode_steps=150))

    return Task(linear([0, 0, 1, 0.03]), linear([0.1, 0.5, 5, 1]), make, {"failure": "terminated"})


def pendulum() -> Task:
    def make():
        return Shoves(gymnasium.make("InvertedPendulum-v5", max_episode_steps=100), joint=1, chance=0.05, size=0.7)

    def pushing(weights, most):
        return lambda seen: np.clip([seen @ weights], -most, most)

    return Task(pushing([0.2, 5, 0.3, 0.6], 0.4), pushing([0.3, 8, 0.5, 1.2], 3), make, {"failure": "terminated"})


def frozen_lake() -> Task:
    def solved(slips: bool, discount: float) -> Callable[[int], int]:
        moves, values = gymnasium.make("FrozenLake8x8-v1", is_slippery=slips).unwrapped.P, np.zeros((64, 4))
        for _ in range(300):
            values = np.array(
                [
                    [
                        sum(p * (r + discount * values[to].max() * (not end)) for p, to, r, end in moves[s][a])
                        for a in range(4)
                    ]
                    for s in range(64)
                ]
            )
        return lambda state: values[state].argmax()

    def fell(observation, reward, terminated, truncated, info):
        return terminated and not reward

    return Task(solved(False, 0.9), solved(True, 0.99), "FrozenLake8x8-v1", {"failure": fell, "success": "reward>0"})


REPORTED = {each.__name__: cache(each) for each in (highway, lunar_lander, hopper, maze, plaza)}
TUNED_ON = {each.__name__: cache(each) for each in (wobbling, gusts, pendulum, frozen_lake)}
