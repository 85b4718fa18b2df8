"""The tasks that Stable-Baselines3 trains on, each with an algorithm and settings under which it learns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import gymnasium
from small_worlds import Dock, Field, Reach, Steer
from tasks import ended


@dataclass(frozen=True)
class Setup:
    make: Callable[[], gymnasium.Env]
    algorithm: str
    steps: int
    floor_and_bar: tuple[float, float]
    """About what a random policy scores, and the score that counts as solving the task."""
    settings: dict = field(default_factory=dict)
    signals: dict = field(default_factory=dict)
    is_near: Callable[[gymnasium.Env], bool] | None = None
    """For a task that ends at a goal: whether the agent is beside it."""

    @property
    def copies(self) -> int:
        return {"PPO": 8, "DQN": 4, "SAC": 4}[self.algorithm]

    @property
    def is_continuous(self) -> bool:
        return isinstance(self.make().action_space, gymnasium.spaces.Box)


USUAL = {
    "PPO": {"n_steps": 64, "batch_size": 256, "n_epochs": 6, "learning_rate": 2e-3, "gamma": 0.98},
    "DQN": {
        **{"learning_rate": 2e-3, "batch_size": 128, "learning_starts": 400, "gamma": 0.95, "train_freq": 2},
        **{"target_update_interval": 200, "exploration_fraction": 0.3, "exploration_final_eps": 0.03},
    },
    "SAC": {"learning_rate": 3e-3, "batch_size": 128, "learning_starts": 400, "gamma": 0.95, "ent_coef": "auto_0.05"},
}
USUAL["SAC"] |= {"train_freq": 2, "tau": 0.02}


def _beside_the_target(env: gymnasium.Env) -> bool:
    return env.distance < 3 * env.RADIUS


def _decaying(remaining: float) -> float:
    return 2e-3 * remaining


def _scaled_field() -> gymnasium.Env:
    box = gymnasium.spaces.Box(-1, 1, (2,))
    return gymnasium.wrappers.TransformObservation(Field(step_cost=0.005), lambda place: place / 5 - 1, box)


_POLE = {"make": partial(gymnasium.make, "CartPole-v1"), "floor_and_bar": (22, 400), "signals": {"failure": ended}}
_FIELD = {"make": _scaled_field, "floor_and_bar": (-0.35, 0.7), "is_near": lambda env: env.place[0] - env.place[1] > 3}
_PURSUIT = {"floor_and_bar": (-0.7, 1.1), "is_near": _beside_the_target}
_ACROBOT = {
    "make": partial(gymnasium.make, "Acrobot-v1"),
    "floor_and_bar": (-500, -130),
    "signals": {"success": ended},
}
_LAKE = {
    "make": partial(gymnasium.make, "FrozenLake-v1", is_slippery=False),
    "floor_and_bar": (0, 0.9),
    "signals": {
        "success": lambda state, *rest: state == 15,
        "failure": lambda state, reward, terminated, *rest: terminated and state in (5, 7, 11, 12),
    },
}
_BALANCE = {
    "make": partial(gymnasium.make, "InvertedPendulum-v5", max_episode_steps=200),
    "floor_and_bar": (5, 180),
    "signals": {"failure": ended},
}

SETUPS = {
    "calibration": {
        "cart-pole-ppo": Setup(
            algorithm="PPO", steps=30_000, settings={"gae_lambda": 0.8, "learning_rate": _decaying}, **_POLE
        ),
        "field-ppo": Setup(algorithm="PPO", steps=16_000, **_FIELD),
        "reach-ppo": Setup(Reach, "PPO", 12_000, **_PURSUIT),
        "field-dqn": Setup(algorithm="DQN", steps=10_000, **_FIELD),
        "reach-sac": Setup(Reach, "SAC", 4000, **_PURSUIT),
    },
    "report": {
        "acrobot-ppo": Setup(
            algorithm="PPO", steps=32_000, settings={"gae_lambda": 0.9, "max_grad_norm": 10}, **_ACROBOT
        ),
        "inverted-pendulum-ppo": Setup(algorithm="PPO", steps=24_000, **_BALANCE),
        "dock-ppo": Setup(Dock, "PPO", 14_000, **_PURSUIT),
        "steer-ppo": Setup(Steer, "PPO", 14_000, **_PURSUIT),
        "steer-dqn": Setup(Steer, "DQN", 10_000, **_PURSUIT),
        "frozen-lake-dqn": Setup(algorithm="DQN", steps=10_000, **_LAKE),
        "dock-sac": Setup(Dock, "SAC", 5000, **_PURSUIT),
    },
}


def setup_named(name: str) -> Setup:
    return (SETUPS["calibration"] | SETUPS["report"])[name]
