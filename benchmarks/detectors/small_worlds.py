"""Small worlds, unlike any that Handrail ships, that are quick to learn and easy to script."""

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


class Pursuit(gymnasium.Env):
    """A body that is paid for nearing a target, and for arriving. The wall around it is fatal."""

    RADIUS, LIMIT = 0.2, 50

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.velocity = self.np_random.uniform(-0.7, 0.7, 2), np.zeros(2)
        self.heading, self.steps = self.np_random.uniform(-3, 3), 0
        self.target = self.place
        while self.distance < 0.5:
            self.target = self.np_random.uniform(-0.5, 0.5, 2)
        return self.observe(), {}

    @property
    def distance(self) -> float:
        return math.dist(self.place, self.target)

    def step(self, action):
        before = self.distance
        self.move(action)
        self.steps += 1
        arrived, crashed = self.distance < self.RADIUS, bool(np.abs(self.place).max() > 1.2)
        terms = {"progress": before - self.distance, "arrival": 1.0 * arrived, "wall": -1.0 * crashed, "time": -0.01}
        info = {"is_success": arrived, "crashed": crashed, "reward_terms": terms}
        return self.observe(), sum(terms.values()), arrived or crashed, self.steps >= self.LIMIT, info


class Reach(Pursuit):
    """The action is the velocity."""

    observation_space = gymnasium.spaces.Box(-2, 2, (4,), np.float32)
    action_space = gymnasium.spaces.Box(-1, 1, (2,), np.float32)

    def move(self, action):
        self.place = self.place + 0.1 * np.clip(action, -1, 1)

    def observe(self):
        return np.float32([*self.place, *(self.target - self.place)])


class Dock(Pursuit):
    """The action is a thrust, against drag and gusts."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (6,), np.float32)
    action_space = gymnasium.spaces.Box(-1, 1, (2,), np.float32)

    def move(self, action):
        self.velocity = 0.7 * self.velocity + 0.4 * np.clip(action, -1, 1) + self.np_random.normal(0, 0.05, 2)
        self.place = self.place + 0.08 * self.velocity

    def observe(self):
        return np.float32([*self.place, *self.velocity, *(self.target - self.place)])


class Steer(Pursuit):
    """A cart that waits, drives, or turns on the spot. It sees the target from its own point of view."""

    observation_space = gymnasium.spaces.Box(-3, 3, (5,), np.float32)
    action_space = gymnasium.spaces.Discrete(4)

    def move(self, action):
        self.heading += (0, 0, 0.6, -0.6)[action]
        self.place = self.place + 0.15 * (action == 1) * np.array([math.cos(self.heading), math.sin(self.heading)])

    def observe(self):
        x, y = self.target - self.place
        bearing = math.atan2(y, x) - self.heading
        return np.float32([math.cos(bearing), math.sin(bearing), self.distance, *self.place])
