"""The log of what a person did when a guard called: one JSON object a line."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from handrail.core.errors import HandrailError

LOG_NAME = "takeovers.jsonl"


class Decision(BaseModel):
    handrail_takeover: Literal[1]
    kind: Literal["decision"]
    seed: int
    step: int = Field(ge=1)
    observation: list[float] | None
    action: Any


class HelpedEpisode(BaseModel):
    handrail_takeover: Literal[1]
    kind: Literal["episode"]
    seed: int = Field(ge=0)
    actions: list[Any]
    failure: bool | None
    decisions: list[Decision] = []


_LINE: TypeAdapter[Decision | HelpedEpisode] = TypeAdapter(
    Annotated[Decision | HelpedEpisode, Field(discriminator="kind")]
)


def append_takeover(log: Path, entry: dict[str, Any]) -> None:
    with log.open("a", encoding="utf-8") as file:
        print(json.dumps({"handrail_takeover": 1} | entry, default=lambda array: array.tolist()), file=file)


def read_takeovers(log: Path) -> Iterator[HelpedEpisode]:
    """Each with its decisions. Those of an episode that a kill cut short are left out."""
    decisions: list[Decision] = []
    with log.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(file, 1):
            try:
                entry = _LINE.validate_json(line) if line.strip() else None
            except ValidationError:
                if line.endswith("\n"):
                    raise HandrailError(f"{log}, line {number}: this is not what the take-over page writes") from None
                return
            if isinstance(entry, Decision):
                decisions.append(entry)
            elif entry:
                entry.decisions, decisions = [each for each in decisions if each.seed == entry.seed], []
                if entry.decisions:
                    yield entry
