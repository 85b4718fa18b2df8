import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from handrail.lab.worlds.catalog import world_settings
from handrail.lab.worlds.simd import batching
from handrail.lab.worlds.simd.batching import vectorised

pytestmark = pytest.mark.skipif(not batching.HAS_KERNELS, reason="kernels are only for Linux on x86-64")

COPIES = 19  # One full register, and a part of one.
TABLES = np.random.default_rng(0).integers(-9, 9, (COPIES, 3, 3)).astype(np.float32)
# Each takes two tables and gives a third, in small whole numbers so that no rounding can hide a fault.
MOVES = {
    "add": lambda a, b: a + b,
    "transpose": lambda a, b: a.T - b,
    "outer": lambda a, b: jnp.maximum(a[0][:, None], b[:, 1]),
    "spread": lambda a, b: a - a.max(axis=1, keepdims=True) + b.min(axis=0),
    "total": lambda a, b: b + (a > 0).sum() - a[:1].sum(axis=0),
    "join": lambda a, b: jnp.concatenate([a[:1], b[1:]]) + jnp.concatenate([b[:1], a[1:]]) * 2,
    "stack": lambda a, b: jnp.stack([a[0] + 1, np.float32([4, 5, 6]), b[2]], axis=1),
    "choose": lambda a, b: jnp.where((a < b).any(axis=0) & (b != 0), a, -b),
    "rows": lambda a, b: a[jnp.int32(b[0])],
    "cells": lambda a, b: (a + 1)[jnp.int32(b), jnp.int32(a)],
    "constants": lambda a, b: jnp.arange(7.0)[jnp.int32(a)] + b[jnp.int32(a[0, 0])],
    "swap": lambda a, b: jax.lax.fori_loop(0, 3, lambda _, pair: (pair[1].T, pair[0] + b), (a, b))[0],
}


def kernels_in(function, *arguments):
    return str(jax.make_jaxpr(function)(*arguments)).count("ffi_call")


@given(st.lists(st.tuples(st.sampled_from(list(MOVES)), st.integers(1, 9), st.integers(1, 9)), min_size=1, max_size=7))
def test_any_mix_of_operations_gives_what_xla_gives(moves):
    def function(table):
        tables = [table, table * 2]
        for move, first, second in moves:
            tables.append(MOVES[move](tables[-1 - first % len(tables)], tables[-1 - second % len(tables)]))
        return tables[-2:]

    batch = jax.vmap(vectorised(function))
    assert kernels_in(batch, TABLES) == 1
    np.testing.assert_array_equal(*jax.jit(lambda tables: (batch(tables), jax.vmap(function)(tables)))(TABLES))


@pytest.mark.parametrize("name", ["push-block", "hallway", "pyramids", "street", "highway-fast", "highway"])
def test_a_batch_of_worlds_steps_as_single_worlds_do(name):
    world, keys = world_settings({"name": name}).build(), jax.random.split(jax.random.PRNGKey(0), COPIES)
    in_batch, singly = (
        jax.jit(jax.vmap(world.step)),
        jax.jit(lambda *rows: jax.lax.map(lambda row: world.step(*row), rows)),
    )
    states, rng, agree = jax.jit(jax.vmap(world.reset))(keys), np.random.default_rng(0), []
    assert kernels_in(in_batch, states, np.zeros(COPIES, np.int32), keys) == 2 - name.startswith("highway")
    for _ in range(60):
        actions = rng.choice(np.int32([0, 1, 1, 1, 3, 4]), COPIES)
        ours, theirs = in_batch(states, actions, keys), singly(states, actions, keys)
        pairs = zip(*map(jax.tree.leaves, (ours, theirs)), strict=True)
        agree.append(np.all([np.isclose(*pair, 1e-3, 1e-3).reshape(COPIES, -1).all(axis=1) for pair in pairs], axis=0))
        states = ours[0]
    assert np.mean(agree) > 0.99  # Rounding can decide whether two things touch.


@pytest.mark.parametrize(
    "function",
    [
        lambda table: jnp.sort(table),
        lambda table: table.ravel(order="F") + 1,
        lambda table: (table > 2).max(),
        lambda table: jax.lax.scan(lambda total, _: (total + 1, None), table, length=0)[0],
        lambda table: jax.lax.scan(lambda total, row: (total + row, None), table[0], table)[0],
        lambda table: jax.lax.scan(lambda total, _: (total, total * 2), table, length=3)[1],
        lambda table: table.astype(jnp.int8) + 1,
        lambda table: jnp.tile(table + 1, 3000) * 2 + jnp.tile(table, 3000).sum(),
    ],
)
def test_what_cannot_be_a_kernel_is_left_to_xla(function):
    batch = jax.vmap(vectorised(function))
    assert kernels_in(batch, TABLES) == 0
    np.testing.assert_array_equal(batch(TABLES), jax.vmap(function)(TABLES))


def test_batches_of_batches_and_shared_arguments():
    nested = jax.vmap(jax.vmap(vectorised(MOVES["transpose"]), in_axes=(0, None)), in_axes=(None, 0))
    assert kernels_in(nested, TABLES, TABLES[:2]) == 1
    np.testing.assert_array_equal(nested(TABLES, TABLES[:2]), TABLES.swapaxes(1, 2) - TABLES[:2, None])
    np.testing.assert_array_equal(jax.vmap(lambda table: vectorised(jnp.add)(table, 1))(TABLES), TABLES + 1)
