"""One update of PPO: roll out, value the steps, then learn from them in minibatches."""

import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax

from handrail.lab.agents.movement import MovementStats, empty_movement, follow
from handrail.lab.agents.ppo.curiosity import Curiosity, curiosity_loss, curiosity_reward, errors, initial_curiosity
from handrail.lab.agents.ppo.networks import Tower, initial_tower, respond, unroll
from handrail.lab.agents.ppo.rollout import Steps, advantages, chance_and_entropy, roll_out
from handrail.lab.agents.settings import PPOSettings
from handrail.lab.worlds.compilation import compiled
from handrail.lab.worlds.world import World

_ADAM = optax.scale_by_adam()


class Weights(NamedTuple):
    actor: Tower
    critic: Tower
    curiosity: Curiosity | None


class Hyperparameters(NamedTuple):
    """The settings that are data, so that they can move in mid-run."""

    learning_rate: jax.Array
    clip: jax.Array
    entropy_weight: jax.Array
    curiosity_strength: jax.Array


class Totals(NamedTuple):
    """Of an episode so far."""

    reward: jax.Array
    curiosity_reward: jax.Array
    length: jax.Array
    goals: jax.Array
    collisions: jax.Array
    contact_seconds: jax.Array


class PPOState(NamedTuple):
    """Everything that the next update depends on: restoring it continues a run bit for bit."""

    weights: Weights
    adam: Any
    hyperparameters: Hyperparameters
    worlds: Any
    actor_memory: jax.Array
    critic_memory: jax.Array
    totals: Totals
    key: jax.Array
    step: jax.Array
    episodes: jax.Array
    movement: MovementStats


class Update(NamedTuple):
    """All but `statistics` are [time, world]: an episode's row is where it ended."""

    totals: Totals
    movement: MovementStats
    ended: jax.Array
    terminated: jax.Array
    notes: Any
    statistics: dict[str, jax.Array]


class Sequences(NamedTuple):
    """What is learned from, [time, sequence, ...]. Without memory, each step is a sequence of one."""

    steps: Steps
    critic_memory: jax.Array
    advantage: jax.Array
    returns: jax.Array


class PPO(eqx.Module):
    world: World
    settings: PPOSettings = eqx.field(static=True)

    @jax.jit
    def initial_state(self, seed: jax.Array) -> PPOState:
        settings, copies = self.settings, self.settings.parallel_worlds
        actor_key, critic_key, curiosity_key, world_key, key = jax.random.split(jax.random.PRNGKey(seed), 5)
        inputs, actions = math.prod(self.world.observation_shape), len(self.world.action_names)
        widths, curiosity = (inputs, *settings.hidden), settings.curiosity
        weights = Weights(
            initial_tower(actor_key, widths, settings.memory, actions, gain=0.1),
            initial_tower(critic_key, widths, settings.memory, len(self._discounts)),
            initial_curiosity(curiosity_key, inputs, actions, curiosity) if curiosity.strength else None,
        )
        hyperparameters = Hyperparameters(
            *map(jnp.float32, (settings.learning_rate, settings.clip, settings.entropy_weight, curiosity.strength))
        )
        worlds = jax.vmap(self.world.reset)(jax.random.split(world_key, copies))
        memory, totals = jnp.zeros((copies, settings.memory)), Totals(*[jnp.zeros(copies)] * len(Totals._fields))
        zero, movement = jnp.int32(0), jax.vmap(empty_movement, axis_size=copies)()
        return PPOState(
            weights, _ADAM.init(weights), hyperparameters, worlds, memory, memory, totals, key, zero, zero, movement
        )

    @compiled(lambda agent: agent.settings.batch_size * max(agent.settings.hidden), donate_argnames="state")
    def advance(self, state: PPOState, progress: float) -> tuple[PPOState, Update]:
        """Gather one buffer and learn from it. `progress`, 0 to 1, moves the schedules."""
        settings, weights = self.settings, state.weights
        play_key, shuffle_key = jax.random.split(jax.random.fold_in(state.key, state.step))
        worlds, actor_memory, steps = roll_out(
            self.world, weights.actor, state.worlds, state.actor_memory, play_key, settings.time_horizon
        )
        curiosity = jnp.zeros_like(steps.outcome.reward)
        if weights.curiosity:
            surprise, _ = errors(weights.curiosity, steps.observation, steps.action, steps.reached)
            # An untrained model is surprised by everything, so it pays nothing until its first update.
            curiosity = curiosity_reward(surprise, state.hyperparameters.curiosity_strength) * (state.step > 0)

        sequences, values, critic_memory = self.value(weights.critic, steps, curiosity, state.critic_memory)
        hyperparameters = self._scheduled(state.hyperparameters, progress)
        weights, adam, losses = self._learn(weights, state.adam, sequences, hyperparameters, shuffle_key)
        totals, running = _tally(state.totals, steps, curiosity)
        movement, movements = jax.lax.scan(jax.vmap(_follow), state.movement, steps)

        heads = [f"Policy/{name} Value Estimate" for name in self._discounts]
        statistics = {
            "Policy/Entropy": steps.entropy.mean(),
            **dict(zip(heads, values.mean(axis=(0, 1)), strict=True)),
            "Policy/Learning Rate": hyperparameters.learning_rate,
            "Policy/Epsilon": hyperparameters.clip,
            "Policy/Beta": hyperparameters.entropy_weight,
            **losses,
        }
        counts = state.step + settings.buffer_size, state.episodes + steps.ended.sum()
        memories = actor_memory, critic_memory
        state = PPOState(weights, adam, state.hyperparameters, worlds, *memories, totals, state.key, *counts, movement)
        return state, Update(running, movements, steps.ended, steps.outcome.terminated, steps.notes, statistics)

    def value(
        self, critic: Tower, steps: Steps, curiosity: jax.Array, memory: jax.Array
    ) -> tuple[Sequences, jax.Array, jax.Array]:
        """The steps with their advantages and returns; their values, [time, world, head]; the critic's memory."""
        values, memories = unroll(critic, steps.observation, memory, steps.ended)
        values_after, _ = respond(critic, steps.reached, memories)
        # The task ends at a termination. Curiosity does not, or it would pay the agent to put off the goal.
        # It goes on from the last state acted in: a terminal state's value is never trained, and runs away.
        streams = self._streams(steps, curiosity)
        beyond_the_end = values * jnp.array([name == "Curiosity" for name in streams])
        values_after = jnp.where(steps.outcome.terminated[..., None], beyond_the_end, values_after)
        each_head = advantages(
            jnp.stack(list(streams.values()), axis=-1),
            values,
            values_after,
            steps.ended[..., None],
            jnp.array(list(self._discounts.values())),
            self.settings.gae_lambda,
        )
        # With a cost critic, standardising does the work of the usual division by 1 + the multiplier.
        multiplier = _penalties(steps).mean()
        advantage = (each_head * jnp.array([-multiplier if name == "Cost" else 1 for name in streams])).mean(axis=-1)
        advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-10)
        memories = jnp.concatenate([memory[None], memories * ~steps.ended[..., None]])
        return Sequences(steps, memories[:-1], advantage, each_head + values), values, memories[-1]

    def _learn(
        self, weights: Weights, adam: Any, sequences: Sequences, hyperparameters: Hyperparameters, key: jax.Array
    ) -> Any:
        settings = self.settings
        length = settings.sequence_length if settings.memory else 1

        def cut(column: jax.Array) -> jax.Array:
            pieces = column.reshape(len(column) // length, length, *column.shape[1:]).swapaxes(1, 2)
            return pieces.reshape(settings.buffer_size // length, length, *column.shape[2:])

        pool, count = jax.tree.map(cut, sequences), settings.buffer_size // length
        orders = _shuffles(key, settings.epochs, count)
        is_separate = settings.curiosity.combine == "separate"
        rates = (
            hyperparameters.learning_rate,
            hyperparameters.learning_rate,
            settings.curiosity.learning_rate if is_separate else hyperparameters.learning_rate,
        )

        def descend(carry: Any, chosen: jax.Array) -> Any:
            weights, adam = carry
            batch = jax.tree.map(lambda column: column.at[chosen].get(mode="promise_in_bounds").swapaxes(0, 1), pool)
            gradient, losses = jax.grad(ppo_loss, has_aux=True)(weights, batch, hyperparameters)
            direction, adam = _ADAM.update(gradient, adam)
            return (Weights(*map(_moved, weights, direction, rates)), adam), losses

        (weights, adam), losses = jax.lax.scan(
            descend, (weights, adam), orders.reshape(-1, settings.batch_size // length)
        )
        return weights, adam, jax.tree.map(jnp.mean, losses)

    def _scheduled(self, hyperparameters: Hyperparameters, progress: float) -> Hyperparameters:
        if self.settings.schedule == "constant":
            return hyperparameters
        ends = Hyperparameters(*map(jnp.minimum, hyperparameters, (1e-10, 0.1, 1e-5, jnp.inf)))
        return jax.tree.map(lambda start, end: end + (start - end) * (1 - progress), hyperparameters, ends)

    @property
    def _discounts(self) -> dict[str, float]:
        """For each of the critic's heads."""
        settings, curiosity = self.settings, self.settings.curiosity
        discounts = {"Extrinsic": settings.discount}
        if curiosity.strength and curiosity.combine == "separate":
            discounts["Curiosity"] = curiosity.discount
        return discounts | ({"Cost": settings.discount} if settings.cost_critic else {})

    def _streams(self, steps: Steps, curiosity: jax.Array) -> dict[str, jax.Array]:
        """What each head sums. The budget's penalty moves, so a cost critic counts the collisions themselves."""
        heads, collisions = self._discounts, steps.outcome.collision.astype(jnp.float32)
        reward = steps.outcome.reward + (_penalties(steps) * collisions if "Cost" in heads else 0)
        if "Curiosity" not in heads:
            reward += curiosity
        streams = {"Extrinsic": reward, "Curiosity": curiosity, "Cost": collisions}
        return {name: streams[name] for name in heads}


def ppo_loss(
    weights: Weights, batch: Sequences, hyperparameters: Hyperparameters
) -> tuple[jax.Array, dict[str, jax.Array]]:
    """Clipped surrogate + half the squared value error - beta * entropy, and the curiosity module's own loss."""
    steps = batch.steps
    logits, _ = unroll(weights.actor, steps.observation, steps.memory[0], steps.ended)
    values, _ = unroll(weights.critic, steps.observation, batch.critic_memory[0], steps.ended)
    log_chance, entropy = chance_and_entropy(logits, steps.action)
    ratio = jnp.exp(log_chance - steps.log_chance)
    clipped = jnp.clip(ratio, 1 - hyperparameters.clip, 1 + hyperparameters.clip)
    policy_loss = -jnp.minimum(ratio * batch.advantage, clipped * batch.advantage).mean()
    value_loss = ((values - batch.returns) ** 2).mean()

    loss = policy_loss + 0.5 * value_loss - hyperparameters.entropy_weight * entropy.mean()
    reported = {"Losses/Policy Loss": jnp.abs(policy_loss), "Losses/Value Loss": value_loss}
    if weights.curiosity:
        forward, inverse = map(jnp.mean, errors(weights.curiosity, steps.observation, steps.action, steps.reached))
        loss += curiosity_loss(forward, inverse)
        reported |= {"Losses/Curiosity Forward Loss": forward, "Losses/Curiosity Inverse Loss": inverse}
    return loss, reported


def _penalties(steps: Steps) -> jax.Array:
    """What the budget charged for a collision at each step."""
    return (steps.notes or {}).get("budget_penalty", jnp.float32(0))


def _shuffles(key: jax.Array, rows: int, count: int) -> jax.Array:
    """Orders of 0 to `count`. Each number rides in a random key's lowest bits, since XLA sorts pairs slowly."""
    low_bits = jnp.uint32(2 ** (count - 1).bit_length() - 1)
    keys = (jax.random.bits(key, (rows, count)) & ~low_bits) | jnp.arange(count, dtype=jnp.uint32)
    return jax.lax.sort(keys, is_stable=False) & low_bits


def _moved(part: Any, direction: Any, rate: Any) -> Any:
    return jax.tree.map(lambda old, move: old - rate * move, part, direction)


def _follow(movement: MovementStats, step: Steps) -> tuple[MovementStats, MovementStats]:
    assert step.pose is not None
    movement = follow(movement, step.action, step.pose)
    return jax.tree.map(lambda new, old: jnp.where(step.ended, new, old), empty_movement(), movement), movement


def _tally(totals: Totals, steps: Steps, curiosity: jax.Array) -> tuple[Totals, Totals]:
    """The totals to carry on with, and those after every step."""

    def add(totals: Totals, now: Any) -> tuple[Totals, Totals]:
        totals = jax.tree.map(jnp.add, totals, now[0])
        return jax.tree.map(lambda total: jnp.where(now[1], 0, total), totals), totals

    outcome = steps.outcome
    gains = Totals(
        outcome.reward, curiosity, jnp.ones_like(curiosity), outcome.goal, outcome.collision, outcome.contact_s
    )
    return jax.lax.scan(add, totals, (gains, steps.ended))
