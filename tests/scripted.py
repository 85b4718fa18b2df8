"""An environment whose episodes are written out, so that tests know the right record."""

import gymnasium
import numpy as np


class Corridor(gymnasium.Env):
    """Episodes last 3, 4, 3, 4... steps at reward 1. Those of 3 end in a crash; those of 4 time out at the goal.

    The observation is 100 plus the step, so that a raw one is easy to tell from a normalised one.
    """

    def __init__(self, keys=("goal", "crashed"), sparse=False, continuous=False):
        self.metadata = {}
        self.observation_space = gymnasium.spaces.Box(0, 200, (1,), np.float32)
        self.action_space = gymnasium.spaces.Box(-2, 2, (1,)) if continuous else gymnasium.spaces.Discrete(3)
        self.keys, self.sparse, self.length = keys, sparse, 4

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.now, self.length = 0, 7 - self.length
        return np.float32([100]), {}

    def step(self, action):
        self.now += 1
        crashed, arrived = self.now == self.length == 3, self.now == 4
        info = {
            key: value for key, value in zip(self.keys, (arrived, crashed), strict=False) if value or not self.sparse
        }
        return np.float32([100 + self.now]), 1.0, crashed, arrived, info


COLUMNS = ("reward", "length", "goals", "collisions", "ending")
CRASH, ARRIVAL = (3.0, 3, 0, 1, "terminated"), (4.0, 4, 1, 0, "timeout")
