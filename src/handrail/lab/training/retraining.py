"""Repair one of our own learners: train on from its saved state, in a world that restarts before collisions."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from handrail.control.repair.plan import Correction, Plan, imitations_due, learning_rate_share
from handrail.control.shaping.settings import Intervention
from handrail.core.errors import HandrailError
from handrail.evaluation.environments import record_of
from handrail.evaluation.reliability.candidates import Candidate
from handrail.evaluation.reliability.progress import OnProgress
from handrail.io.policies.loading import policy_from_arrays
from handrail.io.runs import Header, RunWriter, history, read_header
from handrail.io.runs.checkpoints import list_checkpoints
from handrail.io.runs.writer import require_empty
from handrail.lab.agents.network import forward, pick
from handrail.lab.agents.ppo.networks import respond
from handrail.lab.training.config import UNLIMITED, TrainConfig
from handrail.lab.training.learner import from_arrays, to_arrays
from handrail.lab.training.off_policy_trainer import OffPolicyTrainer
from handrail.lab.training.ppo_trainer import PPOTrainer
from handrail.lab.training.restart_search import RestartSearch
from handrail.lab.training.trainer import Chunk, Trainer
from handrail.lab.worlds.catalog import world_settings
from handrail.lab.worlds.restarting import Restarting

_ROUNDS, _SEARCH_SHARE, _IMITATION_BATCH = 5, 0.08, 64
_LEARNED = ("weights.", "adam.", "learner.", "retention.", "schedule.", "step", "episodes")
_ADAM = optax.scale_by_adam()


class LabRetrainer:
    def __init__(self, given: Any, candidate: Candidate) -> None:
        path = Path(candidate.source or "")
        record = record_of(path)
        if not (record and (record / history.SNAPSHOT_FILE).exists() and list_checkpoints(record)[-1].path == path):
            raise HandrailError(f"{path} holds no critic or optimiser: repair the run's folder, from its last step")
        self._header, self._snapshot = read_header(record), history.read_snapshot(record / history.SNAPSHOT_FILE)
        self._config = TrainConfig.from_table(self._header.config)
        self.algorithm, self.discount = self._config.agent.name.upper(), self._config.agent.discount
        self.trained_steps, self.steps, self.restarts = self._snapshot.step, 0, 0
        self.notes: list[str] = []
        self._chunks: list[tuple[int, Chunk]] = []

    def path_for(self, out: Path) -> Path:
        require_empty(out)
        return out

    def train(self, plan: Plan, on_progress: OnProgress) -> None:
        if not isinstance(plan.env, dict) or plan.failure not in (None, "collision") or plan.max_steps:
            raise HandrailError("our own learners are repaired in our worlds, and of collisions: leave out --failure")
        self._config = config = self._config_for(plan)
        search = RestartSearch(config.world.build(), plan)
        world = Restarting.around(search.world, config.intervention or Intervention(), plan.restarts)
        trainer = self._trainer_in(world)
        fresh = trainer.initial_state()
        learned = {name: array for name, array in self._snapshot.state.items() if name.startswith(_LEARNED)}
        state = from_arrays(to_arrays(fresh) | learned, fresh)
        self._policy, self._state = jax.device_get(trainer.checkpoint(state)), jax.device_get(state)
        imitate = _Imitation(plan.corrections, config.agent.name, len(world.action_names), plan.seed)
        rate, rounds, chunk_steps = plan.learning_rate or config.agent.learning_rate, 0, 0
        while self.steps + chunk_steps <= plan.steps:
            if plan.restarts and self.steps >= rounds * plan.steps / _ROUNDS:
                world = world.starting_from(
                    search.find(policy_from_arrays(*self._policy), _SEARCH_SHARE * plan.steps / _ROUNDS)
                )
                trainer, rounds = self._trainer_in(world), rounds + 1
            before, progress = trainer.counts(state)[0], self.steps / plan.steps
            rate_now = rate * learning_rate_share(min(1, progress + chunk_steps / plan.steps / 2))
            state, chunk = trainer.advance(
                trainer.turned(imitate(state, progress, rate_now), "learning-rate", rate_now)
            )
            step = trainer.counts(state)[0]
            self._policy, self._state = jax.device_get(trainer.checkpoint(state)), jax.device_get(state)
            self._chunks.append((step, chunk))
            self.steps, chunk_steps = step - self.trained_steps + search.steps, step - before
            self.restarts += round(len(chunk.episodes["step"]) * float(world.share))
            on_progress("Training", min(self.steps, plan.steps), plan.steps)

    def save(self, path: Path) -> Any:
        """As a run, which brings its world and can be repaired again."""
        step = int(self._state.step)
        config = self._config.model_copy(update={"steps": step}).model_dump(mode="json")
        task = self._header.task.model_copy(update={"value_range": None})
        header = Header(source="repair", config=config, task=task, versions=self._header.versions)
        with RunWriter(path, header) as record:
            for each, chunk in self._chunks:
                record.add_episodes(chunk.episodes)
                record.add_scalars(each, chunk.scalars)
            record.add_checkpoint(step, self._policy[0], self._policy[1], self._config.checkpoint_cap_mb)
            history.save_snapshot(path, history.Snapshot(step, to_arrays(self._state), {}, history.table_sizes(path)))
        return path

    def _config_for(self, plan: Plan) -> TrainConfig:
        """Exploration and PPO's schedules stay where the run left them."""
        config, changed = self._config, self._snapshot.changed
        shaping = changed.get("intervention", config.intervention.model_dump() if config.intervention else {})
        shaping = Intervention.from_table(shaping)
        agent = {"schedule": "constant", "summary_every": 1} if config.agent.name == "ppo" else {}
        epsilon = float(self._snapshot.state.get("schedule.epsilon", 0))
        changes = {
            "world": world_settings(plan.env),
            "intervention": shaping.model_copy(update={"penalty": shaping.penalty + plan.penalty}),
            "agent": config.agent.model_copy(update=agent),
            "exploration": config.exploration.model_copy(update={"start": epsilon, "floor": epsilon}),
            "seed": plan.seed + 1 + config.seed,
        }
        return config.model_copy(update=changes | {"steps": UNLIMITED, "episodes": None})

    def _trainer_in(self, world: Restarting) -> Trainer:
        config = self._config.model_copy(update={"checkpoint_every": UNLIMITED})
        return (PPOTrainer if config.agent.name == "ppo" else OffPolicyTrainer)(config, world)


class _Imitation:
    """Updates towards the corrections, early in the repair."""

    def __init__(self, corrections: Sequence[Correction], agent: str, actions: int, seed: int) -> None:
        self._observations = np.array([np.ravel(each.observation) for each in corrections], np.float32)
        self._actions, self._kind = np.array([each.action for each in corrections], np.int32), (agent, actions)
        self._rng, self._done, self._adam = np.random.default_rng(seed), 0, None

    def __call__(self, state: Any, progress: float, rate: float) -> Any:
        is_ppo = self._kind[0] == "ppo"
        weights = state.weights if is_ppo else state.learner.online
        while len(self._actions) and self._done < imitations_due(progress):
            rows, self._done = self._rng.integers(len(self._actions), size=_IMITATION_BATCH), self._done + 1
            adam, batch = self._adam or _ADAM.init(weights), (self._observations[rows], self._actions[rows])
            weights, self._adam = _imitate(self._kind, weights, adam, batch, rate)
        return (
            state._replace(weights=weights)
            if is_ppo
            else state._replace(learner=state.learner._replace(online=weights))
        )


@partial(jax.jit, static_argnums=0)
def _imitate(kind: tuple[str, int], weights: Any, adam: Any, batch: Any, rate: float) -> Any:
    (agent, count), (observations, actions) = kind, batch

    def loss(weights: Any) -> jax.Array:
        if agent == "dqn":  # It has only to rank the action first.
            values = forward(weights, observations).reshape(len(actions), -1, count).mean(axis=1)
            margins = (
                0.5 * jax.lax.stop_gradient(values.std(axis=1, keepdims=True)) * (1 - jax.nn.one_hot(actions, count))
            )
            return ((values + margins).max(axis=1) - pick(values, actions)).mean()
        if agent == "sac":
            logits = forward(weights.actor, observations)
        else:
            size = 2 * len(weights.actor.lstm.from_hidden) if weights.actor.lstm else 0
            logits = respond(weights.actor, observations, jnp.zeros((len(actions), size)))[0]
        return -pick(jax.nn.log_softmax(logits), actions).mean()

    direction, adam = _ADAM.update(jax.grad(loss)(weights), adam)
    return jax.tree.map(lambda old, move: old - rate * move, weights, direction), adam
