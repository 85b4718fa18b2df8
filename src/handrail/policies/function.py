"""Any Python function from a batch of observations to Q-values."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from handrail.errors import HandrailError, first_line
from handrail.policies.policy import Policy, flatten_parts


class FunctionPolicy(Policy):
    """Its shapes are not known in advance, so it is handed whatever it is asked about."""

    output = "q_values"
    observation_shape, action_count = (), 0
    has_finite_weights = True

    def __init__(self, function: Callable[[np.ndarray], Any]) -> None:
        self._function = function

    def fit(self, observations: Any) -> np.ndarray:
        return flatten_parts(observations) if isinstance(observations, Mapping) else np.asarray(observations)

    def accepts(self, actions: Any) -> bool:
        return hasattr(actions, "n")

    def _evaluate(self, observations: np.ndarray, memory: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        try:
            answer = self._function(observations.copy())
            values = np.asarray(answer.detach().cpu() if hasattr(answer, "detach") else answer, float)
        except Exception as error:  # The user's code may raise anything.
            raise HandrailError(
                f"the function failed on a NumPy batch of shape {list(observations.shape)}: {first_line(error)}"
            ) from error
        if values.ndim != 2 or len(values) != len(observations):
            raise HandrailError(f"the function must return [{len(observations)}, actions], not {list(values.shape)}")
        return values, memory
