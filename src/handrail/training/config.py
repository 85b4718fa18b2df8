"""Everything that decides a training run."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from handrail.agents.settings import DQNSettings
from handrail.errors import HandrailError
from handrail.exploration import Schedule
from handrail.settings import Settings, Table, merge, named
from handrail.worlds.catalog import WorldSettings, settings_class
from handrail.worlds.highway.settings import HighwaySettings

UNLIMITED = 2**31 - 2**20  # Counts are 32-bit inside the compiled loop, which looks a chunk ahead.

# The papers' settings for each world, where they differ from the fields' own defaults.
_HIGHWAY: Table = {
    "steps": 50_000,
    # The DQN of highway-env's documentation, with Stable-Baselines3's gradient clipping.
    "agent": {
        "hidden": [256, 256],
        "learning_rate": 5e-4,
        "discount": 0.8,
        "batch_size": 32,
        "replay_size": 15_000,
        "learning_starts": 200,
        "target_every": 50,
        "max_grad_norm": 10,
    },
    "exploration": {"start": 1.0, "rate": 9.2},
}
_WORLD_DEFAULTS: dict[str, Table] = {"cliff-maze": {"episodes": 2000}, "highway": _HIGHWAY, "highway-fast": _HIGHWAY}
_HIGHWAY_ADAPTIVE: Table = {"decay": 0.987, "warmup": 50, "rate": None}
_ADAPTIVE_DEFAULTS = {"cliff-maze": {"decay": 0.99}, "highway": _HIGHWAY_ADAPTIVE, "highway-fast": _HIGHWAY_ADAPTIVE}


class TrainConfig(Settings):
    world: WorldSettings
    agent: DQNSettings = DQNSettings()
    exploration: Schedule = Schedule()
    stack: Literal["handrail", "sb3"] = Field("handrail", description="sb3: Stable-Baselines3 on the real highway-env.")
    seed: int = Field(0, ge=0, lt=2**31)
    steps: int | None = Field(None, ge=1, le=UNLIMITED, description="Stop after this many steps.")
    episodes: int | None = Field(None, ge=1, le=UNLIMITED, description="Stop after this many episodes.")
    checkpoint_every: int = Field(100, ge=1, le=UNLIMITED, description="Episodes between checkpoints.")
    checkpoint_cap_mb: float = Field(500, gt=0, description="Older checkpoints are thinned beyond this.")

    @classmethod
    def valid_keys(cls) -> list[str]:
        nested: dict[str, type[Settings]] = {"agent": DQNSettings, "exploration": Schedule}
        inner = [f"{table}.{key}" for table, settings in nested.items() for key in settings.model_fields]
        return [*cls.model_fields, *inner]

    @model_validator(mode="after")
    def _has_an_end(self) -> Self:
        if self.steps is None and self.episodes is None:
            raise ValueError("set steps or episodes, so that training ends")
        if self.stack == "sb3" and (not isinstance(self.world, HighwaySettings) or self.episodes or self.agent.double):
            raise ValueError("the sb3 stack trains plain DQN on a highway, for a number of steps")
        return self

    def progress(self, step: int, episodes: int) -> float:
        return max(step / (self.steps or UNLIMITED), episodes / (self.episodes or UNLIMITED))


def resolve_config(*tables: Mapping[str, Any]) -> TrainConfig:
    """Lay the user's tables, later ones winning, over the defaults for their world."""
    given = merge(*tables)
    given.update({key: named(given[key]) for key in ("world", "agent", "exploration") if key in given})
    world = given.get("world")
    if not isinstance(world, Mapping) or "name" not in world:
        TrainConfig.from_table(
            {**given, "world": {"name": "cliff-maze"}, "steps": 1}
        )  # A misspelt key is the likelier cause.
        raise HandrailError('name a world, as in world = "cliff-maze"')
    settings_class(world["name"])

    defaults = dict(_WORLD_DEFAULTS[world["name"]])
    if given.get("steps") or given.get("episodes"):
        defaults.update(steps=None, episodes=None)
    exploration = given.get("exploration")
    if isinstance(exploration, Mapping) and exploration.get("name") == "adaptive":
        defaults = merge(defaults, {"exploration": _ADAPTIVE_DEFAULTS[world["name"]]})
    elif isinstance(exploration, Mapping) and "decay" in exploration:
        defaults = merge(defaults, {"exploration": {"rate": None}})  # A default rate would silently win.
    return TrainConfig.from_table(merge(defaults, given))
