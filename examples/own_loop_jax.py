"""A policy gradient on 1,024 compiled environments, recorded and steered by Handrail. The lines for that are marked.

python examples/own_loop_jax.py [UPDATES]
"""

import sys

import jax
import jax.numpy as jnp
import optax

import handrail

COPIES, STEPS, TIME_LIMIT = 1024, 32, 30
OPTIMIZER = optax.scale_by_adam()


def new_places(key):
    return jax.random.uniform(key, (COPIES, 2), minval=-1, maxval=1)


def mean_actions(weights, places):
    return jnp.tanh(places @ weights["first"]) @ weights["second"]


@jax.jit
def gather(weights, state, key):
    """Points steer towards the origin, inside a wall."""

    def step(state, key):
        (places, clocks), (noise, restart) = state, jax.random.split(key)
        actions = mean_actions(weights, places) + 0.5 * jax.random.normal(noise, places.shape)
        reached, clocks = places + 0.1 * jnp.clip(actions, -1, 1), clocks + 1
        distances = jnp.linalg.norm(reached, axis=1)
        infos = {"is_success": distances < 0.15, "crashed": jnp.abs(reached).max(axis=1) > 1.2}
        infos["reward_terms"] = {
            "progress": jnp.linalg.norm(places, axis=1) - distances,
            "wall": -1.0 * infos["crashed"],
        }
        terminated = infos["is_success"] | infos["crashed"]
        is_over = terminated | (clocks == TIME_LIMIT)
        state = jnp.where(is_over[:, None], new_places(restart), reached), jnp.where(is_over, 0, clocks)
        rewards = sum(infos["reward_terms"].values())
        return state, (places, (actions, reached, rewards, terminated, is_over & ~terminated, infos))

    return jax.lax.scan(step, state, jax.random.split(key, STEPS))


@jax.jit
def learn(weights, moments, places, actions, rewards, learning_rate):
    def loss(weights):
        return jnp.mean((rewards - rewards.mean()) * jnp.square(actions - mean_actions(weights, places)).sum(axis=-1))

    changes, moments = OPTIMIZER.update(jax.grad(loss)(weights), moments)
    return jax.tree.map(lambda weight, change: weight - learning_rate * change, weights, changes), moments


def train(out: str, updates: int, seed: int = 0):
    first, start, *keys = jax.random.split(jax.random.key(seed), updates + 2)
    weights = {"first": jax.random.normal(first, (2, 16)), "second": jnp.zeros((16, 2))}
    moments, state = OPTIMIZER.init(weights), (new_places(start), jnp.zeros(COPIES, int))

    recorder = handrail.Recorder(  # Handrail
        out, model=(weights, moments), hyperparameters={"learning_rate": 0.005}, total_steps=updates * STEPS * COPIES
    )
    with recorder:
        for key in keys:
            state, (places, rollout) = gather(weights, state, key)
            recorder.rollout(*rollout)  # Handrail
            recorder.model = weights, moments  # Handrail
            if not recorder.attend():  # Handrail
                break
            weights, moments = recorder.model  # Handrail: older ones, after a rollback.
            if not recorder.has_rolled_back:
                rate = recorder.hyperparameters["learning_rate"]  # Handrail: as commands have left it.
                weights, moments = learn(weights, moments, places, rollout[0], rollout[2], rate)
    return weights


if __name__ == "__main__":
    train("runs/own-jax", int(sys.argv[1]) if len(sys.argv) > 1 else 60)
    print(handrail.audit("runs/own-jax"))
