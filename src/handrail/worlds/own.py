"""The settings of a user's own world: its import path, and whatever its class takes."""

from typing import TYPE_CHECKING, Self

from pydantic import ConfigDict, model_validator

from handrail.errors import HandrailError, first_line
from handrail.own_code import ImportPath, import_trusted
from handrail.settings import Settings

if TYPE_CHECKING:
    from handrail.worlds.world import World


class OwnWorldSettings(Settings):
    model_config = ConfigDict(extra="allow")

    name: ImportPath

    @model_validator(mode="after")
    def _works(self) -> Self:
        """Traced here, a mistake gets one line before anything trains, and not a failure in every trial."""
        from handrail.worlds.world import check_world

        try:
            check_world(self.build())
        except HandrailError:
            raise
        except Exception as error:  # The user's code may raise anything.
            raise HandrailError(f"{self.name} does not work as a world: {first_line(error)}") from error
        return self

    def build(self) -> "World":
        return import_trusted(self.name)(**self.model_extra or {})
