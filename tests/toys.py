"""Small environments whose true rates are known."""

import gymnasium
import numpy as np
from gymnasium import spaces
from scipy.special import ndtr


class Coin(gymnasium.Env):
    """Its start is a number drawn evenly from 0 to 1. It crashes at once if that is below the first action."""

    observation_space = spaces.Box(0, 1, (1,), np.float32)
    action_space = spaces.Box(0, 1, (1,), np.float32)
    steps_taken = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.draw, self.steps = self.np_random.random(), 0
        return np.array([self.draw], np.float32), {}

    def step(self, action):
        Coin.steps_taken += 1
        self.steps += 1
        crashed = self.steps == 1 and self.draw < action[0]
        won = not crashed and self.steps == 3
        return np.array([self.draw], np.float32), float(won), crashed or won, False, {"crashed": crashed, "goal": won}


def failing(rate):
    return lambda observation: np.array([rate], np.float32)


class Ledge(gymnasium.Env):
    """Action 1 walks on and 0 stops. Whoever walks onto the ice slides to the edge, three steps later."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    observation_space = spaces.Box(-20, 20, (2,), np.float32)
    action_space = spaces.Discrete(2)
    ice = 5

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.side, self.steps = 0, self.np_random.choice([-1, 1]) + self.np_random.normal(0, 0.01), 0
        return self._observe(), {}

    def step(self, action):
        self.steps += 1
        is_stopped = action == 0 and self.place < self.ice
        self.place += not is_stopped
        crashed = self.place == self.ice + 3
        info = {"crashed": crashed, "goal": is_stopped and self.place == self.ice - 1}
        return self._observe(), 1.0, crashed or info["goal"], self.steps == 30, info

    def render(self):
        pixels = np.full((21, 101, 3), 255, np.uint8)
        pixels[:, 10 * self.place : 10 * self.place + 10] = 0
        return pixels

    def _observe(self):
        return np.array([self.place, self.side], np.float32)


def walk_on(observation):
    return 1


def stop_in_time(observation):
    return int(observation[0] < 4)


def stop_on_the_left(observation):
    return int(observation[0] < 4 or observation[1] > 0)


def balance(observation):
    return int(observation @ [0.1, 0.5, 5, 1] > 0)


def wobble(observation):
    return int(observation[2] > 0)


def reporting(info_at):
    """Makes an environment of five steps, whose info is a function of the step and the action."""

    class Reporting(Ledge):
        def step(self, action):
            self.steps += 1
            return self._observe(), 1.0 - 100 * action, False, self.steps == 5, info_at(self.steps, action)

    return Reporting


class Road(gymnasium.Env):
    """A rock comes in some episodes. Whoever has not swerved (action 1) in the `notice` steps before it, crashes.

    The observation is the rock's nearness and a number that means nothing. Swerving costs reward.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 50}  # noqa: RUF012
    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = spaces.Discrete(2)
    notice, chance = 2, 0.5

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.rock = 0, self.np_random.integers(8, 20) if self.np_random.random() < self.chance else 99
        return self._observe(), {}

    def step(self, action):
        swerves = np.ravel(action)[0] > 0.5
        if swerves and self.rock - self.steps <= self.notice:
            self.rock = 99
        self.steps += 1
        crashed, is_over = self.steps == self.rock, self.steps == 20
        return self._observe(), 1 - 0.2 * swerves, crashed, is_over, {"crashed": crashed, "goal": is_over}

    def render(self):
        return np.full((40, 80, 3), 255 - 30 * max(8 - self.rock + self.steps, 0), np.uint8)

    def _observe(self):
        return np.array([max(8 - self.rock + self.steps, 0) / 8, self.np_random.random()], np.float32)


def straight(observation):
    return 0


def swerve(observation):
    return 1


class Walk(gymnasium.Env):
    """Twenty steps of normal noise. It falls off either side beyond `limit`, whatever the policy does."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float64)
    action_space = spaces.Discrete(2)
    limit, steps_taken = 16.0, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.steps = 0.0, 0
        return np.zeros(1), {}

    def step(self, action):
        Walk.steps_taken += 1
        self.place, self.steps = self.place + self.noise(), self.steps + 1
        fell = abs(self.place) > self.limit
        return np.array([self.place]), 1.0, fell, self.steps == 20, {"crashed": fell}

    def noise(self):
        return self.np_random.standard_normal()

    @classmethod
    def true_rate(cls):
        edges = np.linspace(-cls.limit, cls.limit, 802)
        moves = np.diff(ndtr(edges - (edges[1:] + edges[:-1])[:, None] / 2))
        return 1 - np.linalg.matrix_power(moves, 20)[400].sum()
