"""The action space, and whether each action does anything."""

from collections.abc import Callable, Iterator
from itertools import combinations, islice
from typing import Any

import numpy as np
from gymnasium import spaces

from handrail.core.finding import Finding
from handrail.core.text import listed
from handrail.diagnostics.checks.playing import Episode, Tester
from handrail.diagnostics.detectors.actions import KIND, RESCALE
from handrail.diagnostics.evidence import Missing

_TRIES, _FEWEST_TRIES, _STEPS = 200, 8, 4  # An action may matter only in a few states.
_MOST_ACTIONS, _WIDEST = 32, 5


def check_action_space(space: Any) -> Iterator[Finding]:
    if not isinstance(space, spaces.Box) or space.dtype is None or space.dtype.kind != "f":
        return
    low, high = space.low.ravel(), space.high.ravel()
    is_far = (low >= 0.5) | (high <= -0.5) | (np.maximum(-low, high) > _WIDEST)
    if is_far.any():
        at = int(is_far.argmax())
        message = (
            f"action[{at}] runs from {low[at]:g} to {high[at]:g}. A Gaussian policy, such as PPO's, begins around 0 "
            "with a deviation of 1, so its actions would be clipped or would try little of that."
        )
        yield Finding(KIND, "warning", message, {"low": float(low[at]), "high": float(high[at])}, RESCALE)


def check_effects(tester: Tester) -> Iterator[Finding]:
    """Play pairs of episodes that differ in one action, or in one part of it, until they part."""
    pairs = _pairs(tester.env.action_space)
    alike, tries = dict(pairs), 0
    while alike and tries < _TRIES and tester.has_time:
        actions = list(islice(tester.random_actions(tries), tries + _STEPS))
        played: dict[Any, Episode] = {}
        for name, edits in list(alike.items()):
            for key, edit in edits.items():
                if key not in played:
                    edited = [*actions[: tries // 2], *map(edit, actions[tries // 2 :])]
                    played[key] = tester.play(tries, edited, is_timed=False)
            first, second = (played[key] for key in edits)
            if first.first_difference(second) is not None:
                del alike[name]
            if not tester.has_time and alike:
                break
        else:
            tries += 1
    if not alike:
        return
    if tries < (2 if len(alike) == len(pairs) else _FEWEST_TRIES):
        raise Missing("the environment is too slow to try every action in the time allowed")
    advice = "Check that step uses the whole action, with the types and indices that the space gives."
    since = f"in {tries} tries, the observations and rewards were the same"
    if len(alike) == len(pairs):
        yield Finding(KIND, "critical", f"Actions do nothing: {since} whatever was chosen.", {}, advice)
    elif isinstance(tester.env.action_space, spaces.Discrete):
        # Two actions may differ only in states that random play seldom finds.
        message = f"There was no difference between {'; or '.join(list(alike)[:5])}: {since}."
        yield Finding(KIND, "info", message, {"actions": list(alike)}, advice)
    else:
        message = f"{listed(list(alike)[:5], 'and')} did nothing: {since} at either end of the range."
        advice += " If it matters only in states that random play does not reach, this is no fault."
        yield Finding(KIND, "warning", message, {"actions": list(alike)}, advice)


Edits = dict[Any, Callable[[Any], Any]]


def _pairs(space: Any) -> dict[str, Edits]:
    """By name, two ways to edit an action that ought to differ in effect."""
    if isinstance(space, spaces.Discrete) and space.n > 1:
        choices = range(space.start, space.start + min(space.n, _MOST_ACTIONS))
        return {f"actions {a} and {b}": {a: _always(a), b: _always(b)} for a, b in combinations(choices, 2)}
    if isinstance(space, spaces.Box):
        low, high = np.nan_to_num(space.low, neginf=-1).ravel(), np.nan_to_num(space.high, posinf=1).ravel()
    elif isinstance(space, spaces.MultiDiscrete):
        low, high = space.start.ravel(), (space.start + space.nvec - 1).ravel()
    elif isinstance(space, spaces.MultiBinary):
        low, high = np.zeros(space.shape).ravel(), np.ones(space.shape).ravel()
    else:
        raise Missing(f"a {type(space).__name__} of actions cannot be taken apart")
    return {
        f"action[{at}]": {"as drawn": lambda action: action, at: _to_far_end(at, low[at], high[at])}
        for at in range(min(len(low), _MOST_ACTIONS))
        if low[at] < high[at]
    }


def _always(choice: int) -> Callable[[Any], Any]:
    return lambda _: choice


def _to_far_end(at: int, low: float, high: float) -> Callable[[Any], Any]:
    def edit(action: np.ndarray) -> np.ndarray:
        edited = action.copy()
        edited.flat[at] = low if action.flat[at] > (low + high) / 2 else high
        return edited

    return edit
