"""Generalised advantage estimation (Schulman et al., 2016)."""

from typing import Any

import jax
import jax.numpy as jnp


def advantages(
    rewards: jax.Array, values: jax.Array, values_after: jax.Array, ended: jax.Array, discount: Any, gae_lambda: float
) -> jax.Array:
    """A_t = r_t + discount * V'_t - V_t + discount * lambda * A_{t+1}, cut at each episode's end and the horizon.

    Time is the first axis. `values_after` is the value of where each step led: 0 after a termination.
    """

    def step(later: jax.Array, now: Any) -> tuple[jax.Array, jax.Array]:
        error, has_ended = now
        advantage = error + discount * gae_lambda * jnp.where(has_ended, 0, later)
        return advantage, advantage

    errors = rewards + discount * values_after - values
    return jax.lax.scan(step, jnp.zeros_like(errors[0]), (errors, ended), reverse=True)[1]
