"""A small task that is quick to learn, and the ordinary ways to get it wrong."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box


class Line(gymnasium.Env):
    """A point on a line, with a goal beyond 0.5 and a pit beyond -0.7, seen from either side.

    Each keyword is one mistake.
    """

    observation_space, action_space = Box(-np.inf, np.inf, (2,), np.float32), Box(-1, 1, (1,), np.float32)

    def __init__(self, **faults):
        self.faults, self.clock, self.age, self.buffer = faults, 0, 0, np.zeros(2, np.float32)
        if "bounds" in faults:
            self.action_space = Box(*faults["bounds"], (1,), np.float32)
        if "spare_action" in faults:
            self.action_space = Box(-1, 1, (2,), np.float32)
        if "narrow_space" in faults:
            self.observation_space = Box(-0.05, 0.05, (2,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        rng = {"global": np.random, "own": np.random.default_rng()}.get(self.faults.get("chance"), self.np_random)
        self.x, self.side = rng.uniform(-0.2, 0.2), 1 if "pay_near" in self.faults else rng.choice([-1, 1])
        self.clock *= "keeps_clock" in self.faults
        return self._observe(0), {}

    def step(self, action):
        faults, (low, high) = self.faults, self.faults.get("bounds", (-1, 1))
        push = 2 * (np.clip(action[0], low, high) - low) / (high - low) - 1
        self.x += 0.15 * self.side * push * ("ignores_actions" not in faults)
        self.clock, self.age = self.clock + 1, self.age + 1
        if self.age == faults.get("raises_at"):
            raise KeyError("torque")
        won, fell, is_late = self.x > 0.5, self.x < -0.7, self.clock >= 20
        terms = {
            "goal": 1.0 * won,
            "fall": -1.0 * fell,
            "time": -faults.get("step_cost", 0.01),
            "near": faults.get("pay_near", 0) * (self.x > 0.1),
            "smoothness": faults.get("term", 0.0) if self.age == faults.get("at") else -1e-4,
        }
        info = {"is_success": won, "crashed": fell, "reward_terms": terms}
        terminated = won or fell or (is_late and "limit_terminates" in faults)
        if "endless" in faults:
            terminated = is_late = False
        return self._observe(self.age), sum(terms.values()), bool(terminated), is_late and not terminated, info

    def _observe(self, age):
        faults = self.faults
        second = faults["sensor"] if "sensor" in faults and age == faults["at"] else faults.get("offset", 0.5)
        self.buffer[:] = (
            (0, 0)
            if "blind" in faults
            else (self.side * (self.x + 1), self.clock / 20 if "clock" in faults else second)
        )
        return self.buffer if "one_array" in faults else self.buffer.copy()


def blind():
    return Line(blind=True)
