"""What DQN and SAC share: the world, the replay and the update, compiled into one loop."""

import math
from abc import abstractmethod
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import optax

from handrail.control.exploration import Schedule, ScheduleState
from handrail.lab.agents.movement import MovementStats, empty_movement, follow
from handrail.lab.agents.network import clipped_adam
from handrail.lab.agents.replay import Transition, empty_replay, sample, store, unpack
from handrail.lab.agents.retention import Retention, empty_retention, keep, rehearse, spared, try_the_untried, weigh
from handrail.lab.agents.settings import OffPolicySettings
from handrail.lab.agents.tally import EpisodeTotals, count_step, empty_tally
from handrail.lab.worlds.compilation import compiled
from handrail.lab.worlds.world import World

CHUNK_STEPS = 2048
"""The most steps in one call of `advance`. Results do not depend on it."""

_Settings = TypeVar("_Settings", bound=OffPolicySettings)


class Learner(NamedTuple):
    online: Any
    target: Any
    adam: Any
    learning_rate: jax.Array
    replay: jax.Array


class OffPolicyState(NamedTuple):
    """Everything that the next step depends on: restoring it continues a run bit for bit."""

    learner: Learner
    world: Any
    tally: EpisodeTotals
    schedule: ScheduleState
    key: jax.Array
    step: jax.Array
    movement: MovementStats
    retention: Retention | None


class Episodes(NamedTuple):
    """The episodes that ended in a chunk, in the first rows."""

    step: jax.Array
    epsilon: jax.Array
    tally: EpisodeTotals
    movement: MovementStats
    notes: dict[str, jax.Array]


class Chunk(NamedTuple):
    episodes: Episodes
    episode_count: jax.Array
    mean_loss: jax.Array


class RandomDraws(NamedTuple):
    """The random numbers of one step."""

    explore: jax.Array
    action: jax.Array
    choice: jax.Array
    aim: jax.Array
    replay_bits: jax.Array
    step_key: jax.Array
    reset_key: jax.Array


class OffPolicy(eqx.Module, Generic[_Settings]):
    world: World
    settings: _Settings = eqx.field(static=True)
    schedule: Schedule = eqx.field(static=True)

    @abstractmethod
    def initial_weights(self, key: jax.Array, inputs: int, actions: int) -> Any: ...

    @abstractmethod
    def consider(self, online: Any, observation: jax.Array, draws: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The actions' values, and the one that it would take. `draws` are uniform from 0 to 1."""

    @abstractmethod
    def loss(self, online: Any, target: Any, batch: Transition) -> jax.Array: ...

    @abstractmethod
    def describe(self, online: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """A checkpoint's weights and description."""

    @jax.jit
    def initial_state(self, seed: jax.Array) -> OffPolicyState:
        network_key, world_key, key = jax.random.split(jax.random.PRNGKey(seed), 3)
        inputs, actions = math.prod(self.world.observation_shape), len(self.world.action_names)
        online = self.initial_weights(network_key, inputs, actions)
        learner = Learner(
            online=online,
            target=online,
            adam=self._optimiser.init(online),
            learning_rate=jnp.float32(self.settings.learning_rate),
            replay=empty_replay(self.settings.replay_size, inputs),
        )
        world, schedule = self.world.reset(world_key), self.schedule.initial(jnp)
        retention = empty_retention(self.settings, inputs, actions)
        return OffPolicyState(
            learner, world, empty_tally(actions), schedule, key, jnp.int32(0), empty_movement(), retention
        )

    @compiled(lambda agent: agent.settings.batch_size * max(agent.settings.hidden, default=0), donate_argnames="state")
    def advance(
        self, state: OffPolicyState, until_step: int, until_episode: int, total_steps: int, total_episodes: int
    ) -> tuple[OffPolicyState, Chunk]:
        """Train until either count is reached, or for a chunk. The totals measure progress."""
        first_step, first_episode = state.step, state.schedule.episodes
        last_step = jnp.minimum(until_step, first_step + CHUNK_STEPS)
        # Drawn by step number, so it makes no difference where chunks begin; and drawn at once,
        # because the generator costs more than the update when it runs a few numbers at a time.
        draws = jax.vmap(self._draw_random_numbers, (None, 0))(state.key, first_step + jnp.arange(CHUNK_STEPS))

        def episode_goes_on(carry: tuple[OffPolicyState, jax.Array, jax.Array]) -> jax.Array:
            state, ended, _ = carry
            return ~ended & (state.step < last_step)

        def take_step(carry: tuple[OffPolicyState, jax.Array, jax.Array]) -> Any:
            state, _, total_loss = carry
            state, ended, loss = self._step(state, _row(draws, state.step - first_step))
            return state, ended, total_loss + loss

        def chunk_goes_on(carry: tuple[OffPolicyState, Episodes, jax.Array]) -> jax.Array:
            state = carry[0]
            return (state.step < last_step) & (state.schedule.episodes < until_episode)

        def play_episode(carry: tuple[OffPolicyState, Episodes, jax.Array]) -> Any:
            state, log, total_loss = carry
            state, ended, total_loss = jax.lax.while_loop(
                episode_goes_on, take_step, (state, jnp.bool_(False), total_loss)
            )
            row = state.schedule.episodes - first_episode
            log = jax.tree.map(lambda rows, value: rows.at[row].set(value), log, self._log_row(state))

            progress = jnp.maximum(state.step / total_steps, (state.schedule.episodes + 1) / total_episodes)
            restarted = (
                self.world.restart(state.world, draws.reset_key[state.step - first_step - 1]),
                empty_tally(len(self.world.action_names)),
                self.schedule.advance(state.schedule, state.tally.reward, progress, jnp),
                empty_movement(),
            )
            world, tally, schedule, movement = jax.tree.map(
                partial(jnp.where, ended), restarted, (state.world, state.tally, state.schedule, state.movement)
            )
            return state._replace(world=world, tally=tally, schedule=schedule, movement=movement), log, total_loss

        log = jax.tree.map(lambda value: jnp.zeros((CHUNK_STEPS, *value.shape), value.dtype), self._log_row(state))
        state, log, total_loss = jax.lax.while_loop(chunk_goes_on, play_episode, (state, log, jnp.float32(0)))
        return state, Chunk(log, state.schedule.episodes - first_episode, total_loss / (state.step - first_step))

    def _step(self, state: OffPolicyState, draws: RandomDraws) -> tuple[OffPolicyState, jax.Array, jax.Array]:
        observation = self.world.observe(state.world).ravel()
        action, retention, is_daring = self._act(state, observation, draws)
        world, outcome = self.world.step(state.world, action, draws.step_key)
        tally = count_step(state.tally, action, self.world.in_region(state.world), outcome)

        # A timeout is not stored as an ending: the value beyond it still counts.
        seen = Transition(observation, action, outcome.reward, outcome.terminated, self.world.observe(world))
        learner = state.learner._replace(replay=store(state.learner.replay, state.step, seen))
        step = state.step + 1
        rows, slots = sample(learner.replay, step, draws.replay_bits)
        if retention and self.settings.rehearsal:
            retention = keep(retention, seen, outcome.terminated | (outcome.collision > 0) | is_daring)
            rows = rehearse(retention, rows, draws.replay_bits, self.settings.rehearsal)
        learner, loss = self._learn(learner, step, unpack(rows)._replace(slot=slots))
        movement = follow(state.movement, action, self.world.pose(world))
        state = state._replace(
            learner=learner, world=world, tally=tally, step=step, movement=movement, retention=retention
        )
        return state, outcome.terminated | outcome.truncated, loss

    def _act(self, state: OffPolicyState, observation: jax.Array, draws: RandomDraws) -> tuple[jax.Array, Any, Any]:
        """The action; and whether it departs from the best one in a critical state."""
        settings, epsilon = self.settings, state.schedule.epsilon
        q_values, own = self.consider(state.learner.online, observation, draws.choice)
        if state.retention is None:
            return jnp.where(draws.explore < epsilon, draws.action, own), None, False
        retention, is_critical = weigh(state.retention, q_values)
        epsilon = spared(epsilon, is_critical) if settings.aim == "harmless" else epsilon
        action = jnp.where(draws.explore < epsilon, draws.action, own)
        if settings.aim == "untried":
            may_try = is_critical & (draws.aim < settings.aim_chance)
            retention, action = try_the_untried(retention, observation, action, may_try, state.step, settings)
        return action, retention, is_critical & (action != q_values.argmax())

    def _learn(self, learner: Learner, step: jax.Array, batch: Transition) -> tuple[Learner, jax.Array]:
        loss, gradient = jax.value_and_grad(self.loss)(learner.online, learner.target, batch)
        # Masking the warm-up costs less than branching around the update on every step.
        started = step > self.settings.learning_starts
        gradient = jax.tree.map(lambda part: part * started, gradient)
        direction, adam = self._optimiser.update(gradient, learner.adam)
        adam = optax.tree.set(adam, count=jnp.maximum(step - self.settings.learning_starts, 0))
        online = jax.tree.map(lambda old, move: old - learner.learning_rate * move, learner.online, direction)
        target = jax.lax.cond(step % self.settings.target_every == 0, lambda: online, lambda: learner.target)
        return learner._replace(online=online, target=target, adam=adam), loss

    def _log_row(self, state: OffPolicyState) -> Episodes:
        notes = self.world.episode_notes(state.world)
        return Episodes(state.step, state.schedule.epsilon, state.tally, state.movement, notes)

    def _draw_random_numbers(self, key: jax.Array, step: jax.Array) -> RandomDraws:
        explore_key, replay_key, step_key, reset_key = jax.random.split(jax.random.fold_in(key, step), 4)
        explore, choice = jax.random.uniform(explore_key, (2,))
        action = (choice * len(self.world.action_names)).astype(jnp.int32)
        replay_bits = jax.random.bits(replay_key, (self.settings.batch_size,))
        draw, aim = jax.random.uniform(jax.random.fold_in(explore_key, 2), (2,))
        return RandomDraws(explore, action, draw, aim, replay_bits, step_key, reset_key)

    @property
    def _optimiser(self) -> optax.GradientTransformation:
        return clipped_adam(self.settings.max_grad_norm)


def _row(table: RandomDraws, index: jax.Array) -> RandomDraws:
    return jax.tree.map(lambda column: jax.lax.dynamic_index_in_dim(column, index, keepdims=False), table)
