"""What every world offers to learners, adapters and rollouts."""

from abc import abstractmethod
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from handrail.worlds.canvas import Canvas


class Outcome(NamedTuple):
    """What one step brought. The agent sees only the reward; goals and collisions are counts."""

    reward: jax.Array
    terminated: jax.Array
    truncated: jax.Array
    goal: jax.Array
    collision: jax.Array


class Landmarks(NamedTuple):
    """States that the world itself knows to be critical, with their true action values if it has them."""

    observations: np.ndarray
    labels: list[str]
    exact_q: np.ndarray | None = None


class World(eqx.Module):
    """Pure functions of an explicit state, for one copy of the world. Batch them with `jax.vmap`."""

    action_names: ClassVar[tuple[str, ...]]

    @property
    @abstractmethod
    def observation_shape(self) -> tuple[int, ...]: ...

    @property
    def observation_range(self) -> tuple[float, float]:
        return -1.0, 1.0

    @abstractmethod
    def reset(self, key: jax.Array) -> Any: ...

    @abstractmethod
    def step(self, state: Any, action: jax.Array, key: jax.Array) -> tuple[Any, Outcome]: ...

    @abstractmethod
    def observe(self, state: Any) -> jax.Array: ...

    @abstractmethod
    def draw(self, state: Any) -> Canvas: ...

    @abstractmethod
    def value_range(self, discount: float) -> tuple[float, float]:
        """The lowest and highest discounted return that the rewards allow."""

    def landmarks(self, discount: float) -> Landmarks | None:
        return None

    def in_region(self, state: Any) -> jax.Array:
        """Whether the agent is inside the region of interest, where visits and actions are counted."""
        return jnp.asarray(False)

    @property
    def has_region(self) -> bool:
        return False
