"""Environments and trained agents that several benchmarks share."""

from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from results import ROOT

DATA, AGENTS = ROOT.parent / "shared" / "data", ROOT / "runs" / "benchmark-agents"
NARROW = {"hidden": [64, 64], "batch_size": 256, "learning_rate": 1e-3, "curiosity": {"strength": 0}}
HIGHWAY_DQN = DATA / "sb3-highway" / "checkpoints" / "rl_model_50000_steps.zip"


class Gusts(gymnasium.Wrapper):
    """Now and then the cart-pole is shoved."""

    def __init__(self, env, chance=0.05, size=0.6):
        super().__init__(env)
        self.chance, self.size = chance, size

    def step(self, action):
        if self.np_random.random() < self.chance:
            self.unwrapped.state = np.add(self.unwrapped.state, [0, 0, 0, self.np_random.normal(0, self.size)])
        return self.env.step(action)


class Shoves(gymnasium.Wrapper):
    """Now and then a MuJoCo joint's speed jumps."""

    def __init__(self, env, joint, chance, size):
        super().__init__(env)
        self.joint, self.chance, self.size = joint, chance, size

    def step(self, action):
        if self.np_random.random() < self.chance:
            self.unwrapped.data.qvel[self.joint] += self.np_random.normal(0, self.size)
        return self.env.step(action)


def windy_lander() -> gymnasium.Env:
    return gymnasium.make("LunarLander-v3", enable_wind=True, wind_power=5, turbulence_power=0.5, max_episode_steps=300)


def lander_crashed(observation, reward, terminated, truncated, info) -> bool:
    return terminated and reward == -100


def shoved_hopper() -> gymnasium.Env:
    return Shoves(gymnasium.make("Hopper-v5", max_episode_steps=250), joint=0, chance=0.02, size=0.5)


def lab_agent(name: str, **settings: Any) -> Path:
    from handrail.lab.training.config import resolve_config
    from handrail.lab.training.loop import train

    train(resolve_config(settings), AGENTS / name, resume=True)
    return AGENTS / name


def ppo_agent(name: str, env: Any, steps: int, every: int, normalises: bool = True, **settings: Any) -> Path:
    """The folder of its checkpoints."""
    from stable_baselines3 import PPO
    from stable_baselines3.common.callbacks import CheckpointCallback
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    if not (AGENTS / name / f"rl_model_{steps}_steps.zip").exists():
        envs = make_vec_env(env, 8, seed=0)
        model = PPO("MlpPolicy", VecNormalize(envs) if normalises else envs, seed=0, **settings)
        model.learn(steps, CheckpointCallback(every // 8, AGENTS / name, save_vecnormalize=True))
    return AGENTS / name


def hopper_agent() -> Path:
    return ppo_agent("hopper", "Hopper-v5", 600_000, 100_000, n_steps=512, batch_size=256)
