"""Read successes (goals), failures (collisions) and reward terms from the steps of an environment."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from numbers import Real
from typing import Any

import numpy as np

from handrail.core.errors import HandrailError

GOAL_KEYS = ("goal", "is_success")
COLLISION_KEYS = ("collision", "crashed", "cost")

SignalSource = str | Callable[[Any, float, bool, bool, dict[str, Any]], Any] | None

ENDINGS = {
    "terminated": lambda observation, reward, terminated, truncated, info: terminated,
    "truncated": lambda observation, reward, terminated, truncated, info: truncated > terminated,
}

_USUAL_KEYS = {"goal": GOAL_KEYS, "collision": COLLISION_KEYS}
_ARGUMENTS = {"goal": "success", "collision": "failure"}
_LASTING_KEYS = {"crashed", "cost"}  # They stay on for as long as a contact lasts.
VERDICT_KEY = "is_success"  # Stable-Baselines3 reads it at the end of an episode.

_TERM = re.compile(r"reward|penalt|bonus|(^|[_/.-])(rews?|r)[_/.-]|[_/.-]rews?$", re.IGNORECASE)
_NO_TERM = re.compile(r"episod|total|cumul|mean|scaled|^(task_|true_|raw_|original_)?reward$", re.IGNORECASE)


def counts_when_turned_on(key: str | None) -> bool:
    return key in _LASTING_KEYS


def reports_collision(info: Mapping[str, Any]) -> bool:
    values = (np.asarray(info[key]) for key in COLLISION_KEYS if key in info)
    return any(value.dtype.kind in "biuf" and value.sum() > 0 for value in values)


def signal_sources(
    success: SignalSource, failure: SignalSource, goal: SignalSource = None, collision: SignalSource = None
) -> tuple[SignalSource, SignalSource]:
    """The sources of success and of failure, under whichever of their two names each was given."""
    if (success is not None and goal is not None) or (failure is not None and collision is not None):
        raise HandrailError("goal is another name for success, and collision for failure: give each only once")
    return goal if success is None else success, collision if failure is None else failure


class Count:
    """One signal's running total in one episode."""

    __slots__ = ("steps_on", "total", "was_on")

    def __init__(self) -> None:
        self.total, self.steps_on, self.was_on = 0, 0, False


class Signal:
    def __init__(self, name: str, source: SignalSource) -> None:
        if not (source is None or isinstance(source, str) or callable(source)):
            raise HandrailError(
                f"{_ARGUMENTS[name]} must be an info key or a function of "
                f"(observation, reward, terminated, truncated, info), not {source!r}"
            )
        self.name, source = name, ENDINGS.get(source.lower(), source) if isinstance(source, str) else source
        self.function = source if callable(source) else None
        self.keys = (source,) if isinstance(source, str) else () if self.function else _USUAL_KEYS[name]
        self.seen = self.function is not None
        self.is_guessed = source is None
        self._key: str | None = None

    def count(self, count: Count, observation: Any, reward: float, ends: tuple[bool, bool], info: Any) -> None:
        key = None if self.function else self._key_in(info)
        if self.function:
            value = self.function(observation, reward, *ends, info)
        elif key is None:
            count.was_on = False
            return
        else:
            value = info[key]
        amount = amount_of(value, self.name)
        is_on = amount > 0
        if key == VERDICT_KEY:
            count.total = int(is_on)
        elif key in _LASTING_KEYS:
            count.total += is_on and not count.was_on
        elif is_on:
            count.total += max(1, round(amount))
        count.was_on = is_on
        count.steps_on += is_on

    @property
    def is_verdict(self) -> bool:
        """Only its value at the end of an episode counts."""
        return self.keys == (VERDICT_KEY,)

    @property
    def complaint(self) -> str:
        return (
            f"no {self.name} signal has been seen (info has had no {' or '.join(map(repr, self.keys))}), so "
            f"{self.name}s are recorded as unknown. If the task has them, pass {_ARGUMENTS[self.name]}= an info key "
            "or a function"
        )

    def _key_in(self, info: Mapping[str, Any]) -> str | None:
        for key in self.keys:
            if key in info and (key == self._key or not self.is_guessed or could_count(key, info[key])):
                if self._key is None:
                    # Two keys for one event must not count it twice. But a crash may be reported only when it
                    # happens, beside a cost that is always there.
                    self.keys = self.keys[: self.keys.index(key) + 1] if self.name == "collision" else (key,)
                    self._key, self.seen = key, True
                return key
        return None


def amount_of(value: Any, name: str) -> float:
    try:
        return float(np.sum(value)) if isinstance(value, np.ndarray | list | tuple) else float(value or 0)
    except (TypeError, ValueError):
        raise HandrailError(f"the {name} signal must be a count or a flag, not {value!r:.40}") from None


def could_count(key: str, value: Any) -> bool:
    """Goal-conditioned environments put the target itself under `goal`."""
    if isinstance(value, bool):
        return True
    numbers = np.asarray(value if isinstance(value, np.ndarray | np.generic | int | float | list | tuple) else "")
    if key != "goal":
        return numbers.dtype.kind in "biuf" or hasattr(value, "cpu")
    return numbers.dtype.kind in "biuf" and numbers.size == 1 and float(numbers.item()).is_integer()


def info_of(infos: Mapping[str, Any], copy: int) -> dict[str, Any]:
    """One copy's share of a dict of arrays, in which `_key` says which copies reported `key`."""
    info = {}
    for key, values in infos.items():
        is_mask = str(key).startswith("_") and key[1:] in infos
        if not is_mask and (f"_{key}" not in infos or infos[f"_{key}"][copy]):
            if isinstance(values, dict):
                info[key] = info_of(values, copy)
            else:
                info[key] = values[copy] if isinstance(values, list) or np.ndim(values) else values
    return info


def copy_of(observations: Any, copy: int | slice) -> Any:
    if isinstance(observations, dict):
        return {key: copy_of(values, copy) for key, values in observations.items()}
    if isinstance(observations, tuple):
        return tuple(copy_of(values, copy) for values in observations)
    return None if observations is None else observations[copy]


def reward_terms(info: Any) -> Iterator[tuple[str, float]]:
    """The numbers in `info` whose keys mark them as parts of the reward, or that lie in a dict with such a key."""
    for key in info:
        if is_term(key):
            value = info[key]
            for name, each in value.items() if isinstance(value, Mapping) else ((key, value),):
                if isinstance(each, float | Real | np.bool_) and not _is_total(name):
                    yield str(name), float(each)


@lru_cache(maxsize=4096)
def is_term(key: Any) -> bool:
    return isinstance(key, str) and bool(_TERM.search(key))


@lru_cache(maxsize=4096)
def _is_total(name: Any) -> bool:
    return bool(_NO_TERM.search(str(name)))
