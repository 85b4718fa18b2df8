"""Running statistics of each observation feature, action and reward term, a window of steps at a time."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from handrail.core.signals import reward_terms
from handrail.integrations.arrays import to_host
from handrail.io.runs import RunWriter
from handrail.io.runs.tags import HUGE, TIMES_THE_LARGEST

MAX_FEATURES, MAX_TERMS = 512, 64
_PIXELS = 64
_CHUNK_ROWS = 512
_FIRST_WINDOW, _WINDOW_SHARE = 500, 0.04  # Windows grow with the run, so a billion steps take about 300.
_AT_THE_BOUND = 1e-3


class Moments:
    """Of the finite values in each column, since the last `rows`."""

    def __init__(self, source: str, name: str, space: Any = None) -> None:
        self._source, self._name, self._space = source, name, space
        self._names: list[str] = []
        self._steps: list[int] = []
        self._waiting: list[np.ndarray] = []
        self._chunks: list[dict[str, np.ndarray]] = []
        self._limit, self._waiting_rows = math.inf, 0

    def add(self, step: int, batch: np.ndarray) -> bool:
        """Take [copies, ...] values. Returns whether they have blown up."""
        if not self._names:
            self._lay_out(batch)
        # One sum of squares finds NaN, infinity and huge values alike.
        has_blown_up = batch.dtype.kind == "f" and not np.vdot(batch, batch) < self._limit
        if has_blown_up and self._columns is not None:
            self._follow_the_worst(batch)
        self._waiting.append(batch.copy() if self._columns is None else batch.reshape(len(batch), -1)[:, self._columns])
        self._steps.append(step)
        self._waiting_rows += len(batch)
        if self._waiting_rows >= _CHUNK_ROWS:
            self._reduce()
        return has_blown_up

    def rows(self) -> dict[str, Any] | None:
        self._reduce()
        if not self._chunks:
            return None
        parts = {key: np.array([chunk[key] for chunk in self._chunks]) for key in self._chunks[0]}
        self._chunks.clear()
        count = parts["count"].sum(axis=0)
        with np.errstate(all="ignore"):
            mean = (parts["count"] * parts["mean"]).sum(axis=0) / count
            variance = (parts["count"] * (parts["variance"] + (parts["mean"] - mean) ** 2)).sum(axis=0) / count
        peaks = np.fmax(-parts["min"], parts["max"]).argmax(axis=0)
        return {
            "source": [self._source] * len(count),
            "name": self._names,
            "kind": [self._kind] * len(count),
            "count": count,
            "mean": mean,
            "std": np.sqrt(variance),
            "min": parts["min"].min(axis=0),
            "max": parts["max"].max(axis=0),
            "peak_step": parts["peak_step"][peaks, np.arange(len(count))],
            "low": self._low,
            "high": self._high,
            **{key: parts[key].sum(axis=0) for key in ("below", "above", "nan", "infinite")},
        }

    def _lay_out(self, batch: np.ndarray) -> None:
        self._shape, size, space = batch.shape[1:], math.prod(batch.shape[1:]), self._space
        is_picture = batch.dtype == np.uint8 and batch.ndim > 2
        is_discrete = batch.dtype.kind != "f" and not isinstance(space, spaces.Box)
        self._kind = "pixel" if is_picture else "discrete" if is_discrete else "continuous"
        most = _PIXELS if is_picture else MAX_FEATURES
        # An odd stride, so that it does not keep to one column or colour of an image.
        self._columns = np.arange(0, size, -(-size // most) | 1) if size > most else None
        self._select(np.arange(size) if self._columns is None else self._columns)

    def _select(self, columns: np.ndarray) -> None:
        space, size = self._space, math.prod(self._shape)
        places = zip(*np.unravel_index(columns, self._shape), strict=True) if size > 1 else [()]
        self._names = [self._name + (str([int(each) for each in place]) if place else "") for place in places]
        has_bounds = isinstance(space, spaces.Box) and space.low.size == size
        low, high = (space.low, space.high) if has_bounds else (np.full(size, -np.inf), np.full(size, np.inf))
        self._low, self._high = (bound.astype(float).ravel()[columns] for bound in (low, high))
        # An action counts from just inside its bound, and an observation from just outside.
        width = np.where(np.isfinite(self._high - self._low), self._high - self._low, 0)
        self._margin = (_AT_THE_BOUND if self._source == "action" else -_AT_THE_BOUND) * width

    def _follow_the_worst(self, batch: np.ndarray) -> None:
        """Only a sample of a wide observation is kept, and the feature that blew up must be in it."""
        assert self._columns is not None
        worst = np.nan_to_num(np.abs(batch), nan=np.inf).reshape(len(batch), -1).max(axis=0).argmax()
        if worst not in self._columns:
            self._waiting, self._steps, self._chunks, self._waiting_rows = [], [], [], 0
            self._columns[-1] = worst
            self._select(self._columns)

    def _reduce(self) -> None:
        if not self._waiting:
            return
        values = np.concatenate(self._waiting).reshape(self._waiting_rows, -1).astype(float)
        steps = np.repeat(self._steps, list(map(len, self._waiting)))
        self._waiting, self._steps, self._waiting_rows = [], [], 0
        is_finite = np.isfinite(values)
        count, finite = is_finite.sum(axis=0), np.where(is_finite, values, 0)
        with np.errstate(all="ignore"):
            mean = finite.sum(axis=0) / np.maximum(count, 1)
            self._chunks.append(
                {
                    "count": count,
                    "mean": mean,
                    "variance": np.sum((values - mean) ** 2, axis=0, where=is_finite) / np.maximum(count, 1),
                    "min": values.min(axis=0, where=is_finite, initial=np.inf),
                    "max": values.max(axis=0, where=is_finite, initial=-np.inf),
                    "peak_step": steps[np.abs(finite).argmax(axis=0)],
                    "below": (values < self._low + self._margin).sum(axis=0),
                    "above": (values > self._high - self._margin).sum(axis=0),
                    "nan": np.isnan(values).sum(axis=0),
                    "infinite": np.isinf(values).sum(axis=0),
                }
            )
            limit = np.square(max(HUGE, TIMES_THE_LARGEST * np.abs(finite).max()))
        self._limit = limit if math.isinf(self._limit) else max(self._limit, limit)


class StepStatistics:
    def __init__(self) -> None:
        self.restart(None, None, 0)

    def restart(self, observation_space: Any, action_space: Any, step: int) -> None:
        self._spaces = {"observation": observation_space, "action": action_space}
        self._moments: dict[tuple[str, str], Moments] = {}
        self._terms: dict[str, list[tuple[int, float]]] = defaultdict(list)
        self._blown_up: set[str] = set()
        self.step, self._written_at, self._transitions, self._told = step, step, 0, 0

    def see(self, step: int, observations: Any, actions: Any, rewards: np.ndarray, infos: Sequence[Any]) -> bool:
        """Take one step of each copy. Returns whether something has blown up for the first time."""
        self.step = step
        self.see_batch(step, "action", actions)
        self.see_batch(step, "observation", observations)
        self.see_batch(step, "reward", rewards)
        self._transitions += len(rewards)
        for info in infos:
            for name, value in reward_terms(info):
                if name in self._terms or len(self._terms) < MAX_TERMS:
                    self._terms[name].append((step, value))
                    if not math.isfinite(value):
                        self._blown_up.add("term")
        if self._terms and self._transitions >= _CHUNK_ROWS:
            self._add_terms()
        is_news, self._told = len(self._blown_up) > self._told, len(self._blown_up)
        return is_news

    def see_last(self, step: int, observation: Any) -> None:
        """An episode's last observation, which a vector environment leaves out of its batch."""
        if not all_finite(observation):
            self.see_batch(step, "observation", as_batch(observation))

    def see_batch(self, step: int, source: str, batch: Any, name: str = "", space: Any = None) -> None:
        """`batch` is [copies, ...], or a dict or tuple of such."""
        if type(batch) is np.ndarray:
            if (moments := self._moments.get((source, name))) is None:
                if batch.dtype.kind not in "biuf" or not batch.size:
                    return
                space = space if name else self._spaces.get(source)
                moments = self._moments[source, name] = Moments(source, name or source, space)
            if moments.add(step, batch):
                self._blown_up.add(source)
        elif isinstance(batch, Mapping | tuple):
            whole: Any = space if name else self._spaces.get(source)
            for key, part in batch.items() if isinstance(batch, Mapping) else enumerate(batch):
                inner = whole[key] if hasattr(whole, "spaces") else None
                self.see_batch(step, source, part, f"{name or source}[{key!r}]", inner)
        elif batch is not None:
            self.see_batch(step, source, to_host(batch), name, space)

    def see_part(self, step: int, source: str, name: str, batch: np.ndarray) -> None:
        """One array under its full name, as `see_batch` would have named it."""
        if (source, name) not in self._moments:
            self._moments[source, name] = Moments(source, name, self._spaces.get(name))
        if self._moments[source, name].add(step, batch):
            self._blown_up.add(source)

    @property
    def is_due(self) -> bool:
        return self.step - self._written_at >= max(_FIRST_WINDOW, _WINDOW_SHARE * self.step)

    def write(self, writer: RunWriter) -> None:
        """Write the window so far, and begin another."""
        self._add_terms()
        self._written_at = self.step
        if tables := [rows for moments in self._moments.values() if (rows := moments.rows())]:
            columns = {key: np.concatenate([table[key] for table in tables]) for key in tables[0]}
            writer.add_step_statistics(self.step, columns)

    def _add_terms(self) -> None:
        """A term that a step does not report paid nothing in it."""
        for name, reported in self._terms.items():
            moments = self._moments.setdefault(("term", name), Moments("term", name))
            steps, values = np.array(reported or np.zeros((0, 2))).T
            if self._transitions:
                peak = int(steps[np.nan_to_num(np.abs(values), nan=np.inf).argmax()]) if reported else self._written_at
                moments.add(peak, np.pad(values, (0, max(0, self._transitions - len(values)))))
            reported.clear()
        self._transitions = 0


def all_finite(values: Any) -> bool:
    if isinstance(values, Mapping):
        return all(map(all_finite, values.values()))
    return getattr(values, "dtype", np.dtype(int)).kind != "f" or bool(np.isfinite(values).all())


def as_batch(single: Any) -> Any:
    """One observation or action, as a batch of one."""
    if type(single) is np.ndarray:
        return single[None]
    if single is None:
        return None
    if isinstance(single, Mapping):
        return {key: as_batch(part) for key, part in single.items()}
    if isinstance(single, tuple):
        return tuple(map(as_batch, single))
    return to_host(single)[None]
