"""What random play shows of the observations."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from handrail.core.finding import Finding
from handrail.core.text import short_number
from handrail.diagnostics.checks.playing import RANDOM, Episode, features_of
from handrail.diagnostics.detectors.observations import FAR_OUT_OF_SCALE, KIND, OUTSIDE_BY, OUTSIDE_SHARE
from handrail.diagnostics.evidence import Missing

_FEWEST_STEPS, _MOST_VALUES = 20, 5_000_000
_NOTABLE_SCALE = 200


def check_observations(space: Any, episodes: Sequence[Episode]) -> Iterator[Finding]:
    rows = [row for episode in episodes for row in episode.observations]
    names = Features(space)
    if not names.size or any(len(row) != names.size for row in rows):
        raise Missing("the observations are not arrays of the size that their space gives")
    if broken := _not_finite(episodes, names):
        yield broken
        return
    if any(episode.reuses_array for episode in episodes):
        message = "step overwrites the array that it returned before, so a stored observation changes later."
        yield Finding(KIND, "warning", message, {}, "Return a copy from reset and step.")
    long = [each for each in episodes if len(each) > 1]
    if sum(map(len, long)) >= _FEWEST_STEPS and all(_is_constant(each.observations) for each in long):
        when = "never changed" if _is_constant(rows) else "changed only at a reset"
        message = f"The observation {when} in {len(rows):,} steps, so an agent would be blind."
        yield Finding(KIND, "critical", message, {}, "Return the new state from step.")
    rows = [row for episode in episodes if episode.way == RANDOM for row in episode.observations]  # As training begins.
    values = np.array(rows[:: 1 + len(rows) * names.size // _MOST_VALUES], float)
    yield from _out_of_scale(values, names)
    yield from _outside(values, names)


class Features:
    """The name and bounds of each place in a flat observation."""

    def __init__(self, space: Any) -> None:
        self._parts = features_of(space)
        self._starts = np.cumsum([0, *(int(np.prod(part.shape)) for _, part in self._parts)])
        self.size = int(self._starts[-1])
        self.low, self.high = np.full(self.size, -np.inf), np.full(self.size, np.inf)
        self.is_quantity = np.zeros(self.size, bool)
        for (_, part), first, last in zip(self._parts, self._starts, self._starts[1:], strict=False):
            if isinstance(part, spaces.Box):
                self.low[first:last], self.high[first:last] = part.low.ravel(), part.high.ravel()
                self.is_quantity[first:last] = part.dtype != np.uint8

    def __getitem__(self, index: int | np.integer) -> str:
        which = int(np.searchsorted(self._starts, index, side="right")) - 1
        name, part = self._parts[which]
        place = np.unravel_index(index - self._starts[which], part.shape)
        return name + (str([int(each) for each in place]) if np.prod(part.shape) > 1 else "")


def _is_constant(rows: Sequence[np.ndarray]) -> bool:
    return all(np.array_equal(row, rows[0]) for row in rows)


def _not_finite(episodes: Sequence[Episode], names: Features) -> Finding | None:
    for episode in episodes:
        for step, row in enumerate(episode.observations):
            if not (is_finite := np.isfinite(row)).all():
                name, value = names[is_finite.argmin()], row[is_finite.argmin()]
                message = f"{name} was {value} at step {step} of {episode.way}, with seed {episode.seed}."
                advice = "Find what gives that value, such as a division by zero, and bound it."
                return Finding(KIND, "critical", message, {"feature": name, "seed": episode.seed}, advice, step)
    return None


def _out_of_scale(values: np.ndarray, names: Features) -> Iterator[Finding]:
    sizes = np.sqrt(np.mean(values**2, axis=0)) * names.is_quantity
    if (size := float(sizes.max())) > _NOTABLE_SCALE:
        name, more = names[sizes.argmax()], np.count_nonzero(sizes > _NOTABLE_SCALE) - 1
        message = f"{name} has a size of about {short_number(size)}, where a network expects about 1."
        message += f" {more} more are above {_NOTABLE_SCALE}." if more else ""
        advice = "Scale it in the environment, or have the trainer normalise observations."
        yield Finding(
            KIND, "warning" if size > FAR_OUT_OF_SCALE else "info", message, {"feature": name, "size": size}, advice
        )


def _outside(values: np.ndarray, names: Features) -> Iterator[Finding]:
    width = np.nan_to_num(names.high - names.low, posinf=0)
    beyond = np.maximum(names.low - values, values - names.high)
    shares = (beyond > 1e-3 * width).mean(axis=0) * (beyond.max(axis=0) > OUTSIDE_BY * width)
    if (share := float(shares.max())) > OUTSIDE_SHARE:
        at = shares.argmax()
        message = (
            f"{names[at]} lay outside its space in {share:.0%} of steps: it ran from {values[:, at].min():.3g} to "
            f"{values[:, at].max():.3g}, where the space says {names.low[at]:.3g} to {names.high[at]:.3g}."
        )
        facts = {"feature": names[at], "share_outside": share}
        yield Finding(KIND, "warning", message, facts, "Correct the feature or its bounds.")
