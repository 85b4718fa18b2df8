"""How an agent moves through an episode, as running sums that a compiled loop can keep.

They come to the same figures as `measures.behaviour.episode_behaviour`, which needs the whole episode at once.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from handrail.measures.behaviour import coverage, turns
from handrail.worlds.world import Pose


class Gait(NamedTuple):
    steps: Any
    action: Any
    action_before: Any
    repeats: Any
    flips: Any
    start: Any
    pose: Pose
    path_length: Any
    turning: Any
    offsets: Any  # From the start, which keeps the sums small enough for 32 bits.
    squared_offsets: Any


def empty_gait() -> Gait:
    count, none, zero, origin = jnp.int32(0), jnp.int32(-1), jnp.float32(0), jnp.zeros(2)
    return Gait(count, none, none, count, count, origin, Pose(origin, zero), zero, zero, origin, origin)


def follow(gait: Gait, action: jax.Array, pose: Pose) -> Gait:
    """Add one step, which led to `pose`."""
    has_begun, repeats = gait.steps > 0, action == gait.action
    start = jnp.where(has_begun, gait.start, pose.position)
    offset, stride = pose.position - start, pose.position - gait.pose.position
    return Gait(
        steps=gait.steps + 1,
        action=action,
        action_before=gait.action,
        repeats=gait.repeats + repeats,
        flips=gait.flips + ((action == gait.action_before) & ~repeats),
        start=start,
        pose=pose,
        path_length=gait.path_length + has_begun * jnp.sqrt(stride[0] ** 2 + stride[1] ** 2),
        turning=gait.turning + has_begun * turns(pose.heading - gait.pose.heading),
        offsets=gait.offsets + offset,
        squared_offsets=gait.squared_offsets + offset**2,
    )


def gait_columns(gaits: Gait, extent: tuple[float, float] | None) -> dict[str, np.ndarray]:
    """The record's columns, for a batch of finished episodes."""
    steps = gaits.steps[:, None]
    variances = np.maximum(gaits.squared_offsets / steps - (gaits.offsets / steps) ** 2, 0)
    columns = {
        "action_repeats": gaits.repeats / np.maximum(gaits.steps - 1, 1),
        "action_flips": gaits.flips / np.maximum(gaits.steps - 2, 1),
        "path_length": gaits.path_length,
        "net_movement": np.linalg.norm(gaits.pose.position - gaits.start, axis=1),
        "spread": np.sqrt(variances.sum(axis=1)),
        "turning": gaits.turning,
    }
    if extent:
        columns["coverage"] = coverage(variances, np.array(extent))
    return {name: np.round(column.astype(float), 3) for name, column in columns.items()}
