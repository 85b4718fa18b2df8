"""What every world offers to learners, adapters and rollouts."""

from abc import abstractmethod
from typing import Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from handrail.lab.worlds.canvas import Canvas

UNBOUNDED = -np.inf, np.inf


class Outcome(NamedTuple):
    """What one step brought. The agent sees only the reward; goals and collisions are counts.

    Args:
        reward: The task's reward.
        terminated: Whether the task ended the episode.
        truncated: Whether time ran out.
        goal: The goals reached.
        collision: The collisions that began.
        contact_s: The seconds spent in contact.

    Example:
        >>> handrail.extend.Outcome(reward=-1.0, terminated=True, truncated=False, goal=0, collision=1).collision
        1
    """

    reward: jax.Array
    terminated: jax.Array
    truncated: jax.Array
    goal: jax.Array
    collision: jax.Array
    contact_s: Any = 0.0


class Pose(NamedTuple):
    position: Any
    heading: Any  # Radians.


class Landmarks(NamedTuple):
    """States that the world itself knows to be critical, with their true action values if it has them.

    Args:
        observations: The states, as a batch.
        labels: A name for each. Those that share one are judged together.
        exact_q: Their true action values, [states, actions].

    Example:
        >>> handrail.extend.Landmarks(np.zeros((1, 4)), ["the edge"]).labels
        ['the edge']
    """

    observations: np.ndarray
    labels: list[str]
    exact_q: np.ndarray | None = None


class World(eqx.Module):
    """The base class of the lab's environments: pure JAX functions of an explicit state, for one copy.

    Each field is a setting. Handrail compiles and batches the functions.

    Example:
        >>> import jax
        >>> world = gymnasium.make("handrail/CliffMaze-v0").unwrapped.world
        >>> world.observe(world.reset(jax.random.PRNGKey(0))).shape
        (2,)
    """

    action_names: ClassVar[tuple[str, ...]]

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # It never changes, so copies of an environment can share it.

    @property
    @abstractmethod
    def observation_shape(self) -> tuple[int, ...]: ...

    @property
    def observation_range(self) -> tuple[float, float]:
        return -1.0, 1.0

    @property
    @abstractmethod
    def step_seconds(self) -> float:
        """The simulated time that one decision takes."""

    @abstractmethod
    def reset(self, key: jax.Array) -> Any: ...

    def restart(self, state: Any, key: jax.Array) -> Any:
        """The next episode, for a world in which something carries over from the last."""
        return self.reset(key)

    @abstractmethod
    def step(self, state: Any, action: jax.Array, key: jax.Array) -> tuple[Any, Outcome]: ...

    @abstractmethod
    def observe(self, state: Any) -> jax.Array: ...

    @abstractmethod
    def position(self, state: Any) -> jax.Array:
        """Where the agent is: x and y, in the coordinates of `draw`."""

    def pose(self, state: Any) -> Pose:
        return Pose(self.position(state), jnp.float32(0))

    @property
    def extent(self) -> tuple[float, float] | None:
        """The size of the ground along each axis of `position`, if it has one."""
        return None

    def extra_info(self, state: Any, outcome: Outcome) -> dict[str, Any]:
        """What a Gymnasium step reports besides goals and collisions."""
        return {}

    def episode_notes(self, state: Any) -> dict[str, Any]:
        """What the record keeps of an episode that ends in this state, besides its totals."""
        return {}

    @abstractmethod
    def draw(self, state: Any) -> Canvas: ...

    def between(self, before: Any, after: Any, fraction: float) -> Any:
        """A state part way through a step, good only for drawing."""

        def blend(old: np.ndarray, new: np.ndarray) -> np.ndarray:
            return old + (new - old) * np.float32(fraction) if old.dtype.kind == "f" else old

        return jax.tree.map(blend, before, after)

    def value_range(self, discount: float) -> tuple[float, float]:
        """The lowest and highest discounted return that the rewards allow. Values beyond them have diverged."""
        return UNBOUNDED

    def landmarks(self, discount: float) -> Landmarks | None:
        return None

    def in_region(self, state: Any) -> jax.Array:
        """Whether the agent is inside the region of interest, where visits and actions are counted."""
        return jnp.asarray(False)

    @property
    def has_region(self) -> bool:
        return False
