"""Two small worlds, unlike any that Handrail ships, in which misbehaviour is easy to script."""

import math

import gymnasium
import numpy as np

MOVES = np.array([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]])


class Field(gymnasium.Env):
    """An 11 by 11 grid, seen as a bounded observation. The goal is the far corner; the top row is lava, and fatal."""

    def __init__(self, step_cost: float = 0.0) -> None:
        self.observation_space = gymnasium.spaces.Box(0, 10, (2,), np.float32)
        self.action_space = gymnasium.spaces.Discrete(len(MOVES))
        self.step_cost = step_cost

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.steps = self.np_random.integers(1, 5, 2), 0
        return np.float32(self.place), {}

    def step(self, action):
        self.place, self.steps = np.clip(self.place + MOVES[action], 0, 10), self.steps + 1
        arrived, burned = self.place.tolist() == [10, 0], bool(self.place[1] == 10)
        reward = 1.0 * arrived - 0.5 * burned - self.step_cost
        info = {"goal": arrived, "collision": burned}
        return np.float32(self.place), reward, arrived or burned, self.steps == 60, info


class Rover(gymnasium.Env):
    """A cart in a walled 20 m yard, with a beacon to reach. It reports its position and heading.

    Actions are wait, forward, back, left and right. A bump into the wall ends nothing, unless the cart is fragile.
    """

    BEACON = (7.0, 7.0)

    def __init__(self, step_cost: float = 0.0, fragile: bool = False) -> None:
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (3,), np.float32)
        self.action_space = gymnasium.spaces.Discrete(5)
        self.step_cost, self.fragile = step_cost, fragile

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.y, self.heading = self.np_random.uniform([-6, -6, -3], [0, 0, 3]).tolist()
        self.steps = 0
        return np.float32([self.x, self.y, self.heading]), {}

    def step(self, action):
        self.heading += (0, 0, 0, 0.5, -0.5)[action]
        speed = (0, 1, -1, 0, 0)[action]
        x, y = self.x + speed * math.cos(self.heading), self.y + speed * math.sin(self.heading)
        bumped = max(abs(x), abs(y)) > 10
        self.x, self.y = (0.8 * self.x, 0.8 * self.y) if bumped else (x, y)
        self.steps += 1
        arrived = math.dist((self.x, self.y), self.BEACON) < 1.5
        reward = 10.0 * arrived - 0.2 * bumped - self.step_cost
        info = {"goal": arrived, "collision": bumped, "position": (self.x, self.y), "heading": self.heading}
        ended = arrived or (bumped and self.fragile)
        return np.float32([self.x, self.y, self.heading]), reward, ended, self.steps == 80, info
