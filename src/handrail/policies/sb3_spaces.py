"""Gymnasium spaces from the readable fields that Stable-Baselines3 stores beside their pickles."""

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from handrail.errors import HandrailError

MAX_OBSERVATION_VALUES = 10_000_000


def class_name(described: Any) -> str:
    """`Box` from "<class 'gym.spaces.box.Box'>"."""
    return str(described).removesuffix("'>").rpartition(".")[2]


def rebuild_space(fields: Mapping[str, Any]) -> spaces.Space[Any]:
    kind = class_name(fields.get(":type:"))
    if kind == "Discrete":
        return spaces.Discrete(int(fields["n"]))
    if kind == "Box":
        shape = fields.get("_shape", fields.get("shape"))
        if math.prod(shape) > MAX_OBSERVATION_VALUES:
            raise HandrailError(f"its observations have more than the {MAX_OBSERVATION_VALUES:,} values allowed")
        return _box(tuple(shape), fields["dtype"], _is_pixel_range(fields))
    raise HandrailError(f"it uses a {kind} space, and Handrail reads Box and Discrete ones")


def _is_pixel_range(fields: Mapping[str, Any]) -> bool:
    def distinct(bounds: Any) -> set[str]:
        return set(re.findall(r"\d+", str(bounds)))

    return distinct(fields.get("low")) == {"0"} and distinct(fields.get("high")) == {"255"}


def _box(shape: tuple[int, ...], dtype: str, is_pixel_range: bool) -> spaces.Box:
    # Bounds affect a network in one way only: bytes from 0 to 255 may be an image, which is rescaled.
    if dtype == "uint8" and is_pixel_range:
        return spaces.Box(0, 255, shape, np.uint8)
    return spaces.Box(-np.inf, np.inf, shape, np.float32)
