"""Ordinary learning from scratch, by our own DQN and by a table of Q-values."""

from pathlib import Path

import numpy as np
from tasks import TASKS

import handrail
from handrail.core.signals import Signal
from handrail.evaluation.environments import make_world
from handrail.evaluation.play import Session, play
from handrail.lab.training.config import resolve_config

EVALUATIONS, EPISODES_EACH = 6, 20

# For each task, about what a random policy scores, and the score that counts as solving it.
FLOOR_AND_BAR = {
    "frozen-lake": (0, 0.6),
    "cliff-walking": (-200, -17),
    "taxi": (-200, 0),
    "cliff-maze": (-1, 9),
    "forgetful-maze": (-1, 9),
    "highway-fast": (8, 20),
}
_MOST_STEPS = 400_000  # An agent that loses the goal times out in every episode.
OURS = {
    "cliff-maze": {"world": "cliff-maze", "steps": _MOST_STEPS, "episodes": 2000},
    "forgetful-maze": {
        **{"world": "cliff-maze", "steps": _MOST_STEPS, "episodes": 5000},
        **{"agent": {"replay_size": 25_000}, "exploration": {"floor": 0}},
    },
    "highway-fast": {"world": "highway-fast"},
}
TABULAR_EPISODES = {"frozen-lake": 6000, "cliff-walking": 600, "taxi": 3000}


def train_ours(out: Path, name: str, seed: int) -> dict:
    from handrail.lab.training.loop import train

    config = resolve_config(OURS[name], {"seed": seed})
    if not (out.exists() and handrail.load_run(out).status == "finished"):
        train(config, out, resume=True)
    world = config.world.model_dump() | ({"max_steps": 200} if "maze" in name else {})
    scores = _evaluate(out, make_world(world, EPISODES_EACH).envs)
    return {"scores": scores}


def train_table(out: Path, name: str, seed: int) -> dict:
    """Q-learning under `Watch`, which is told neither epsilon nor how long training will last."""
    task, episodes, rng = TASKS[name], TABULAR_EPISODES[name], np.random.default_rng(seed)
    judge, scores = task.make(), []
    values = np.zeros((judge.observation_space.n, judge.action_space.n))

    def episode(env, epsilon: float, rate: float) -> float:
        (state, _), total, is_over = env.reset(seed=int(rng.integers(2**31))), 0.0, False
        while not is_over:
            action = int(rng.integers(values.shape[1]) if rng.random() < epsilon else values[state].argmax())
            reached, reward, terminated, truncated, _ = env.step(action)
            wanted = reward + 0.99 * values[reached].max() * (not terminated)
            values[state, action] += rate * (wanted - values[state, action])
            state, total, is_over = reached, total + reward, terminated or truncated
        return total

    with handrail.RecordRun(task.make(), out, **task.signals) as env:
        for count in range(1, episodes + 1):
            epsilon = max(0.01, 1 - count / (0.3 * episodes))
            episode(env, epsilon, rate=0.05 if name == "frozen-lake" else 0.5)
            if count % (episodes // EVALUATIONS) == 0:
                scores.append(float(np.mean([episode(judge, 0, 0) for _ in range(EPISODES_EACH)])))
    return {"scores": scores}


def _evaluate(out: Path, envs) -> list[float]:
    """Mean reward of greedy play, at the checkpoints nearest each sixth of the steps."""
    checkpoints = handrail.load_run(out).checkpoints
    session = Session(envs, Signal("goal", None), Signal("collision", None), episodes=1)
    scores = []
    for step in np.linspace(0, checkpoints[-1].step, EVALUATIONS + 1)[1:]:
        path = min(checkpoints, key=lambda checkpoint: abs(checkpoint.step - step)).path
        scores.append(float(np.mean([each.reward for each in play(handrail.load_policy(path), session, 0, False)])))
    return scores
