"""Typed settings: read from TOML, overridden by dotted keys, compared, and refused in plain words."""

import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import is_dataclass
from functools import wraps
from inspect import signature
from itertools import count, islice
from pathlib import Path
from typing import Any, Self, TypeVar, cast, get_args

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError, model_validator
from pydantic.fields import FieldInfo

from handrail.core.errors import HandrailError, first_line, nearest

MAX_TOML_BYTES = 1_000_000

UNION_TAGS = BUILT_IN, OWN = "<built in>", "<own>"

Table = dict[str, Any]

_Function = TypeVar("_Function", bound=Callable[..., Any])
_FINITE = ConfigDict(allow_inf_nan=False)
_USUAL_NAMES = {"gamma": "discount", "lr": "learning_rate", "net_arch": "hidden", "buffer_size": "replay_size"}


class Settings(BaseModel):
    """Immutable and hashable, so that a compiled loop can be cached on it."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def valid_keys(cls) -> list[str]:
        return list(cls.model_fields)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        if isinstance(given, Mapping) and cls.model_config["extra"] == "forbid":
            for key in given:
                if key not in cls.model_fields:
                    raise _UnknownKeyError(key, _nearest_key(key, cls.valid_keys()))
        return given

    @classmethod
    def given_in(cls, arguments: Mapping[str, Any]) -> Table:
        """Those of a function's arguments that are fields of these settings, and are not None."""
        return {name: value for name, value in arguments.items() if name in cls.model_fields and value is not None}

    @classmethod
    def from_table(cls, table: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(table)
        except ValidationError as error:
            raise HandrailError(_explain(error.errors()[0], table)) from None


def validated(function: _Function) -> _Function:
    """Check a function's arguments against their annotations, such as `Annotated[int, Field(ge=1)]`."""
    checks = {name: TypeAdapter(hint, config=_FINITE) for name, hint in _constrained(function).items()}

    @wraps(function)
    def checked(*arguments: Any, **keywords: Any) -> Any:
        for name, value in signature(function).bind(*arguments, **keywords).arguments.items():
            try:
                if name in checks:
                    checks[name].validate_python(value)
            except ValidationError as error:
                raise HandrailError(_explain({**error.errors()[0], "loc": (name,)}, {})) from None
        return function(*arguments, **keywords)

    return cast(_Function, checked)


def _constrained(function: Callable[..., Any]) -> dict[str, Any]:
    hints = function.__annotations__.items()
    return {name: hint for name, hint in hints if any(isinstance(each, FieldInfo) for each in get_args(hint))}


class _UnknownKeyError(ValueError):
    def __init__(self, key: str, suggestion: str) -> None:
        self.key, self.suggestion = key, suggestion


def _nearest_key(key: str, valid: list[str]) -> str:
    # Compare last parts, so that `replay_size` in the wrong table finds `agent.replay_size`.
    by_leaf = {path.rpartition(".")[2]: path for path in reversed(valid)}
    return by_leaf[nearest(_USUAL_NAMES.get(key, key), by_leaf)]


def _explain(problem: Any, table: Mapping[str, Any]) -> str:
    path, value = [], table
    for part in problem["loc"]:
        # Pydantic adds the chosen member of a union to the location; the user typed no such key.
        if part in UNION_TAGS or (isinstance(value, Mapping) and part == value.get("name") and part not in value):
            continue
        path.append(str(part))
        value = value.get(part) if isinstance(value, Mapping) else None  # type: ignore[assignment]
    cause = problem.get("ctx", {}).get("error")
    if isinstance(cause, _UnknownKeyError):
        typed, meant = (".".join([*path, key]) for key in (cause.key, cause.suggestion))
        return f"unknown key {typed!r}; the nearest valid key is {meant!r}"
    where = ".".join(path)
    if problem["type"] == "missing":
        return f"the key {where!r} is missing"
    if problem["type"] == "tuple_type":
        return f"{where} = {problem['input']!r}: it takes a list in brackets, as in [64,64]"
    if cause is not None:
        return f"{where}: {cause}" if where else str(cause)
    return f"{where} = {problem['input']!r}: {problem['msg'][0].lower()}{problem['msg'][1:]}"


def read_toml(path: Path) -> Table:
    try:
        if path.stat().st_size > MAX_TOML_BYTES:
            raise HandrailError(f"{path} is larger than the {MAX_TOML_BYTES:,} bytes allowed for a TOML file")
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise HandrailError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise HandrailError(f"{path} is not UTF-8 text, which TOML requires: save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise HandrailError(f"{path} is not valid TOML: {first_line(error)}") from None


def parse_overrides(assignments: Iterable[str]) -> Table:
    """Turn `--set agent.batch_size=32` into nested tables. A value is TOML, `none`, or a bare word."""
    overrides: Table = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not (key and equals):
            raise HandrailError(f"--set takes KEY=VALUE, such as agent.batch_size=32, not {assignment!r}")
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            value = None if text.lower() == "none" else text
        for part in reversed(key.split(".")):
            value = {part: value}
        overrides = merge(overrides, value)
    return overrides


def merge(*tables: Mapping[str, Any]) -> Table:
    """Later tables win, key by key. A table laid over a bare name (`world = "highway"`) keeps the name."""
    merged: Table = {}
    for table in tables:
        for key, value in table.items():
            old = merged.get(key)
            if old is not None and (isinstance(value, Mapping) or isinstance(old, Mapping)):
                value = merge(named(old), named(value)) if _is_table(old) and _is_table(value) else value
            merged[key] = value
    return merged


_T = TypeVar("_T")


def named(value: _T) -> _T | Table:
    return {"name": value} if isinstance(value, str) else value


def _is_table(value: Any) -> bool:
    return isinstance(value, str | Mapping)


_BEFORE_THEY_WERE_SETTINGS: dict[str, Table] = {
    "agent.": {"cost_critic": False},
    "intervention.": {"budget_ceiling": None},
}


def differences(old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = "") -> list[str]:
    """Each key of `old` that `new` changes. A key that only `new` has is a setting added since, and seldom a change.

    But rules, and the settings of a user's own world, have no fixed keys: there a new key is a change.
    """
    changes, is_open = [], prefix == "rules." or (prefix == "world." and ":" in str(old.get("name")))
    implied = {key: was for key, was in _BEFORE_THEY_WERE_SETTINGS.get(prefix, {}).items() if key in new}
    for key, was in ((dict.fromkeys(new) if is_open else implied) | dict(old)).items():
        now = new.get(key)
        if isinstance(was, Mapping) and isinstance(now, Mapping):
            changes += differences(was, now, f"{prefix}{key}.")
        elif was != now:
            changes.append(f"{prefix}{key} was {was!r} and is now {now!r}")
    return changes


MAX_SETTINGS, _MAX_DEPTH, _MAX_SETTING_LENGTH = 2000, 8, 200


def flattened(settings: Any) -> dict[str, Any]:
    """Someone else's nested settings, as plain values under dotted names. What is not plain is left out."""
    return dict(islice(_plain_settings(settings, "", _MAX_DEPTH, count(MAX_SETTINGS * 10, -1)), MAX_SETTINGS))


def _plain_settings(value: Any, name: str, depth: int, visits: Iterator[int]) -> Iterator[tuple[str, Any]]:
    """`visits` counts down, since YAML's aliases can make a small file a huge tree."""
    if isinstance(value, Mapping) or (hasattr(value, "__dict__") and (not name or is_dataclass(value))):
        for key, inner in (value if isinstance(value, Mapping) else vars(value)).items():
            if not depth or next(visits) <= 0:
                return
            if not str(key).startswith("_"):
                yield from _plain_settings(inner, f"{name}.{key}" if name else str(key), depth - 1, visits)
    elif isinstance(value, list | tuple):
        if all(isinstance(each, int | float | str) for each in value):
            yield name, str(list(value))[:_MAX_SETTING_LENGTH]
    elif isinstance(plain := value.item() if getattr(value, "shape", None) == () else value, int | float | str):
        yield name, plain[:_MAX_SETTING_LENGTH] if isinstance(plain, str) else plain
