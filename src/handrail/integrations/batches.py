"""Record thousands of environments at once. Steps wait on their device, and come to the host a rollout at a time."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from handrail.core.signals import VERDICT_KEY, Signal, counts_when_turned_on, is_term
from handrail.integrations.arrays import as_numbers, is_array, joined_on_host, kept, largest_sizes, leaves
from handrail.integrations.recording import Recording
from handrail.io.runs.tags import HUGE

_SAMPLED_COPIES = 16
_MOST_WAITING_STEPS, _MOST_WAITING_TRANSITIONS = 256, 2_000_000
_MOST_FEATURES = 10_000  # Beyond this an observation is a picture, and only its sample is watched.


class Batches:
    def __init__(self, recording: Recording, step: int, restarts_next_step: bool) -> None:
        self._recording, self.step, self._restarts_next_step = recording, step, restarts_next_step
        self._waiting: dict[tuple[str, str], list[Any]] = defaultdict(list)
        self._waiting_steps = self._turn = 0
        self._keys: dict[str, str | None] = {}
        self.skips_first_episodes = False
        """The trainer begins each copy part-way through its time limit."""
        self.has_blown_up = False
        self.restart()

    def restart(self) -> None:
        self._totals: dict[str, np.ndarray] = {}
        self._was_on: dict[str, np.ndarray] = {}

    def add(
        self, actions: Any, observations: Any, *outcomes_and_infos: Any, is_rollout: bool = False, scales: Any = None
    ) -> None:
        """Arrays are [copies, ...] or, for a rollout, [steps, copies, ...]. `scales` undo a reward normaliser."""
        rewards, terminated, truncated, infos = outcomes_and_infos
        truncated = terminated != terminated if truncated is None else truncated  # None are, on the same device.
        shape = (rewards.shape[0] if is_rollout else 1, -1)
        steps, copies = rewards.reshape(shape).shape
        outcomes = {"reward": rewards, "terminated": terminated, "truncated": truncated, "scale": scales}
        for signal in (self._recording.tracker.goal, self._recording.tracker.collision):
            outcomes[signal.name] = self._value_of(signal, observations, rewards, terminated, truncated, infos)
        for name, values in outcomes.items():
            if values is not None or self._waiting.get(("outcome", name)):
                # Some simulators report a signal only in the steps in which an episode ends.
                self._wait("outcome", name, kept((rewards * 0 if values is None else values).reshape(shape)))
        for name, values in _terms(infos):
            if tuple(values.shape) == tuple(rewards.shape):
                self._wait("term", name, kept(values.reshape(shape)))

        first = self._turn * _SAMPLED_COPIES % max(1, copies - _SAMPLED_COPIES + 1)
        for source, tree in (("action", actions), ("observation", observations)):
            for name, values in leaves(tree, source).items():
                values = values if is_rollout else values[None]
                self._wait(source, name, kept(values[:, first : first + _SAMPLED_COPIES]))
                if "float" in str(values.dtype) and np.prod(values.shape[2:]) <= _MOST_FEATURES:
                    self._wait("peak", name, largest_sizes(values))
        self._turn, self._waiting_steps = self._turn + 1, self._waiting_steps + steps
        if self._waiting_steps >= min(_MOST_WAITING_STEPS, _MOST_WAITING_TRANSITIONS / copies):
            self.flush()

    def flush(self) -> None:
        if not (steps := self._waiting_steps):
            return
        waiting, self._waiting, self._waiting_steps = self._waiting, defaultdict(list), 0
        arrays = {key: _padded(joined_on_host(parts), steps) for key, parts in waiting.items() if parts}
        outcomes = {name: values for (source, name), values in arrays.items() if source == "outcome"}
        ends = self._add_episodes(outcomes)
        self._add_statistics(arrays, ends)

    def _wait(self, source: str, name: str, values: Any) -> None:
        self._waiting[source, name].append(values)

    def _value_of(self, signal: Signal, *step: Any) -> Any:
        if signal.function:
            value, key = signal.function(*step), None
        else:
            infos = step[-1] if isinstance(step[-1], Mapping) else {}
            # In Gymnasium's same-step mode, an ending's info is set aside for the next episode's.
            places = [place for place in (infos, infos.get("final_info")) if isinstance(place, Mapping)]
            found = [
                (key, as_numbers(place[key]))
                for key in signal.keys
                for place in places
                if is_array(place.get(key)) and _size(place[key]) == _size(step[1])
            ]
            key, value = found[0] if found else (None, None)
            if len(found) > 1 and found[1][0] == key:
                value = (found[0][1] > 0) | (found[1][1] > 0)
        if value is not None:
            self._recording.seen_signals.add(signal.name)
            self._keys[signal.name] = key
        return value

    def _add_episodes(self, outcomes: dict[str, np.ndarray]) -> np.ndarray:
        """Returns the run's step count after each of these steps."""
        terminated = outcomes["terminated"] > 0
        outcomes["reward"] = outcomes["reward"] * outcomes.get("scale", 1)
        is_over = terminated | (outcomes["truncated"] > 0)
        counts = np.ones(is_over.shape, bool)
        if self._restarts_next_step:
            counts = ~self._shifted("over", is_over)
        amounts = {
            "reward": outcomes["reward"] * counts if self._restarts_next_step else outcomes["reward"],
            "length": counts,
        }
        for name in self._keys:
            values = outcomes.get(name, np.zeros(is_over.shape))
            is_on = (values > 0) & counts
            if self._keys[name] == VERDICT_KEY:
                amounts[f"{name}s"] = is_on & is_over
            elif counts_when_turned_on(self._keys[name]):
                amounts[f"{name}s"] = is_on & ~self._shifted(name, is_on & ~is_over)
            else:
                amounts[f"{name}s"] = np.where(is_on, np.maximum(1, np.round(values.astype(float))), 0)

        steps, copies = is_over.shape
        after = self.step + np.cumsum(counts.sum(axis=1))
        totals = {name: self._totals.setdefault(name, np.zeros(copies)) for name in amounts}
        is_first = self._totals.setdefault("is first", np.full(copies, self.skips_first_episodes))
        ended: dict[str, list[np.ndarray]] = defaultdict(list)
        with np.errstate(invalid="ignore"):
            for step in range(steps):
                over = np.flatnonzero(is_over[step])
                whole = over[~is_first[over]]
                for name, total in totals.items():
                    total += amounts[name][step]
                    ended[name].append(total[whole])
                    total[over] = 0
                is_first[over] = False
                # Spread over the step, so that each episode has a place of its own in the run.
                ended["step"].append(
                    np.maximum(after[step] - (copies - 1 - whole), after[step - 1] if step else self.step)
                )
                ended["ending"].append(terminated[step, whole])
        columns = {name: np.concatenate(parts) for name, parts in ended.items()}
        columns["ending"] = np.where(columns["ending"], "terminated", "timeout")
        self._recording.add_episodes({**columns, "phase": np.full(len(columns["step"]), "training")})
        self.step = int(after[-1])
        return after

    def _shifted(self, name: str, flags: np.ndarray) -> np.ndarray:
        """Each step's flags of the step before."""
        before = self._was_on.get(name, np.zeros(flags.shape[1], bool))
        self._was_on[name] = flags[-1]
        return np.concatenate([before[None], flags[:-1]])

    def _add_statistics(self, arrays: dict[tuple[str, str], np.ndarray], ends: np.ndarray) -> None:
        statistics = self._recording.statistics
        series = {key: values for key, values in arrays.items() if key[0] in ("action", "observation")}
        peaks = {name: values for (source, name), values in arrays.items() if source == "peak"}
        for (source, name), values in arrays.items():
            if source == "term" or name == "reward":
                key = ("term", name) if source == "term" else ("reward", name)
                series[key], peaks[name] = (
                    values[:, :: max(1, values.shape[1] // _SAMPLED_COPIES)],
                    largest_sizes(values),
                )
        is_sound: dict[str, Any] = {
            name: (peak < HUGE).reshape(len(peak), -1).all(axis=1) for name, peak in peaks.items()
        }
        for at, step in enumerate(ends.tolist()):
            for (source, name), values in series.items():
                statistics.see_part(step, source, name, values[at])
                if name in peaks and not is_sound[name][at]:  # The sample may have missed it.
                    statistics.see_part(step, source, name, peaks[name][at])
            self.has_blown_up |= self._recording.add_steps(step, None, None, np.zeros(0), ())


def _terms(infos: Any) -> Iterator[tuple[str, Any]]:
    for key, value in infos.items() if isinstance(infos, Mapping) else ():
        if is_term(key) and not key.startswith("_"):
            named = value.items() if isinstance(value, Mapping) else [(key, value)]
            yield from ((name, as_numbers(each)) for name, each in named if is_array(each) and not name.startswith("_"))


def _size(array: Any) -> int:
    return int(np.prod(array.shape))


def _padded(values: np.ndarray, steps: int) -> np.ndarray:
    """What was first reported part-way through is 0 before that."""
    return np.pad(values, [(steps - len(values), 0)] + [(0, 0)] * (values.ndim - 1)) if len(values) < steps else values
