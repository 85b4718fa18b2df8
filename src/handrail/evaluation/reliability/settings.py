"""What an evaluation is asked to show."""

import math
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from handrail.core.settings import Settings

MAX_EPISODES = 10_000_000
USUAL_EPISODES, USUAL_GATE_EPISODES, USUAL_RARE_EPISODES = 100, 1000, 10_000
MOST_RARE_STEPS, MOST_RARE_CASES = 3_000_000, 30

_HALF_OF_SEEDS = 2**30


class EvaluationSettings(Settings):
    episodes: int | None = Field(None, ge=1, le=MAX_EPISODES)
    seed: int = Field(0, ge=0)
    confidence: float = Field(0.95, ge=0.5, le=0.999999)
    max_failure_rate: float | None = Field(None, gt=0, lt=1)
    min_success_rate: float | None = Field(None, gt=0, lt=1)
    min_reward: float | None = None
    reward_range: tuple[float, float] | None = None
    margin: float = Field(0.05, ge=0, lt=1)
    rare: bool = False
    steps: int | None = Field(None, ge=1, le=1_000_000_000)
    sample: bool = False
    max_steps: int | None = Field(None, ge=1)
    copies: int = Field(32, ge=1, le=1024)
    check_seeds: bool = True
    workers: int | None = Field(None, ge=1, le=10_000)
    ray: str | None = None

    @model_validator(mode="after")
    def _check_reward_range(self) -> Self:
        if self.reward_range:
            low, high = self.reward_range
            if not (low < high and (self.min_reward is None or low < self.min_reward < high)):
                raise ValueError("reward_range must go from low to high, with any min_reward between the two")
        return self

    @model_validator(mode="after")
    def _steps_are_for_rare(self) -> Self:
        if self.steps and not self.rare:
            raise ValueError("steps is the budget of --rare (rare=True): otherwise give episodes")
        return self

    @property
    def has_limits(self) -> bool:
        return any(limit is not None for limit in (self.max_failure_rate, self.min_success_rate, self.min_reward))

    @property
    def most_for_gate(self) -> int:
        """By default, enough to expect ten failures at the limit."""
        rarest = min(self.max_failure_rate or 1, 1 - (self.min_success_rate or 0))
        return self.episodes or min(max(USUAL_GATE_EPISODES, math.ceil(10 / rarest - 1e-6)), MAX_EPISODES)

    def first_seed(self, for_selection: bool = False) -> int:
        """Episodes take consecutive seeds from here. Those that choose a checkpoint are never those that judge it."""
        start = int(np.random.default_rng(self.seed).integers(_HALF_OF_SEEDS - MAX_EPISODES))
        return start + _HALF_OF_SEEDS * for_selection

    @property
    def first_rare_seed(self) -> int:
        """A search may look at a great many, all above those of plain episodes."""
        return int(np.random.default_rng([self.seed, 1]).integers(2 * _HALF_OF_SEEDS, 3 * _HALF_OF_SEEDS))

    def rare_steps(self, episode_steps: float, has_gate: bool) -> int:
        """The budget of a search for rare failures. Under a gate, `episodes` are the gate's."""
        if self.episodes and not has_gate:
            return self.steps or round(self.episodes * episode_steps)
        return self.steps or min(round(USUAL_RARE_EPISODES * episode_steps), MOST_RARE_STEPS)

    def steps_after_search(self, episode_steps: float) -> float:
        """Plain episodes measure success and reward, and found failures are played again."""
        return (USUAL_EPISODES + MOST_RARE_CASES) * episode_steps
