"""Every world's settings, by name."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field

from handrail.errors import HandrailError, nearest
from handrail.worlds.maze.layout import MazeLayout

WorldSettings = Annotated[MazeLayout, Field()]

WORLDS: dict[str, type[WorldSettings]] = {"cliff-maze": MazeLayout}


def settings_class(name: Any) -> type[WorldSettings]:
    if not isinstance(name, str) or name not in WORLDS:
        raise HandrailError(
            f"unknown world {name!r}; the nearest is {nearest(str(name), WORLDS)!r} of {', '.join(WORLDS)}"
        )
    return WORLDS[name]


def world_settings(table: Mapping[str, Any]) -> WorldSettings:
    return settings_class(table["name"]).from_table(table)
