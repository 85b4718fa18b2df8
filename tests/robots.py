"""A batched simulator in the manner of Isaac Lab, and rsl_rl's runner for it."""

import torch
from rsl_rl.env import VecEnv
from rsl_rl.runners import OnPolicyRunner
from tensordict import TensorDict


class Robots(VecEnv):
    """Points that are paid for staying near the origin, and fall beyond 1. Buffers are reused, as a simulator's are."""

    def __init__(self, copies=64, features=2, max_episode_length=30, nan_at=None):
        self.num_envs, self.num_actions, self.max_episode_length, self.device, self.cfg = (
            copies,
            2,
            max_episode_length,
            "cpu",
            {},
        )
        self.state, self.episode_length_buf = torch.zeros(copies, features), torch.zeros(copies, dtype=torch.long)
        self.returns, self.finished, self.steps, self.nan_at = torch.zeros(copies), [], 0, nan_at

    def get_observations(self):
        return TensorDict({"policy": self.state.clone()}, [self.num_envs])

    def reset(self):
        self.state.zero_()
        self.episode_length_buf.zero_()

    def step(self, actions):
        self.state[:, :2] += 0.2 * actions.clamp(-1, 1)
        self.episode_length_buf += 1
        self.steps += 1
        distances = self.state[:, :2].norm(dim=1)
        rewards, fell, timed_out = 1 - distances, distances > 1, self.episode_length_buf >= self.max_episode_length
        is_over = fell | timed_out
        self.returns += rewards
        self.finished.append(self.returns[is_over])
        for buffer in (self.returns, self.episode_length_buf, self.state):
            buffer[is_over] = 0
        if self.steps == self.nan_at:
            self.state[-1, 1] = torch.nan
        log = {
            "Episode_Reward/upright": rewards.mean(),
            "Episode_Termination/base_contact": fell.sum(),
            "Episode_Termination/time_out": timed_out.sum(),
        }
        return self.get_observations(), rewards, is_over.long(), {"time_outs": timed_out & ~fell, "log": log}


def runner_for(env, log_dir=None, hidden=(16,), steps=8):
    torch.manual_seed(0)
    network = {"class_name": "MLPModel", "hidden_dims": list(hidden), "obs_normalization": True}
    config = {
        **{"num_steps_per_env": steps, "save_interval": 100, "obs_groups": {"actor": ["policy"], "critic": ["policy"]}},
        "algorithm": {"class_name": "PPO", "learning_rate": 1e-3},
        "actor": {**network, "distribution_cfg": {"class_name": "GaussianDistribution", "init_std": 1.0}},
        "critic": dict(network),
    }
    return OnPolicyRunner(env, config, log_dir and str(log_dir))
