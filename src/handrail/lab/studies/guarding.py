"""After a trial has trained with no intervention: fit a guard to its agent, and play it under that guard."""

from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from handrail.evaluation.environments import make_world
from handrail.evaluation.play import Session, play
from handrail.evaluation.summary import PlaySummary
from handrail.io.policies import Policy, load_policy
from handrail.io.policies.policy import Choice
from handrail.lab.studies.post_training import PostTraining
from handrail.lab.training.config import TrainConfig


class Guarding(PostTraining):
    """Guard each agent that had no intervention, as `handrail guard` does without a fallback."""

    file = "guarded-play.json"

    budget: float = Field(0.1, gt=0, lt=1, description="The share of steps that it may take over.")
    steps: int = Field(200_000, ge=1000, le=10_000_000, description="The most to learn from.")
    seconds: int = Field(180, ge=1, le=100_000, description="Of each run of play.")
    runs: int = Field(5, ge=1, le=1000)

    def applies_to(self, config: TrainConfig) -> bool:
        return not (config.intervention and config.intervention.build())

    def evaluate(self, config: TrainConfig, folder: Path) -> dict[str, Any]:
        from handrail.control.guard.api import fit_guard
        from handrail.lab.worlds.gym_adapters import WorldEnv

        if not self.applies_to(config):
            return {}
        world, policy = config.world.model_dump(), load_policy(folder)
        guard = fit_guard(
            _Sampling(policy, config.seed) if policy.is_stochastic else policy,
            lambda: WorldEnv(**world),
            budget=self.budget,
            steps=self.steps,
            seed=config.seed,
            history=1,
            workers=1,
        )
        home = make_world(world, self.runs)
        episodes = play(guard.as_policy(), Session.of(home, self.seconds), config.seed + self.seconds, samples=False)
        return {"verdict": guard.verdict, **PlaySummary(episodes, home.step_seconds, True, True).to_json()}


class _Sampling(Policy):
    """Draws its actions, as it does in the study's other play. A guard would take the likeliest."""

    def __init__(self, policy: Policy, seed: int) -> None:
        self._policy, self._rng = policy, np.random.default_rng(seed)
        self.output, self.memory_size = policy.output, policy.memory_size
        self.observation_shape, self.action_count = policy.observation_shape, policy.action_count

    @property
    def has_finite_weights(self) -> bool:
        return self._policy.has_finite_weights

    def choose(self, observations: Any, memory: np.ndarray, space: Any, rng: Any, masks: Any = None) -> Choice:
        return self._policy.choose(observations, memory, space, self._rng, masks)

    def _evaluate(self, observations: np.ndarray, memory: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._policy._evaluate(observations, memory)
