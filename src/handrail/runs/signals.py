"""The names under which environments report goals and collisions, in order of preference."""

from collections.abc import Mapping
from typing import Any

GOAL_KEYS = ("goal", "is_success")
COLLISION_KEYS = ("collision", "crashed", "cost")


def reports_collision(info: Mapping[str, Any]) -> bool:
    return any(info.get(key, 0) > 0 for key in COLLISION_KEYS)
