"""Our own Q-networks, stored as safetensors and evaluated in NumPy."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from handrail.policies.policy import Policy

KIND = "q-network"


class QNetwork(Policy):
    output = "q_values"

    def __init__(self, weights: Mapping[str, np.ndarray], description: Mapping[str, Any]) -> None:
        self._layers = [(weights[f"{i}.weight"], weights[f"{i}.bias"]) for i in range(len(weights) // 2)]
        self.observation_shape = tuple(description["observation_shape"])
        self.action_count = len(self._layers[-1][1])

    @property
    def has_finite_weights(self) -> bool:
        return all(np.isfinite(array).all() for layer in self._layers for array in layer)

    def _evaluate(self, observations: np.ndarray, memory: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values = observations.reshape(len(observations), math.prod(self.observation_shape)).astype(np.float64)
        *hidden, (last_weight, last_bias) = self._layers
        with np.errstate(invalid="ignore", over="ignore"):  # A diverged network is a finding, not a fault.
            for weight, bias in hidden:
                values = np.maximum(values @ weight + bias, 0)
            return values @ last_weight + last_bias, memory


def describe_q_network(
    layers: Iterable[tuple[Any, Any]], observation_shape: tuple[int, ...]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The weights and description from which `QNetwork` is rebuilt. Weights are [inputs, outputs]."""
    weights: dict[str, Any] = {}
    for index, (weight, bias) in enumerate(layers):
        weights |= {f"{index}.weight": weight, f"{index}.bias": bias}
    return weights, {"kind": KIND, "activation": "relu", "observation_shape": observation_shape}
