"""The tasks that repair is judged on, and the others on which its design was tuned."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium

sys.path.append(str(Path(__file__).parents[1]))
from common_tasks import (
    AGENTS,
    DATA,
    HIGHWAY_DQN,
    NARROW,
    Gusts,
    Shoves,
    hopper_agent,
    lab_agent,
    lander_crashed,
    ppo_agent,
    shoved_hopper,
    windy_lander,
)


class Task(NamedTuple):
    policy: Path
    env: Any
    failure: str | Callable[..., bool] | None
    steps: int
    episodes: int
    """Of the test."""
    real: str | None = None
    """The environment of which `env` is our copy. It is too slow to train in so many times."""


def highway() -> Task:
    return Task(HIGHWAY_DQN, {"name": "highway-fast"}, None, 12_000, 512, "highway-fast-v0")


def lunar_lander() -> Task:
    settings = {"n_steps": 512, "batch_size": 256, "n_epochs": 4, "gae_lambda": 0.98, "ent_coef": 0.01}
    folder = ppo_agent("lander", windy_lander, 400_000, 100_000, learning_rate=1e-3, **settings)
    return Task(folder / "rl_model_400000_steps.zip", windy_lander, lander_crashed, 80_000, 200)


def hopper() -> Task:
    return Task(hopper_agent() / "rl_model_600000_steps.zip", shoved_hopper, "terminated", 60_000, 100)


def push_block() -> Task:
    policy = lab_agent("push-block", world="push-block", steps=3_000_000, agent=NARROW)
    return Task(policy, {"name": "push-block"}, None, 400_000, 256)


def gusty_cart_pole() -> gymnasium.Env:
    return Gusts(gymnasium.make("CartPole-v1", max_episode_steps=200), size=0.55)


def gusts_dqn() -> Task:
    policy = DATA / "real-runs" / "sb3-zoo" / "dqn" / "CartPole-v1_1" / "CartPole-v1.zip"
    return Task(policy, gusty_cart_pole, "terminated", 20_000, 300)


def gusts_ppo() -> Task:
    folder = ppo_agent("cart-pole", gusty_cart_pole, 80_000, 80_000, n_steps=128, batch_size=256)
    return Task(folder / "rl_model_80000_steps.zip", gusty_cart_pole, "terminated", 40_000, 500)


def shoved_pendulum() -> gymnasium.Env:
    return Shoves(gymnasium.make("InvertedPendulum-v5", max_episode_steps=100), joint=1, chance=0.05, size=1.5)


def pendulum_sac() -> Task:
    from stable_baselines3 import SAC

    if not (path := AGENTS / "pendulum.zip").exists():
        settings = {"learning_rate": 1e-3, "train_freq": 2, "batch_size": 128, "policy_kwargs": {"net_arch": [64, 64]}}
        SAC("MlpPolicy", "InvertedPendulum-v5", seed=0, **settings).learn(12_000).save(path)
    return Task(path, shoved_pendulum, "terminated", 6_000, 200)


def double_pendulum() -> Task:
    def make():
        return Shoves(gymnasium.make("InvertedDoublePendulum-v5", max_episode_steps=150), 0, chance=0.02, size=0.3)

    folder = ppo_agent("double-pendulum", make, 160_000, 160_000, n_steps=256, batch_size=256)
    return Task(folder / "rl_model_160000_steps.zip", make, "terminated", 40_000, 300)


def plaza() -> Task:
    policy = lab_agent("plaza-0", world="plaza", steps=3_000_000, agent=NARROW, intervention={"method": 0})
    return Task(policy, {"name": "plaza"}, None, 300_000, 256)


REPORTED = {each.__name__: each for each in (highway, lunar_lander, hopper, push_block)}
TUNED_ON = {each.__name__: each for each in (gusts_dqn, gusts_ppo, pendulum_sac, double_pendulum, plaza)}
