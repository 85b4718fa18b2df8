"""How episodes begin and end: seeding, resets that leak, and time limits."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice

import numpy as np

from handrail.core.finding import Finding
from handrail.diagnostics.checks.playing import MOST_STEPS, RANDOM, Episode, Tester
from handrail.diagnostics.detectors.episodes import KIND, TRUNCATE
from handrail.diagnostics.evidence import Missing

_FEWEST_AT_THE_LIMIT, _SHORTEST_LIMIT = 3, 5
_STEPS_TO_TELL, _REPEATS = 30, 5


def check_repeats(tester: Tester, first: Episode, fresh: Callable[[], Tester] | None) -> Iterator[Finding]:
    """`first` is the environment's very first episode. Others have been played since."""

    def again(player: Tester, steps: int | None = None) -> Episode:
        return player.play(first.seed, islice(first.actions, steps))

    # What the episode before left behind may by chance be harmless, so several come first in turn.
    for seed in range(1, _REPEATS + 1):
        if (step := first.first_difference(second := again(tester))) is not None:
            break
        if not tester.has_time:
            return
        tester.play(seed, islice(tester.random_actions(seed), len(first)))
    if step is None:
        return
    how = "began differently" if step == 0 else f"differed from step {step}"
    if len(second) != len(first) and second.has_ended and first.has_ended:
        how += f", and lasted {len(first):,} and {len(second):,} steps"
    message, steps = f"Two episodes with the same seed and actions {how}.", step + _STEPS_TO_TELL
    leak = "Make reset restore everything, the step counter above all."
    seeding = "Call super().reset(seed=seed), and draw every random number from self.np_random."
    tester.allow(np.inf)
    with _seeded_globally():
        seeded = again(tester, steps)
    with _seeded_globally():
        is_global = seeded.first_difference(again(tester, steps)) is None
    if is_global and seeded.first_difference(again(tester, steps)) is not None:
        yield Finding(
            KIND, "warning", f"{message} It draws from a global random generator.", {"seeding": True}, seeding
        )
    elif is_global or (fresh and first.first_difference(again(fresh(), steps)) is None):
        yield Finding(KIND, "critical", f"{message} Something from earlier episodes survives reset.", {}, leak)
    elif fresh:
        yield Finding(
            KIND, "warning", f"{message} The seed does not decide its chance events.", {"seeding": True}, seeding
        )
    else:
        yield Finding(KIND, "warning", message, {}, f"{seeding} {leak}")


@contextmanager
def _seeded_globally() -> Iterator[None]:
    states = random.getstate(), np.random.get_state()  # noqa: NPY002 (the generator under suspicion)
    random.seed(0)
    np.random.seed(0)  # noqa: NPY002
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])  # noqa: NPY002


def check_endings(episodes: Sequence[Episode], time_limit: int | None) -> Iterator[Finding]:
    endless = [each for each in episodes if len(each) >= MOST_STEPS and not each.has_ended]
    if endless and time_limit is None and not any(each.truncated for each in episodes):
        is_every = not any(each.has_ended for each in episodes)
        which = "No episode ended" if is_every else f"An episode of {endless[0].way} did not end"
        advice = "Wrap it in TimeLimit, or register it with max_episode_steps."
        message = f"{which} in {MOST_STEPS:,} steps, and there is no TimeLimit."
        yield Finding(KIND, "warning", message, {"steps_without_an_end": MOST_STEPS}, advice)
        return
    ended = [each for each in episodes if each.has_ended]
    if len(ended) < _FEWEST_AT_THE_LIMIT:
        if time_limit is None:
            raise Missing("too few episodes ended in the time allowed")
        return
    limit = max(map(len, episodes))
    if limit == 1:
        yield Finding(KIND, "info", "Every episode lasts one step.", {}, "Unless it is a bandit, check what ends them.")
    at_limit = [each for each in ended if len(each) == limit and each.terminated and not each.failure]
    near = sum(limit - 3 <= len(each) < limit for each in ended)
    is_varied = len({each.way for each in at_limit}) > 1 or sum(each.way == RANDOM for each in at_limit) > near
    is_piled = len(at_limit) >= max(_FEWEST_AT_THE_LIMIT, near) and limit >= _SHORTEST_LIMIT
    if is_varied and is_piled and not _observes_the_time(at_limit):
        message = f"{len(at_limit)} episodes were terminated at exactly step {limit:,}, and none went on for longer."
        yield Finding(KIND, "warning", message, {"length": limit, "terminations": len(at_limit)}, TRUNCATE)


def _observes_the_time(episodes: Sequence[Episode]) -> bool:
    """Whether a feature is the same in every episode, and only rises or only falls."""
    if len({len(row) for each in episodes[:4] for row in each.observations}) > 1:
        return False
    tracks = np.array([each.observations for each in episodes[:4]], float)
    changes = np.diff(tracks[0], axis=0)
    is_steady = (changes > 0).all(axis=0) | (changes < 0).all(axis=0)
    return bool((is_steady & (tracks == tracks[0]).all(axis=(0, 1))).any())
