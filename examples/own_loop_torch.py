"""PPO in one file, in CleanRL's style, recorded and steered by Handrail. The lines for that are marked.

python examples/own_loop_torch.py [STEPS]
handrail intervene runs/own-torch "rollback, learning-rate x0.5"
"""

import sys

import gymnasium
import numpy as np
import torch
from torch import nn

import handrail

SETTINGS = {"learning_rate": 2e-3, "gamma": 0.98, "gae_lambda": 0.9, "n_steps": 64, "n_epochs": 8, "clip_range": 0.2}
COPIES = 8


def network(outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, outputs))


def fell(observation, reward, terminated, truncated, info) -> bool:
    return terminated


def train(out: str, total_steps: int, seed: int = 0) -> nn.Module:
    torch.manual_seed(seed)
    envs = gymnasium.make_vec("CartPole-v1", COPIES, "sync", {"autoreset_mode": "SameStep"})
    agent = nn.ModuleDict({"actor": network(2), "critic": network(1)})
    optimizer = torch.optim.Adam(agent.parameters(), SETTINGS["learning_rate"])
    observations, _ = envs.reset(seed=seed)

    recorder = handrail.Recorder(  # Handrail
        out, env=envs, model=agent, optimizer=optimizer, hyperparameters=SETTINGS, total_steps=total_steps, failure=fell
    )
    with recorder:
        for _ in range(total_steps // (COPIES * SETTINGS["n_steps"])):
            steps = []
            for _ in range(SETTINGS["n_steps"]):
                seen = torch.as_tensor(observations)
                with torch.no_grad():
                    policy = torch.distributions.Categorical(logits=agent["actor"](seen))
                    actions = policy.sample()
                observations, rewards, terminated, truncated, infos = envs.step(actions.numpy())
                recorder.step(actions.numpy(), observations, rewards, terminated, truncated, infos)  # Handrail
                rewards = torch.as_tensor(rewards, dtype=torch.float32)
                if truncated.any():  # The episode's value goes on past its time limit.
                    last = torch.as_tensor(np.stack(infos["final_obs"][truncated]))
                    rewards[truncated] += SETTINGS["gamma"] * agent["critic"](last).detach().squeeze(-1)
                steps.append(
                    (seen, actions, policy.log_prob(actions), rewards, torch.as_tensor(terminated | truncated))
                )

            if not recorder.attend():  # Handrail: it pauses here, and says when to stop.
                break
            if not recorder.has_rolled_back:  # Handrail: or else these steps are an abandoned policy's.
                rollout = map(torch.stack, zip(*steps, strict=True))
                recorder.log(update(agent, optimizer, torch.as_tensor(observations), *rollout))  # Handrail
    return agent


def update(agent, optimizer, upcoming, seen, actions, log_chances, rewards, is_over) -> dict:
    gamma, clip = SETTINGS["gamma"], SETTINGS["clip_range"]
    with torch.no_grad():
        values = agent["critic"](torch.cat([seen, upcoming[None]])).squeeze(-1)
        advantages, later = torch.zeros_like(rewards), 0
        for step in reversed(range(len(rewards))):
            future = values[step + 1] + SETTINGS["gae_lambda"] * later
            advantages[step] = later = rewards[step] + gamma * ~is_over[step] * future - values[step]
        returns, advantages = advantages + values[:-1], (advantages - advantages.mean()) / (advantages.std() + 1e-8)

    for _ in range(SETTINGS["n_epochs"]):
        policy = torch.distributions.Categorical(logits=agent["actor"](seen))
        ratios = (policy.log_prob(actions) - log_chances).exp()
        policy_loss = -torch.min(ratios * advantages, ratios.clamp(1 - clip, 1 + clip) * advantages).mean()
        value_loss = (agent["critic"](seen).squeeze(-1) - returns).square().mean()
        optimizer.zero_grad()
        (policy_loss + 0.5 * value_loss).backward()
        optimizer.step()
    return {"value_loss": value_loss, "entropy": policy.entropy(), "approx_kl": ratios - 1 - ratios.log()}


if __name__ == "__main__":
    train("runs/own-torch", int(sys.argv[1]) if len(sys.argv) > 1 else 50_000)
    print(handrail.audit("runs/own-torch"))
