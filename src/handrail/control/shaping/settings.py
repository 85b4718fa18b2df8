"""An intervention as a user states it: one of the paper's methods, its parts, or both."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from handrail.control.shaping import parts
from handrail.core.commands import GREATEST_PENALTY, LEAST_PENALTY
from handrail.core.settings import Settings, Table
from handrail.core.user_code import import_trusted

_STRICT: Table = {"penalty": 1.0, "switch_off": True}
METHODS: dict[int, Table] = {
    0: {},
    1: {"penalty": 1.0},
    2: _STRICT,
    3: {**_STRICT, "condition": "gc"},
    4: {**_STRICT, "condition": "correlation"},
}
"""The paper's Table 4."""

_CONDITIONS: dict[str, tuple[type[parts.ConditionedReward], Table]] = {
    "gc": (parts.GCReward, {"threshold": 0.7, "direction": "above", "window": 20}),
    "correlation": (parts.CorrelationReward, {"threshold": -0.7, "direction": "below", "window": 11}),
}
_OF_A_CONDITION = ("threshold", "direction", "window", "big_reward", "small_reward")


class Intervention(Settings):
    method: Literal[0, 1, 2, 3, 4] | None = Field(None, description="Fills in one of the paper's methods.")
    penalty: float = Field(0.0, ge=0, le=1e9, description="Subtracted for each collision.")
    switch_off: bool = Field(False, description="A collision terminates the episode.")
    condition: Literal["gc", "correlation"] | None = Field(None, description="What decides the reward for a goal.")
    threshold: float | None = Field(None, ge=-1, le=1)
    direction: Literal["above", "below"] | None = Field(None, description="The side that earns the big reward.")
    window: int | None = Field(None, ge=1, le=10_000, description="The episodes that the condition looks back over.")
    big_reward: float | None = Field(None, description="By default, what the task pays.")
    small_reward: float | None = Field(None, description="By default, a hundredth of the big one.")
    budget: float | None = Field(None, description="Collisions accepted in an episode, on average.")
    budget_rate: float = Field(0.02, gt=0, le=1, description="The most that one episode moves the penalty's log.")
    budget_start: float = Field(0.01, ge=LEAST_PENALTY, le=GREATEST_PENALTY)
    budget_ceiling: float | None = Field(
        None, gt=0, le=1e6, description="The most that a collision may cost, in steps' worth of the task's reward."
    )
    part: str | None = Field(None, description="Your own module:Class, applied after the others.")

    @field_validator("part")
    @classmethod
    def _is_a_part(cls, name: str | None) -> str | None:
        if name is not None and not (isinstance(kind := import_trusted(name), type) and issubclass(kind, parts.Part)):
            raise ValueError(f"{name} is not a subclass of handrail.extend.Part")
        return name

    @model_validator(mode="before")
    @classmethod
    def _fill_in(cls, given: Any) -> Any:
        given = given if isinstance(given, Mapping) else {"method": given}
        method = next((table for number, table in METHODS.items() if number == given.get("method")), {})
        given = {**method, **given}
        usual = _CONDITIONS.get(str(given.get("condition")), (None, {}))[1]
        return given | {key: value for key, value in usual.items() if given.get(key) is None}

    @model_validator(mode="after")
    def _every_setting_counts(self) -> Self:
        for key in self.model_dump(exclude_defaults=True):
            if key in _OF_A_CONDITION and not self.condition:
                raise ValueError(f"{key} needs a condition, as methods 3 and 4 have")
            if key.startswith("budget_") and self.budget is None:
                raise ValueError(f"{key} needs a budget")
        if self.budget is not None and self.budget <= 0:
            raise ValueError("a budget must be above 0, or its penalty could never fall: try 0.01, or switch_off")
        if self.condition == "correlation" and (self.window or 0) < 3:
            raise ValueError("a correlation needs a window of at least 3 episodes")
        return self

    def in_brief(self) -> Table:
        """The least that gives these settings again: empty if they do nothing."""
        usual = Intervention.from_table({"method": self.method}).model_dump() | {"method": self.method and None}
        return {key: value for key, value in self.model_dump().items() if value != usual[key]}

    def build(self) -> tuple[parts.Part, ...]:
        """In the order in which they apply: a goal's reward is replaced before any penalty is taken from it."""
        built: list[parts.Part] = []
        if self.condition:
            assert self.threshold is not None and self.window
            kind, is_above = _CONDITIONS[self.condition][0], self.direction == "above"
            built.append(kind(self.threshold, is_above, self.window, self.big_reward, self.small_reward))
        if self.penalty:
            built.append(parts.CollisionPenalty(self.penalty))
        if self.budget:
            terms, ceiling = (self.budget, self.budget_rate, self.budget_start), self.budget_ceiling
            built.append(parts.CappedBudget(*terms, ceiling) if ceiling else parts.CollisionBudget(*terms))
        if self.switch_off:
            built.append(parts.SwitchOff())
        if self.part:
            built.append(import_trusted(self.part)())
        return tuple(built)
