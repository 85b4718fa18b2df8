"""What every loaded checkpoint offers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
from gymnasium import spaces

from handrail.core.errors import HandrailError

Output = Literal["q_values", "probabilities"]

_BATCH_VALUES = 1_000_000


class Choice(NamedTuple):
    actions: np.ndarray
    scores: np.ndarray | None
    memory: np.ndarray


class Policy(ABC):
    """A saved policy, as `load_policy` returns it: observations in, and `q_values` or `action_probabilities` out.

    Attributes:
        output: `"q_values"` or `"probabilities"`: which of the two it has.
        observation_shape: The shape of one observation.
        action_count: The number of actions that it scores.

    Example:
        >>> handrail.load_policy("runs/cartpole").q_values([[0.0, 0.0, 0.1, 0.0]]).shape
        (1, 2)
    """

    output: Output
    observation_shape: tuple[int, ...]
    action_count: int
    memory_size = 0
    """Above 0 it is recurrent. Asked about lone states, it answers as at the start of an episode."""
    why_no_scores: str | None = None
    takes_masks = False
    """It was trained with action masks. Asked about lone states, it answers as if every action were allowed."""
    keeps_state = False
    """It remembers the episode in a way that cannot be saved or copied."""
    takes_batches = True
    assumptions: tuple[str, ...] = ()

    def q_values(self, observations: Any) -> np.ndarray:
        """The value of each action, [batch, actions], for a batch of raw observations."""
        if self.output != "q_values":
            raise HandrailError("this policy has no Q-values: use action_probabilities()")
        return self.scores(observations)

    def action_probabilities(self, observations: Any) -> np.ndarray:
        """The probability of each action, [batch, actions], for a batch of raw observations."""
        if self.output != "probabilities":
            raise HandrailError("this policy has no action probabilities: use q_values()")
        return self.scores(observations)

    def scores(self, observations: Any) -> np.ndarray:
        """Whichever of the two this policy has."""
        if self.why_no_scores:
            raise HandrailError(f"this policy's choices cannot be scored: {self.why_no_scores}")
        batch = self.fit(observations)
        pieces = np.array_split(batch, max(1, min(len(batch), batch.size // _BATCH_VALUES)))
        return np.concatenate([self._evaluate(piece, self.blank_memory(len(piece)))[0] for piece in pieces])

    @property
    def has_state_values(self) -> bool:
        return self.output == "q_values" and not self.why_no_scores

    def state_values(self, observations: Any) -> np.ndarray:
        """The return that it expects from each state."""
        return self.q_values(observations).max(axis=1)

    def blank_memory(self, count: int) -> np.ndarray:
        return np.zeros((count, self.memory_size), np.float32)

    def choose(
        self, observations: Any, memory: np.ndarray, space: Any, rng: np.random.Generator | None, masks: Any = None
    ) -> Choice:
        """Actions in `space`: the best ones or, with `rng`, drawn from the policy's probabilities."""
        scores, memory = self._evaluate(self.fit(observations), memory)
        if rng is not None and self.output != "probabilities":
            raise HandrailError("a Q policy has no probabilities to sample from")
        if masks is not None:
            scores = np.where(masks, np.maximum(scores, np.finfo(float).tiny), 0)
            scores /= scores.sum(axis=1, keepdims=True)
        return Choice(draw_actions(scores, rng) + self.first_action(space), scores, memory)

    def act(
        self, observations: Any, memory: np.ndarray, space: Any, rng: np.random.Generator | None, masks: Any = None
    ) -> Choice:
        """As `choose`, but it may leave out the scores."""
        return self.choose(observations, memory, space, rng, masks)

    def first_action(self, space: Any) -> int:
        """The action that its first score stands for."""
        return int(getattr(space, "start", 0))

    @property
    def actions(self) -> str:
        """Its action space, in the words of `describe_actions`."""
        return f"{self.action_count} actions"

    def without_normalisation(self) -> "Policy":
        """The same policy, for observations that a `VecNormalize` has already scaled."""
        return self

    def adapt_to(self, observations: spaces.Space[Any], actions: spaces.Space[Any]) -> None:
        """Learn from an environment's spaces what the policy itself does not say."""
        return

    def accepts(self, actions: Any) -> bool:
        return describe_actions(actions) == self.actions

    @property
    def is_stochastic(self) -> bool:
        return self.output == "probabilities"

    def fit(self, observations: Any) -> np.ndarray:
        """A batch in this policy's shape. Only flattening is undone: a transposed table would be misread."""
        batch = flatten_parts(observations) if isinstance(observations, Mapping) else np.asarray(observations)
        given, shape = batch.shape[1:], self.observation_shape
        is_flattening = math.prod(given) == math.prod(shape) and min(len(given), len(shape)) <= 1
        if batch.ndim == 0 or not (given == shape or is_flattening):
            wanted = ", ".join(["batch", *map(str, shape)])
            raise HandrailError(f"the policy takes observations of shape [{wanted}], not {list(batch.shape)}")
        return batch.reshape(len(batch), *shape)

    def fit_one(self, observation: Any) -> np.ndarray:
        return self.fit(stack([observation]))[0]

    def batch_of(self, observations: list[Any]) -> Any:
        """Several environments' observations, as `act` takes them."""
        return stack(observations)

    @property
    @abstractmethod
    def has_finite_weights(self) -> bool: ...

    @abstractmethod
    def _evaluate(self, observations: np.ndarray, memory: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Scores, and the memory after this step."""


def draw_actions(chances: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
    """Sample an action from each row or, without `rng`, take the likeliest."""
    if rng is None:
        return chances.argmax(axis=1)
    return (chances.cumsum(axis=1)[:, :-1] <= rng.random((len(chances), 1))).sum(axis=1)


def describe_actions(space: Any) -> str:
    if isinstance(space, spaces.Discrete):
        return f"{space.n} actions"
    if isinstance(space, spaces.MultiDiscrete):
        return f"branches of {space.nvec.tolist()} actions"
    kind = "continuous" if isinstance(space, spaces.Box) else type(space).__name__
    return f"{kind} actions of shape {list(space.shape or ())}"


def stack(observations: list[Any]) -> Any:
    if isinstance(observations[0], Mapping):
        return {key: stack([each[key] for each in observations]) for key in observations[0]}
    return np.array(observations)


def flatten_parts(parts: Mapping[str, Any], batched: bool = True) -> np.ndarray:
    """A dict observation as one vector, its parts in the order of their names."""
    arrays = [np.asarray(parts[key], np.float32) for key in sorted(parts)]
    return np.concatenate([part.reshape(len(part), -1) if batched else part.ravel() for part in arrays], axis=-1)
