"""What is known of a run's trainer: its algorithm, its settings and what it pays for."""

from dataclasses import dataclass
from typing import Any, Self

import polars as pl

from handrail.io.runs import Run
from handrail.io.runs.journal import applied
from handrail.io.runs.tags import UPDATES

_OUR_NAMES = {
    "discount": "gamma",
    "target_every": "target_update_interval",
    "entropy_weight": "ent_coef",
    "learning_rate": "learning_rate",
    "learning_starts": "learning_starts",
    "double": "double",
}
# A saved model and a log do not name their algorithm. The first that fits is it.
_BY_SETTING = {"exploration_fraction": "DQN", "n_epochs": "PPO", "policy_delay": "TD3", "target_entropy": "SAC"}
_BY_TAG = {"rollout/exploration_rate": "DQN", "train/approx_kl": "PPO", "train/ent_coef": "SAC"}
# Other trainers' names for the settings that mean the same everywhere.
_ALIASES = {
    "learning_rate": ("learning_rate", "lr", "pi_lr", "actor_lr"),
    "gamma": ("gamma", "discount", "discount_factor"),
    "ent_coef": ("entropy_coef", "entropy_coeff", "entropy_loss_scale"),
}
_RANDOM_EPSILON = 0.5


@dataclass(frozen=True)
class Trainer:
    settings: dict[str, Any]
    """Under Stable-Baselines3's names, and as they now stand."""
    has_curiosity: bool
    began_untrained: bool | None
    budget: float | None
    rate_changed_at: int | None

    @classmethod
    def of(cls, run: Run) -> Self:
        settings, shaping, rate_changed_at = dict(run.hyperparameters), dict[str, Any](), None
        if run.source == "handrail":
            agent, shaping = run.config.get("agent", {}), run.config.get("intervention") or {}
            settings = {name: agent[key] for key, name in _OUR_NAMES.items() if key in agent}
            settings["algorithm"] = str(agent.get("name", "")).upper()
        for name, aliases in _ALIASES.items():
            named = [
                key for key in settings if key.rpartition(".")[2] in aliases and isinstance(settings[key], int | float)
            ]
            if named:
                settings.setdefault(name, settings[min(named, key=len)])
        tags = set(run.scalars["tag"].unique())
        guesses = [name for key, name in _BY_SETTING.items() if key in settings and run.source == "stable-baselines3"]
        guesses += [name for tag, name in _BY_TAG.items() if tag in tags]
        if guesses:
            settings.setdefault("algorithm", guesses[0])
        if len(rates := run.statistic("train/learning_rate", "charts/learning_rate")):
            settings.setdefault("learning_rate", rates["value"].max())
        for answer in applied(run.journal):
            if change := answer.changed("learning-rate"):
                settings["learning_rate"] = change.new
                rate_changed_at = int(back.new) if (back := answer.changed("step")) else answer.step
            if change := answer.changed("intervention"):
                shaping = change.new
        has_curiosity = bool((run.episodes["curiosity_reward"] != 0).any()) or any("Curiosity" in tag for tag in tags)
        return cls(settings, has_curiosity, _began_untrained(run), _budget(run, shaping), rate_changed_at)

    @property
    def algorithm(self) -> str:
        return str(self.settings.get("algorithm", ""))

    @property
    def has_epsilon(self) -> bool:
        return "DQN" in self.algorithm.upper()

    def number(self, name: str) -> float:
        """NaN if it is unknown, so that every comparison with it is false."""
        value = self.settings.get(name)
        return float(value) if isinstance(value, int | float) else float("nan")


def _began_untrained(run: Run) -> bool | None:
    if len(updates := run.statistic(UPDATES)):
        return updates["value"][0] == 0
    epsilons = pl.concat([run.episodes["epsilon"].drop_nulls(), run.statistic("rollout/exploration_rate")["value"]])
    return True if run.source == "handrail" or (len(epsilons) and epsilons[0] > _RANDOM_EPSILON) else None


def _budget(run: Run, shaping: Any) -> float | None:
    if "collision_budget" in run.episodes and len(budgets := run.episodes["collision_budget"].drop_nulls()):
        return float(budgets[-1])
    return shaping.get("budget") if isinstance(shaping, dict) else None
