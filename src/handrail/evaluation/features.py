"""Observations as the vectors that a risk model reads."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from handrail.core.errors import HandrailError

MAX_FEATURES = 4096

_LARGEST_IMAGE = 1024


def encode(space: spaces.Space[Any], observations: Sequence[Any]) -> np.ndarray:
    """[observations, features]. A choice is one-hot, and an image is averaged over square blocks."""
    if isinstance(space, spaces.Box):
        values = np.array(observations, np.float32).reshape(len(observations), *space.shape)
        is_image = values.ndim > 2 and math.prod(space.shape) > _LARGEST_IMAGE
        return (_shrunk(values) if is_image else values).reshape(len(values), -1)
    if isinstance(space, spaces.Dict | spaces.Tuple):
        keys: Any = space.keys() if isinstance(space, spaces.Dict) else range(len(space))
        return np.hstack([encode(space[key], [each[key] for each in observations]) for key in keys])
    values = np.array(observations).reshape(len(observations), *(space.shape or ()))
    if not all(space.contains(each) for each in values.astype(space.dtype)) or not np.isfinite(values).all():
        raise ValueError(f"it is not in {space}")
    return np.array([spaces.flatten(space, each) for each in values.astype(space.dtype)], np.float32)


def feature_count(space: spaces.Space[Any], observation: Any) -> int:
    if (count := encode(space, [observation]).shape[1]) > MAX_FEATURES:
        raise HandrailError(
            f"a risk model reads at most {MAX_FEATURES:,} features, and these observations have {count:,}"
        )
    return count


def _shrunk(images: np.ndarray) -> np.ndarray:
    side = math.ceil(math.sqrt(images[0].size / _LARGEST_IMAGE))
    for axis in 1 + np.argsort(images.shape[1:], kind="stable")[-2:]:
        images = np.add.reduceat(images, np.arange(0, images.shape[axis], side), axis) / side
    return images
