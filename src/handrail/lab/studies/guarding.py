"""After a trial has trained with no intervention: fit a guard to its agent, and play it under that guard."""

from pathlib import Path
from statistics import fmean
from typing import Any, Self

import numpy as np
from pydantic import Field

from handrail.control.guard.driver import Driver, Parts
from handrail.control.guard.fitting import Trials, fit, learn
from handrail.control.guard.settings import GuardSettings
from handrail.control.guard.switch import Switching
from handrail.evaluation.environments import make_world
from handrail.evaluation.play import Session, play
from handrail.evaluation.reliability.episodes import Setup
from handrail.evaluation.reliability.settings import EvaluationSettings
from handrail.evaluation.reliability.workers import open_pool
from handrail.evaluation.summary import PlaySummary
from handrail.io.policies import Policy, load_policy
from handrail.io.policies.policy import Choice
from handrail.lab.studies.playing import PlaySettings
from handrail.lab.studies.post_training import PostTraining
from handrail.lab.training.config import TrainConfig


class Guarding(PostTraining):
    """Guard each agent that had no intervention, as `handrail guard` does without a fallback."""

    file = "guarded-play.json"

    budget: float = Field(0.1, gt=0, lt=1, description="The share of steps that it may take over.")
    steps: int = Field(200_000, ge=1000, le=10_000_000, description="The most to learn from.")
    max_steps: int | None = Field(None, ge=1, description="A time limit for the episodes that it is fitted on.")
    seconds: int = Field(180, ge=1, le=100_000, description="Of each run. In a study that plays, its mean by default.")
    runs: int = Field(5, ge=1, le=1000)

    def beside(self, play: PlaySettings | None) -> Self:
        """Counts are of a whole run, so guarded and unguarded play compare only at one length."""
        if not play or "seconds" in self.model_fields_set:
            return self
        return self.model_copy(update={"seconds": round(fmean(play.seconds))})

    def applies_to(self, config: TrainConfig) -> bool:
        return not (config.intervention and config.intervention.build())

    def evaluate(self, config: TrainConfig, folder: Path) -> dict[str, Any]:
        if not self.applies_to(config):
            return {}
        world, policy = config.world.model_dump(), load_policy(folder)
        guard = self._fitted(_Sampling(policy, config.seed) if policy.is_stochastic else policy, world, config.seed)
        home = make_world(world, self.runs)
        episodes = play(guard, Session.of(home, self.seconds), config.seed + self.seconds, samples=False)
        return PlaySummary(episodes, home.step_seconds, True, True).to_json()

    def _fitted(self, policy: Policy, world: dict[str, Any], seed: int) -> Policy:
        """Without `fit_guard`'s own test, which takes longer than the fit. The play is its test."""
        from handrail.lab.studies.world_copies import WorldCopies

        playing = EvaluationSettings(seed=seed, max_steps=self.max_steps, workers=1)
        setup = Setup([policy], WorldCopies(world, playing.copies), None, None, playing)
        settings = GuardSettings(budget=self.budget, steps=self.steps, seed=seed, history=1)
        with open_pool(setup, may_stop=False) as pool:
            trials, space = Trials(pool, settings, lambda *_: None), pool.player.copies.observation_space
            fitted = fit(learn(trials), trials)
        parts = Parts(policy, None, space, trials.edits, fitted.model, fitted.resting_action)
        return Driver(parts, Switching(fitted.rule))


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
