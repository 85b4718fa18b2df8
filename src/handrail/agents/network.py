"""A ReLU network as a plain list of layers."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import jax


class Layer(NamedTuple):
    weight: jax.Array  # [inputs, outputs]
    bias: jax.Array


Network = list[Layer]


def initial_network(key: jax.Array, widths: Sequence[int]) -> Network:
    """Uniform within 1 / sqrt(inputs), as PyTorch starts a layer and so as Stable-Baselines3's DQN does."""
    network = []
    for index, (inputs, outputs) in enumerate(pairwise(widths)):
        bound = inputs**-0.5
        values = jax.random.uniform(jax.random.fold_in(key, index), (inputs + 1, outputs), minval=-bound, maxval=bound)
        network.append(Layer(values[:-1], values[-1]))
    return network


def forward(network: Network, inputs: jax.Array) -> jax.Array:
    *hidden, last = network
    for layer in hidden:
        inputs = jax.nn.relu(inputs @ layer.weight + layer.bias)
    return inputs @ last.weight + last.bias
