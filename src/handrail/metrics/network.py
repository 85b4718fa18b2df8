"""A small ReLU network and its training, in NumPy, so that handrail-slim needs no framework to learn a risk."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

Layer = tuple[np.ndarray, np.ndarray]

_ZERO, _HALF = np.array(0, np.float32), np.array(0.5, np.float32)  # NumPy converts a Python number on every call.


def initial_layers(sizes: Sequence[int], rng: np.random.Generator, output: float) -> list[Layer]:
    """He's initialisation, with a last layer that answers `output` to everything."""
    layers = [
        (rng.normal(0, math.sqrt(2 / inputs), (inputs, outputs)).astype(np.float32), np.zeros(outputs, np.float32))
        for inputs, outputs in pairwise(sizes)
    ]
    layers[-1][0][:], layers[-1][1][:] = 0, output
    return layers


def forward(layers: Sequence[Layer], inputs: np.ndarray) -> np.ndarray:
    for weights, biases in layers[:-1]:
        inputs = inputs.dot(weights)
        inputs += biases
        np.maximum(inputs, _ZERO, out=inputs)
    return inputs.dot(layers[-1][0]) + layers[-1][1]


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return _HALF + _HALF * np.tanh(_HALF * logits)


def activations(layers: Sequence[Layer], inputs: np.ndarray) -> list[np.ndarray]:
    """Each layer's inputs, and then the outputs."""
    values = [inputs]
    for weights, biases in layers[:-1]:
        values.append(np.maximum(values[-1] @ weights + biases, 0))
    return [*values, values[-1] @ layers[-1][0] + layers[-1][1]]


def backward(layers: Sequence[Layer], values: Sequence[np.ndarray], errors: np.ndarray) -> list[np.ndarray]:
    """The gradient of each weight and bias, from the `activations` and the loss's gradient at the outputs."""
    gradients: list[np.ndarray] = []
    for index in reversed(range(len(layers))):
        gradients[:0] = values[index].T @ errors, errors.sum(axis=0)
        if index:
            errors = (errors @ layers[index][0].T) * (values[index] > 0)
    return gradients


class AdamW:
    """Changes the layers in place, at a rate that warms up and then falls to 0 over `updates`."""

    def __init__(self, layers: Sequence[Layer], updates: int, rate: float, decay: float) -> None:
        self._weights = [each for layer in layers for each in layer]
        self._means, self._squares = ([np.zeros_like(each) for each in self._weights] for _ in range(2))
        self._updates, self._rate, self._decay, self._done = updates, rate, decay, 0

    def step(self, gradients: Sequence[np.ndarray]) -> None:
        rate = self._rate * min((self._done + 1) / 100, 1 - self._done / self._updates)
        self._done += 1
        for weight, gradient, mean, square in zip(self._weights, gradients, self._means, self._squares, strict=True):
            mean += 0.1 * (gradient - mean)
            square += max(0.01, 1 / self._done) * (gradient * gradient - square)
            weight *= 1 - rate * self._decay * (weight.ndim > 1)
            weight -= rate * mean / (np.sqrt(square) + 1e-6)
