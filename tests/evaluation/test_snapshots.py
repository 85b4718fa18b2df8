import random

import gymnasium
import numpy as np
import pytest
from toys import Walk

from handrail.evaluation.snapshots import can_be_copied, copy_env, reseed


@pytest.mark.parametrize(
    ("name", "is_copied"),
    [("CartPole-v1", True), ("Hopper-v5", True), ("handrail/CliffMaze-v0", True), ("LunarLander-v3", False)],
)
def test_which_environments_can_be_copied(name, is_copied):
    assert can_be_copied(gymnasium.make(name)) == is_copied


@pytest.mark.parametrize("kind", [np.random.default_rng, np.random.RandomState, random.Random])
def test_a_copy_gets_new_numbers_from_a_generator_of_the_users_own(kind):
    class Own(Walk):
        def noise(self):
            return self.rng.random()

    env = Own()
    env.reset(seed=0)
    env.rng = kind(0)
    copies = [copy_env(env) for _ in range(4)]
    for copy, seed in zip(copies[1:], (1, 1, 2), strict=True):
        reseed(copy, seed)
    plain, first, again, other = (each.step(0)[0].item() for each in copies)
    assert plain == env.step(0)[0].item()
    assert first == again and len({plain, first, other}) == 3
