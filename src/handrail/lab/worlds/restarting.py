"""One of our worlds in which a share of episodes start from given states."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from handrail.control.shaping.settings import Intervention
from handrail.lab.worlds.shaped import Intervened, IntervenedState
from handrail.lab.worlds.world import World

KEPT_STATES = 256
"""Always as many, so that new ones need no new compilation."""


class Restarting(Intervened):
    states: Any
    share: jax.Array
    """It is 0 until there are states."""
    wanted_share: jax.Array

    @classmethod
    def around(cls, task: World, intervention: Intervention, share: float) -> Self:
        states = jax.vmap(task.reset)(jax.random.split(jax.random.PRNGKey(0), KEPT_STATES))
        return cls(task, intervention, states, jnp.float32(0), jnp.float32(share))

    def starting_from(self, states: Sequence[Any]) -> Self:
        if not states:
            return self
        rows = np.arange(KEPT_STATES) % len(states)
        stacked = jax.tree.map(lambda old, *new: jnp.array(np.stack(new)[rows], old.dtype), self.states, *states)
        return replace(self, states=stacked, share=self.wanted_share)

    def restart(self, state: IntervenedState, key: jax.Array) -> IntervenedState:
        ordinary, (chance, place) = super().restart(state, key), jax.random.uniform(jax.random.fold_in(key, 1), (2,))
        row = (place * KEPT_STATES).astype(jnp.int32)
        task = jax.tree.map(
            lambda kept, new: jnp.where(chance < self.share, kept[row], new), self.states, ordinary.task
        )
        return ordinary._replace(task=task)
