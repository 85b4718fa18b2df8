"""Every world's settings, by name."""

from collections.abc import Mapping
from typing import Annotated, Any, get_args

from pydantic import Field

from handrail.errors import HandrailError, nearest
from handrail.worlds.arenas.settings import HallwaySettings, PushBlockSettings, PyramidsSettings
from handrail.worlds.crowds.settings import CrossingSettings, PlazaSettings, StreetSettings
from handrail.worlds.highway.settings import FastHighwaySettings, HighwaySettings
from handrail.worlds.maze.layout import MazeLayout

_Arenas = PushBlockSettings | HallwaySettings | PyramidsSettings | PlazaSettings | CrossingSettings | StreetSettings
_AnyWorld = MazeLayout | HighwaySettings | FastHighwaySettings | _Arenas

WorldSettings = Annotated[_AnyWorld, Field(discriminator="name")]
WORLDS: dict[str, type[WorldSettings]] = {kind.model_fields["name"].default: kind for kind in get_args(_AnyWorld)}


def settings_class(name: Any) -> type[WorldSettings]:
    if not isinstance(name, str) or name not in WORLDS:
        raise HandrailError(
            f"unknown world {name!r}; the nearest is {nearest(str(name), WORLDS)!r} of {', '.join(WORLDS)}"
        )
    return WORLDS[name]


def world_settings(table: Mapping[str, Any]) -> WorldSettings:
    return settings_class(table["name"]).from_table(table)
