"""DQN's and SAC's chunks as rows of the record."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from handrail.lab.agents.dqn import DQN
from handrail.lab.agents.movement import movement_columns
from handrail.lab.agents.off_policy import OffPolicy, OffPolicyState
from handrail.lab.agents.replay import unpack
from handrail.lab.agents.sac import SAC
from handrail.lab.training.config import UNLIMITED, TrainConfig
from handrail.lab.training.trainer import Chunk, episode_so_far, outcome_columns
from handrail.lab.worlds.shaped import Intervened
from handrail.lab.worlds.world import World

_VISITED_STATES = 256
_AGENTS: dict[str, type[OffPolicy[Any]]] = {"dqn": DQN, "sac": SAC}


class OffPolicyTrainer:
    def __init__(self, config: TrainConfig, world: World) -> None:
        self._config, self._world = config, world
        self._agent = _AGENTS[config.agent.name](world, config.agent, config.exploration)
        self.refusals = {"curiosity": f"{config.agent.name.upper()} has no curiosity: only our PPO does"}

    def initial_state(self) -> OffPolicyState:
        return self._agent.initial_state(self._config.seed)

    def advance(self, state: OffPolicyState) -> tuple[OffPolicyState, Chunk]:
        config, world = self._config, self._world
        total_steps, total_episodes = config.steps or UNLIMITED, config.episodes or UNLIMITED
        next_checkpoint = (self.counts(state)[1] // config.checkpoint_every + 1) * config.checkpoint_every
        state, chunk = self._agent.advance(
            state, total_steps, min(next_checkpoint, total_episodes), total_steps, total_episodes
        )
        chunk = jax.device_get(chunk)
        step, epsilon, tally, movements, notes = jax.tree.map(
            lambda column: column[: chunk.episode_count], chunk.episodes
        )
        columns = {name: getattr(tally, name) for name in ("length", "goals", "collisions")}
        columns |= {"step": step, "epsilon": epsilon, **outcome_columns(tally.reward, tally.terminated, notes)}
        if world.has_region:
            columns["region_visits"] = tally.region_actions.sum(axis=1)
            columns |= {f"region_{name}": tally.region_actions[:, i] for i, name in enumerate(world.action_names)}
        return state, Chunk(columns | movement_columns(movements, world.extent), {"train/loss": float(chunk.mean_loss)})

    def counts(self, state: OffPolicyState) -> tuple[int, int]:
        return int(state.step), int(state.schedule.episodes)

    def checkpoint(self, state: OffPolicyState) -> tuple[dict[str, Any], dict[str, Any]]:
        return self._agent.describe(state.learner.online)

    def visited(self, state: OffPolicyState) -> np.ndarray:
        replay, step = state.learner.replay, int(state.step)
        rows = (step - 1 - np.arange(_VISITED_STATES) % min(step, len(replay))) % len(replay)
        return np.asarray(unpack(np.asarray(replay[rows])).observation)  # type: ignore[arg-type]

    def hyperparameters(self, state: OffPolicyState) -> dict[str, float]:
        moving = {"epsilon": float(state.schedule.epsilon), "learning-rate": float(state.learner.learning_rate)}
        return moving | {"rehearsal": self._agent.settings.rehearsal}

    def turned(self, state: OffPolicyState, hyperparameter: str, value: float) -> OffPolicyState:
        if hyperparameter == "rehearsal":
            needed = self.initial_state().retention
            return state._replace(retention=needed and (state.retention or needed))
        if hyperparameter == "epsilon":
            return state._replace(schedule=state.schedule._replace(epsilon=jnp.float32(value)))
        return state._replace(learner=state.learner._replace(learning_rate=jnp.float32(value)))

    def moved(self, state: OffPolicyState, before: World, world: Intervened) -> OffPolicyState:
        adopted = world.adopt(before, state.world, episode_so_far(state.tally))
        return state._replace(world=jax.tree.map(jnp.array, adopted))
