"""What the user calls a success or a failure, read from an episode."""

import math
import operator
import re
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from handrail.core.errors import HandrailError, first_line
from handrail.core.signals import ENDINGS, VERDICT_KEY, Signal, SignalSource, amount_of, could_count
from handrail.core.user_code import import_named, is_import_path

Name = Literal["success", "failure"]

_LIMIT = re.compile(r"\s*([^<>=]+?)\s*(<=|>=|<|>)\s*(\S+)\s*")
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_EXAMPLES = {"success": "truncated, 'reward>=200'", "failure": "terminated, 'reward<0', 'cost>25'"}


@dataclass(slots=True)
class Reading:
    """One outcome, so far, in one episode."""

    sum: float = 0.0
    step: int | None = None
    """The first at which it happened."""
    verdict: bool | None = None
    """What `is_success` said at the end, which overrules any other key."""


class Outcome:
    """From an info key, `terminated`, `truncated`, a limit on an episode's total such as `cost>25`, or a function.

    With none of those, from any of the usual keys.
    """

    def __init__(self, name: Name, source: SignalSource) -> None:
        self.name, self.source = name, source
        self._summed: str | None = None
        if isinstance(source, str) and (limit := _LIMIT.fullmatch(source)):
            self._summed, self._compare, self._limit = limit[1], _COMPARISONS[limit[2]], _number(limit[3], source)
            source = self._summed
        elif isinstance(source, str):
            source = import_named(source) if is_import_path(source) else source
        signal = Signal("goal" if name == "success" else "collision", source)
        self._function, self._keys = signal.function, signal.keys
        self._seen: set[str] = set()
        if self._summed in ("reward", "length") or self._function in ENDINGS.values():
            self._keys, self._seen = (), {str(self.source)}

    @property
    def is_seen(self) -> bool:
        """The environment has reported it, so an episode that does not is one in which it did not happen."""
        return bool(self._seen)

    @property
    def words(self) -> str:
        return self.source if isinstance(self.source, str) else " or ".join(sorted(self._seen))

    @property
    def is_total(self) -> bool:
        """Only a whole episode can tell."""
        return self._summed is not None

    @property
    def direction(self) -> int:
        """1 if its total counts when it is high, and -1 if when it is low."""
        return 1 if self._compare(1, 0) else -1

    @property
    def needs_every_step(self) -> bool:
        """Otherwise steps with no info may be skipped, except the last."""
        return self._function not in (None, *ENDINGS.values())

    def read(self, reading: Reading, number: int, observation: Any, reward: float, ends: Any, info: Any) -> None:
        try:
            if self._function and (value := self._function(observation, reward, ends[0], ends[1], info)) is not None:
                self._take(reading, number, "a function", value, ends)
            for key in self._keys:
                if key in info and info[key] is not None and (self.source or could_count(key, info[key])):
                    self._take(reading, number, key, info[key], ends)
        except HandrailError:
            raise
        except Exception as error:  # The user's code may raise anything.
            raise HandrailError(
                f"reading the {self.name} raised {type(error).__name__}: {first_line(error)}"
            ) from error

    def _take(self, reading: Reading, number: int, key: str, value: Any, ends: tuple[bool, bool]) -> None:
        self._seen.add(key)
        amount = amount_of(value, self.name)
        if math.isnan(amount):
            raise HandrailError(f"the {self.name} signal, {self.words}, is NaN")
        if self._summed:
            reading.sum += amount
            is_on = self._compare(reading.sum, self._limit)
        elif key == VERDICT_KEY:
            reading.verdict, is_on = amount > 0 if any(ends) else None, False
        else:
            is_on = amount > 0
        if is_on and reading.step is None:
            reading.step = number

    def total(self, reading: Reading, reward: float, length: int) -> float:
        """The one that has a limit, so far. It is 0 if none has."""
        return reward if self._summed == "reward" else length if self._summed == "length" else reading.sum

    def happened(self, reading: Reading, reward: float, length: int) -> bool:
        if self._summed:
            return self.is_seen and bool(self._compare(self.total(reading, reward, length), self._limit))
        return reading.step is not None if reading.verdict is None else reading.verdict

    def how_to_give(self, keys: set[str]) -> str:
        """For when it was never seen. `keys` are those that info did have."""
        if self._function:
            return f"There is no {self.name} signal: its function only ever returned None. Return True or False."
        had = f"it had {', '.join(sorted(keys)[:12])}" if keys else "it was empty"
        problem = f"info never had {' or '.join(map(repr, self._keys))} ({had})"
        if unreadable := keys.intersection(self._keys):
            problem = f"info's {min(unreadable)!r} was never a count or a flag"
        return (
            f"There is no {self.name} signal: {problem}. Give --{self.name} ({self.name}= in Python) an info key, "
            f"{_EXAMPLES[self.name]} or a function."
        )


@dataclass(slots=True)
class EpisodeSoFar:
    """Follows one episode, step by step, up to its failure."""

    length: int = 0
    reward: float = 0.0
    reading: Reading = field(default_factory=Reading)
    has_failed: bool = False

    def add(self, failure: Outcome, observation: Any, reward: float, ends: tuple[bool, bool], info: Any) -> None:
        self.length += 1
        self.reward += reward
        failure.read(self.reading, self.length, observation, reward, ends, info)
        if any(ends) or (self.reading.step and not failure.is_total):
            self.has_failed = failure.happened(self.reading, self.reward, self.length)

    @property
    def failed_at(self) -> int:
        return self.reading.step or self.length

    def copy(self) -> "EpisodeSoFar":
        return replace(self, reading=replace(self.reading))


def _number(text: str, source: str) -> float:
    try:
        if math.isfinite(number := float(text)):
            return number
    except ValueError:
        pass
    raise HandrailError(f"{source!r} must compare a total with a number, as 'cost>25' does")
