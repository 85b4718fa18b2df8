"""A Q-network of plain layers, ours or from a state dict, evaluated in NumPy."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from handrail.policies.policy import Policy

KIND = "q-network"
ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "relu": lambda values: np.maximum(values, 0),
    "leaky_relu": lambda values: np.maximum(values, 0.01 * values),
    "elu": lambda values: np.where(values > 0, values, np.expm1(values)),
    "gelu": lambda values: values * (1 + np.vectorize(math.erf, [float])(values / math.sqrt(2))) / 2,
    "silu": lambda values: values / (1 + np.exp(-values)),
    "sigmoid": lambda values: 1 / (1 + np.exp(-values)),
    "tanh": np.tanh,
}


class QNetwork(Policy):
    output = "q_values"

    def __init__(self, weights: Mapping[str, np.ndarray], description: Mapping[str, Any]) -> None:
        self._layers = [(weights[f"{i}.weight"], weights[f"{i}.bias"]) for i in range(len(weights) // 2)]
        self.observation_shape = tuple(description["observation_shape"])
        self._activation = ACTIVATIONS[description["activation"]]
        self.action_count = len(self._layers[-1][1])

    @property
    def has_finite_weights(self) -> bool:
        return all(np.isfinite(array).all() for layer in self._layers for array in layer)

    def _evaluate(self, observations: np.ndarray, memory: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values = observations.reshape(len(observations), math.prod(self.observation_shape)).astype(np.float64)
        *hidden, (last_weight, last_bias) = self._layers
        with np.errstate(invalid="ignore", over="ignore"):  # A diverged network is a finding, not a fault.
            for weight, bias in hidden:
                values = self._activation(values @ weight + bias)
            return values @ last_weight + last_bias, memory


def describe_q_network(
    layers: Iterable[tuple[Any, Any]], observation_shape: tuple[int, ...], activation: str = "relu"
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The weights and description from which `QNetwork` is rebuilt. Weights are [inputs, outputs]."""
    weights: dict[str, Any] = {}
    for index, (weight, bias) in enumerate(layers):
        weights |= {f"{index}.weight": weight, f"{index}.bias": bias}
    return weights, {"kind": KIND, "activation": activation, "observation_shape": observation_shape}
