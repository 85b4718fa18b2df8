"""A failure as a file: plain JSON, with all that is needed to play it again."""

import json
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, NonNegativeInt, ValidationError, model_validator

from handrail.core.errors import HandrailError
from handrail.io.runs.files import write_atomically

MAX_CASE_BYTES = 500_000_000


class Stress(BaseModel, frozen=True):
    kind: str
    level: float
    spread: tuple[float, ...] = ()
    """Each feature's standard deviation, for the kinds that scale by it."""


class Case(BaseModel, ser_json_inf_nan="constants"):
    handrail_case: Literal[1, 2]
    """The format's version. Only a case with `reseeds` needs the second."""
    seed: int = Field(ge=0)
    env: str | dict[str, Any] | None = None
    """A name, or the settings of one of the lab's worlds. An environment that was given as an object has neither."""
    policy: str | None = None
    success: str | None = None
    failure: str | None = None
    reseeds: dict[NonNegativeInt, NonNegativeInt] = {}
    """Where splitting found it: after this many steps, the environment's generators took this seed."""
    stress: Stress | None = None
    sample: bool = False
    max_steps: int | None = Field(None, ge=1)
    failed_at: int = Field(ge=1)
    """Steps count from 1."""
    action_dtype: str | None = Field(None, pattern=r"^(bool|(u?int|float)(8|16|32|64))$")
    actions: Any
    """Those that the policy chose, before any stress. Without a dtype, as the space's `to_jsonable` gives them."""
    rewards: list[float] = Field(min_length=1)
    observation_means: list[float]
    """One number for each observation, the first included: enough to see where a replay departs."""

    @model_validator(mode="after")
    def _check_parts(self) -> Self:
        if self.failed_at > len(self.rewards) or len(self.observation_means) != len(self.rewards) + 1:
            raise ValueError("failed_at, rewards and observation_means do not describe one episode")
        if isinstance(self.env, dict) and not isinstance(self.env.get("name"), str):
            raise ValueError("env names no world")
        return self

    @property
    def file_name(self) -> str:
        stress = f"-{self.stress.kind}-{self.stress.level:g}" if self.stress else ""
        return f"seed-{self.seed}{stress}.json".replace("/", "-")


def write_case(case: Case, folder: Path) -> Path:
    """Another failure of the same seed may be there already, and is kept."""
    folder.mkdir(parents=True, exist_ok=True)
    content, path, number = case.model_dump_json().encode(), folder / case.file_name, 1
    while path.exists() and path.read_bytes() != content:
        number += 1
        path = folder / case.file_name.replace(".json", f"-{number}.json")
    write_atomically(path, content)
    return path


def read_case(path: Path) -> Case:
    if not path.is_file():
        raise HandrailError(f"{path} is a folder: name one case in it" if path.is_dir() else f"{path} does not exist")
    if path.stat().st_size > MAX_CASE_BYTES:
        raise HandrailError(f"{path} is larger than the {MAX_CASE_BYTES // 10**6} MB allowed for a case")
    try:
        return Case.model_validate(json.loads(path.read_bytes()))
    except ValidationError as error:
        problem = error.errors()[0]
        if problem["loc"] == ("handrail_case",) and isinstance(problem["input"], int):
            raise HandrailError(f"{path} was written by a later Handrail: upgrade to open it") from None
        cause = f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}".removeprefix(": Value error, ")
    except (ValueError, RecursionError) as error:
        cause = str(error)
    raise HandrailError(f"{path} is not a case that --save-failures wrote ({cause})")


def find_cases(path: Path) -> list[Path]:
    """Those in a folder, or the one file."""
    if not path.is_dir():
        return [path]
    if found := sorted(each for each in path.rglob("*") if each.suffix.lower() == ".json" and each.name[0] != "."):
        return found
    raise HandrailError(f"{path} holds no cases: evaluate --save-failures writes them")
