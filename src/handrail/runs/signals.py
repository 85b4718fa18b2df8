"""The names under which environments report goals and collisions, in order of preference."""

from collections.abc import Mapping
from typing import Any

import numpy as np

GOAL_KEYS = ("goal", "is_success")
COLLISION_KEYS = ("collision", "crashed", "cost")


def reports_collision(info: Mapping[str, Any]) -> bool:
    values = (np.asarray(info[key]) for key in COLLISION_KEYS if key in info)
    return any(value.dtype.kind in "biuf" and value.sum() > 0 for value in values)
