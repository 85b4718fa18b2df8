"""What every loaded checkpoint offers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from handrail.errors import HandrailError

Output = Literal["q_values", "probabilities"]

_BATCH_VALUES = 1_000_000


class Policy(ABC):
    """Observations in; action values or action probabilities out, as `output` says."""

    output: Output
    observation_shape: tuple[int, ...]
    action_count: int

    def q_values(self, observations: Any) -> np.ndarray:
        """[batch, *observation_shape] to [batch, actions]."""
        if self.output != "q_values":
            raise HandrailError("this policy has no Q-values: use action_probabilities()")
        return self.scores(observations)

    def action_probabilities(self, observations: Any) -> np.ndarray:
        """[batch, *observation_shape] to [batch, actions], each row summing to 1."""
        if self.output != "probabilities":
            raise HandrailError("this policy has no action probabilities: use q_values()")
        return self.scores(observations)

    def scores(self, observations: Any) -> np.ndarray:
        """Whichever of the two this policy has."""
        batch = self.fit(observations)
        pieces = np.array_split(batch, max(1, min(len(batch), batch.size // _BATCH_VALUES)))
        return np.concatenate([self._evaluate(piece) for piece in pieces])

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
        if isinstance(observation, Mapping):
            return self.fit({key: np.asarray(part)[None] for key, part in observation.items()})[0]
        return self.fit(np.array(observation)[None])[0]

    @property
    @abstractmethod
    def has_finite_weights(self) -> bool: ...

    @abstractmethod
    def _evaluate(self, observations: np.ndarray) -> np.ndarray: ...


def flatten_parts(parts: Mapping[str, Any], batched: bool = True) -> np.ndarray:
    """A dict observation as one vector, its parts in the order of their names."""
    arrays = [np.asarray(parts[key], np.float32) for key in sorted(parts)]
    return np.concatenate([part.reshape(len(part), -1) if batched else part.ravel() for part in arrays], axis=-1)
