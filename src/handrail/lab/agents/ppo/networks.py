"""ML-Agents' network: swish layers, then perhaps an LSTM, then a linear head."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from handrail.lab.agents.network import Layer


class LSTM(NamedTuple):
    """Gates are in the order input, forget, cell, output."""

    from_inputs: Layer
    from_hidden: jax.Array


class Tower(NamedTuple):
    body: list[Layer]
    lstm: LSTM | None
    head: Layer


def initial_layers(key: jax.Array, widths: Sequence[int], gain: float = 1.0) -> list[Layer]:
    """Kaiming normal, with the gain of a linear layer."""
    return [
        Layer(gain * jax.random.normal(jax.random.fold_in(key, index), shape) * shape[0] ** -0.5, jnp.zeros(shape[1]))
        for index, shape in enumerate(pairwise(widths))
    ]


def initial_tower(key: jax.Array, widths: Sequence[int], memory: int, outputs: int, gain: float = 1.0) -> Tower:
    body_key, head_key, *lstm_keys = jax.random.split(key, 4)
    lstm, size = None, memory // 2
    if memory:
        from_inputs, from_hidden = (
            jax.random.uniform(key, (inputs, 4 * size), minval=-1) * (6 / (inputs + size)) ** 0.5
            for key, inputs in zip(lstm_keys, (widths[-1], size), strict=True)
        )
        # It starts inclined to remember. ML-Agents adds 1 to each of PyTorch's two biases.
        lstm = LSTM(Layer(from_inputs, jnp.zeros(4 * size).at[size : 2 * size].set(2)), from_hidden)
    (head,) = initial_layers(head_key, (size or widths[-1], outputs), gain)
    return Tower(initial_layers(body_key, widths), lstm, head)


def linear(layer: Layer, inputs: jax.Array) -> jax.Array:
    # As one plain matrix product, however many leading axes there are.
    return (inputs.reshape(-1, inputs.shape[-1]) @ layer.weight + layer.bias).reshape(*inputs.shape[:-1], -1)


def swish_layers(layers: Sequence[Layer], inputs: jax.Array) -> jax.Array:
    for layer in layers:
        inputs = jax.nn.swish(linear(layer, inputs))
    return inputs


def respond(tower: Tower, observations: jax.Array, memory: jax.Array) -> tuple[jax.Array, jax.Array]:
    """One step, for any batch: the outputs, and the memory after it."""
    features = swish_layers(tower.body, observations)
    if tower.lstm:
        gates = linear(tower.lstm.from_inputs, features)
        features, cell = _remember(tower.lstm.from_hidden, gates, *jnp.split(memory, 2, axis=-1))
        memory = jnp.concatenate([features, cell], axis=-1)
    return linear(tower.head, features), memory


def unroll(tower: Tower, observations: jax.Array, memory: jax.Array, ended: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Sequences, [time, batch, ...], from a first memory: the outputs, and the memory after each step.

    Memory is wiped after a step that `ended` an episode.
    """
    features = swish_layers(tower.body, observations)
    if not tower.lstm:
        return linear(tower.head, features), jnp.zeros((*ended.shape, 0))
    kept = 1 - ended[..., None].astype(jnp.float32)
    memories = _recur(tower.lstm.from_hidden, linear(tower.lstm.from_inputs, features), memory, kept)
    return linear(tower.head, _hidden(memories)), memories


def _hidden(memory: jax.Array) -> jax.Array:
    return memory[..., : memory.shape[-1] // 2]


def _remember(from_hidden: jax.Array, gates: jax.Array, hidden: jax.Array, cell: jax.Array) -> tuple[jax.Array, ...]:
    admit, keep, candidate, emit = _opened(gates + hidden @ from_hidden)
    cell = keep * cell + admit * candidate
    return emit * jnp.tanh(cell), cell


def _opened(gates: jax.Array) -> tuple[jax.Array, ...]:
    admit, keep, candidate, emit = jnp.split(gates, 4, axis=-1)
    return jax.nn.sigmoid(admit), jax.nn.sigmoid(keep), jnp.tanh(candidate), jax.nn.sigmoid(emit)


def scan_memory(from_hidden: jax.Array, gates: jax.Array, memory: jax.Array, kept: jax.Array) -> jax.Array:
    def step(halves: Any, now: Any) -> tuple[Any, Any]:
        halves = _remember(from_hidden, now[0], *halves)
        return [half * now[1] for half in halves], halves

    # Joined only at the end, since XLA does not vectorise what feeds a concatenation.
    return jnp.concatenate(jax.lax.scan(step, jnp.split(memory, 2, axis=-1), (gates, kept))[1], axis=-1)


def _recur_forward(from_hidden: jax.Array, gates: jax.Array, memory: jax.Array, kept: jax.Array) -> Any:
    memories = scan_memory(from_hidden, gates, memory, kept)
    return memories, (from_hidden, gates, jnp.concatenate([memory[None], (memories * kept)[:-1]]), kept)


def _recur_backward(saved: Any, memories_gradient: jax.Array) -> Any:
    from_hidden, gates, before, kept = saved
    hidden_before, cell_before = jnp.split(before, 2, axis=-1)
    flat_hidden = hidden_before.reshape(-1, len(from_hidden))
    admit, keep, candidate, emit = _opened(gates + (flat_hidden @ from_hidden).reshape(gates.shape))
    shown = jnp.tanh(keep * cell_before + admit * candidate)
    # How the first three gates move the cell, and the last the hidden state.
    slopes = [candidate * admit * (1 - admit), cell_before * keep * (1 - keep), admit * (1 - candidate**2)]
    slopes.append(shown * emit * (1 - emit))
    to_hidden = from_hidden.T

    def step(later: Any, now: Any) -> tuple[Any, jax.Array]:
        (own_hidden, own_cell), kept, cell_slope, keep, gate_slopes = now
        hidden = own_hidden + kept * later[0]
        cell = own_cell + kept * later[1] + hidden * cell_slope
        gates = gate_slopes * jnp.where(jnp.arange(4)[:, None] < 3, cell[:, None], hidden[:, None])
        return (gates.reshape(len(gates), -1) @ to_hidden, cell * keep), gates

    rows = jnp.split(memories_gradient, 2, axis=-1), kept, emit * (1 - shown**2), keep, jnp.stack(slopes, axis=2)
    _, gates_gradient = jax.lax.scan(step, (jnp.zeros_like(shown[0]),) * 2, rows, reverse=True)
    return flat_hidden.T @ gates_gradient.reshape(len(flat_hidden), -1), gates_gradient.reshape(gates.shape), None, None


# JAX's own gradient does dozens of small operations at every time step. Most can be done for all steps at once.
_recur = jax.custom_vjp(scan_memory)
_recur.defvjp(_recur_forward, _recur_backward)
