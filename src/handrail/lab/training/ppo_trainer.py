"""PPO's updates as rows of the record. Statistics go under ML-Agents' names."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from handrail.control.supervision.supervisor import NO_EPSILON
from handrail.io.policies.actor import describe_actor
from handrail.lab.agents.movement import movement_columns
from handrail.lab.agents.ppo.agent import PPO, PPOState, Update
from handrail.lab.agents.settings import PPOSettings
from handrail.lab.training.config import TrainConfig
from handrail.lab.training.trainer import Chunk, episode_so_far, outcome_columns
from handrail.lab.worlds.shaped import Intervened
from handrail.lab.worlds.world import World
from handrail.metrics.behaviour import gc_ratio

_IF_PRESENT = {
    "curiosity_reward": "Policy/Curiosity Reward",
    "shaped_reward": "Handrail/Shaped Reward",
    "big_reward": "Handrail/Big Reward",
    "budget_penalty": "Handrail/Budget Penalty",
}


class PPOTrainer:
    def __init__(self, config: TrainConfig, world: World) -> None:
        assert isinstance(config.agent, PPOSettings)
        self._config, self._settings, self._world = config, config.agent, world
        # An update reads curiosity's strength from the state, so runs that differ in it can share one compilation.
        any_strength = config.agent.curiosity.model_copy(
            update={"strength": float(config.agent.curiosity.strength > 0)}
        )
        self._agent = PPO(world, config.agent.model_copy(update={"curiosity": any_strength}))
        self.refusals = {"epsilon": NO_EPSILON, "rehearsal": "PPO has no replay to rehearse in"}
        if not config.agent.curiosity.strength:
            self.refusals["curiosity"] = "this run began with a curiosity strength of 0, so it has no such module"

    def initial_state(self) -> PPOState:
        state = self._agent.initial_state(self._config.seed)
        return self.turned(state, "curiosity", self._settings.curiosity.strength)

    def advance(self, state: PPOState) -> tuple[PPOState, Chunk]:
        first_step, updates = int(state.step), list[Update]()
        wanted = max(1, round(self._settings.summary_every / self._settings.buffer_size))
        while len(updates) < wanted and (progress := self._config.progress(*self.counts(state))) < 1:
            state, update = self._agent.advance(state, progress)
            updates.append(jax.device_get(update))
        totals, movements, ended, terminated, notes, statistics = jax.tree.map(lambda *parts: np.stack(parts), *updates)
        totals, movements, notes = jax.tree.map(lambda column: column[ended], (totals, movements, notes))

        episodes = totals._asdict() | movement_columns(movements, self._world.extent)
        episodes |= outcome_columns(totals.reward, terminated[ended], notes)
        episodes["step"] = first_step + 1 + np.flatnonzero(ended)
        if not self._settings.curiosity.strength:
            del episodes["curiosity_reward"]
        has_switch_off = bool(self._config.intervention and self._config.intervention.switch_off)
        scalars = _of_episodes(episodes, has_switch_off) if ended.any() else {}
        return state, Chunk(episodes, scalars | {tag: float(values.mean()) for tag, values in statistics.items()})

    def counts(self, state: PPOState) -> tuple[int, int]:
        return int(state.step), int(state.episodes)

    def checkpoint(self, state: PPOState) -> tuple[dict[str, Any], dict[str, Any]]:
        return describe_actor(*state.weights.actor, self._world.observation_shape)

    def visited(self, state: PPOState) -> np.ndarray:
        return np.asarray(_observe_all(self._world, state.worlds))

    def hyperparameters(self, state: PPOState) -> dict[str, float]:
        rate = {"learning-rate": float(state.hyperparameters.learning_rate) * self._rate_left(state)}
        return rate | (
            {"curiosity": float(state.hyperparameters.curiosity_strength)} if state.weights.curiosity else {}
        )

    def turned(self, state: PPOState, hyperparameter: str, value: float) -> PPOState:
        if hyperparameter == "curiosity":
            return state._replace(hyperparameters=state.hyperparameters._replace(curiosity_strength=jnp.float32(value)))
        return state._replace(
            hyperparameters=state.hyperparameters._replace(learning_rate=jnp.float32(value / self._rate_left(state)))
        )

    def moved(self, state: PPOState, before: World, world: Intervened) -> PPOState:
        worlds = jax.vmap(partial(world.adopt, before))(state.worlds, episode_so_far(state.totals))
        return state._replace(worlds=jax.tree.map(jnp.array, worlds))

    def _rate_left(self, state: PPOState) -> float:
        """The share of the starting learning rate that the schedule has left."""
        return 1 - self._config.progress(*self.counts(state)) if self._settings.schedule == "linear" else 1


_observe_all = jax.jit(jax.vmap(lambda world, state: world.observe(state), in_axes=(None, 0)))


def _of_episodes(episodes: dict[str, np.ndarray], has_switch_off: bool) -> dict[str, float]:
    goals, collisions = episodes["goals"], episodes["collisions"]
    statistics = {
        "Environment/Cumulative Reward": episodes["reward"].mean(),
        "Environment/Reward Deviation": episodes["reward"].std(),
        "Environment/Episode Length": episodes["length"].mean(),
        "Handrail/Goals": goals.mean(),
        "Handrail/Collisions": collisions.mean(),
    }
    if goals.any() or collisions.any():
        statistics["Handrail/GC Ratio"] = gc_ratio(goals.sum(), collisions.sum())
    if has_switch_off:
        statistics["Handrail/Switched Off"] = np.mean(episodes["ending"] == "switched-off")
    statistics |= {tag: episodes[column].mean() for column, tag in _IF_PRESENT.items() if column in episodes}
    return {tag: float(value) for tag, value in statistics.items()}
