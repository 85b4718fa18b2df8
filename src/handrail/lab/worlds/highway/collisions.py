"""Collisions between oriented boxes, by separating axes, now and over the next tick."""

import math
from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp

from handrail.integrations.highway_env.settings import CAR_LENGTH_M, CAR_WIDTH_M
from handrail.lab.worlds.highway.drivers import closest
from handrail.lab.worlds.highway.motion import Pose
from handrail.lab.worlds.highway.settings import HighwaySettings
from handrail.lab.worlds.highway.traffic import EGO, Traffic

_DIAGONAL_M = math.hypot(CAR_LENGTH_M, CAR_WIDTH_M)


class Body(NamedTuple):
    x: jax.Array
    y: jax.Array
    speed: jax.Array
    cos: jax.Array
    sin: jax.Array


class Contact(NamedTuple):
    touches: jax.Array
    will_touch: jax.Array
    shove_x: jax.Array  # The first body's half of the least move that keeps the two apart.
    shove_y: jax.Array


def collide(traffic: Traffic, pose: Pose, settings: HighwaySettings) -> Traffic:
    """The ego is tested against every vehicle; others, where they can collide, against the closest each way."""
    bodies, index = Body(traffic.x, traffic.y, traffic.speed, *pose), jnp.arange(len(traffic.x))
    ego = Body(*(values[EGO] for values in bodies))
    hit = _contact(bodies, ego, ego.speed, index != EGO, settings.tick_s)

    last = jnp.where(hit.will_touch, index, EGO).max()
    reaction = Contact(hit.touches.any(), last != EGO, -hit.shove_x[last], -hit.shove_y[last])
    if settings.traffic_collides:
        pile_up = _pile_ups(bodies, settings.tick_s)
        hit = _either(hit, pile_up, pile_up.will_touch)
    hit = jax.tree.map(lambda own, others: jnp.where(index == EGO, own, others), reaction, hit)
    return traffic._replace(
        crashed=traffic.crashed | hit.touches, doomed=hit.will_touch, shove_x=hit.shove_x, shove_y=hit.shove_y
    )


def _pile_ups(bodies: Body, tick_s: float) -> Contact:
    index, dx = jnp.arange(len(bodies.x)), bodies.x[:, None] - bodies.x
    apart = jnp.maximum(jnp.abs(dx) * (1 / CAR_LENGTH_M), jnp.abs(bodies.y[:, None] - bodies.y) * (1 / CAR_WIDTH_M))
    is_other = (index[:, None] != index) & (index[:, None] != EGO)

    def with_closest(on_that_side: jax.Array) -> tuple[jax.Array, Contact]:
        exists, other = closest(apart, is_other & on_that_side)
        others = Body(*(values.at[other].get(mode="promise_in_bounds") for values in bodies))
        return other, _contact(bodies, others, jnp.where(index < other, bodies.speed, others.speed), exists, tick_s)

    (ahead, front), (behind, rear) = with_closest(dx >= 0), with_closest(dx < 0)
    return _either(front, rear, rear.will_touch & (~front.will_touch | (behind > ahead)))


def _either(first: Contact, second: Contact, second_shoves: jax.Array) -> Contact:
    """A vehicle takes one shove a tick: as in highway-env, that of the last vehicle in the list to touch it."""
    chosen = jax.tree.map(lambda new, old: jnp.where(second_shoves, new, old), second, first)
    return chosen._replace(touches=first.touches | second.touches)


def _contact(a: Body, b: Body, lookahead_speed: jax.Array, applies: jax.Array, tick_s: float) -> Contact:
    dx, dy = a.x - b.x, a.y - b.y
    # Not only a short cut: as in highway-env, a pair beyond this does not touch however fast it closes.
    applies &= jnp.sqrt(dx**2 + dy**2) <= _DIAGONAL_M + lookahead_speed * tick_s
    sweep_x, sweep_y = (a.speed * a.cos - b.speed * b.cos) * tick_s, (a.speed * a.sin - b.speed * b.sin) * tick_s
    aligned, crossed = jnp.abs(a.cos * b.cos + a.sin * b.sin), jnp.abs(a.cos * b.sin - a.sin * b.cos)
    lengthwise = (CAR_LENGTH_M * (1 + aligned) + CAR_WIDTH_M * crossed) / 2
    crosswise = (CAR_WIDTH_M * (1 + aligned) + CAR_LENGTH_M * crossed) / 2

    def separation(axis_x: jax.Array, axis_y: jax.Array, reach: jax.Array) -> tuple[jax.Array, ...]:
        apart, sweep = dx * axis_x + dy * axis_y, sweep_x * axis_x + sweep_y * axis_y
        swept_gap = jnp.abs(apart + sweep / 2) - jnp.abs(sweep / 2) - reach
        shove = jnp.where(apart > 0, -swept_gap, swept_gap) / 2
        return jnp.abs(apart) - reach, swept_gap, shove * axis_x, shove * axis_y

    def widest(first: tuple[jax.Array, ...], second: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        swept = (jnp.where(second[1] > first[1], new, old) for old, new in zip(first[1:], second[1:], strict=True))
        return jnp.maximum(first[0], second[0]), *swept

    axes = [axis for body in (a, b) for axis in ((body.cos, body.sin, lengthwise), (-body.sin, body.cos, crosswise))]
    gap, swept_gap, shove_x, shove_y = reduce(widest, (separation(*axis) for axis in axes))
    will_touch = applies & (swept_gap <= 0)
    return Contact(applies & (gap <= 0), will_touch, shove_x * will_touch, shove_y * will_touch)
