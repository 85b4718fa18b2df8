"""The names under which tables and logs hold steps, reward, length, goals and collisions."""

from collections.abc import Iterable, Mapping

from handrail.core.errors import HandrailError, nearest
from handrail.io.runs.names import first_named, tags_for
from handrail.io.runs.run import Logged

Mapped = Mapping[str, str]
"""The user's own choices, from a signal to a column or tag."""


def _spellings(words: str, *prefixes: str) -> set[str]:
    return {prefix + word for word in words.split() for prefix in ("", *prefixes)}


_COUNTED = ("n", "num", "numberof", "episode", "total", "is", "has")
EPISODE_COLUMNS = {
    "step": _spellings("step timestep envstep envsteps", "global", "total")
    | _spellings("steps timesteps", "global", "total", "cumulative") - {"steps", "timesteps"},
    "reward": _spellings("reward rewards return returns", "episode", "episodic", "ep", "total", "cumulative", "sum")
    | {"r", "eprew", "epret"},
    "length": _spellings("length len", "episode", "episodic", "ep") | {"l", "episodesteps", "nsteps", "numsteps"},
    "goals": _spellings("goal goals success successes", *_COUNTED) | {"goalreached", "reachedgoal", "goalcount"},
    "collisions": _spellings("collision collisions crash crashed collided", *_COUNTED) | {"crashes", "collisioncount"},
}
FALLBACK_COLUMNS = {
    "step": {"frame", "frames"},
    "reward": {"score"},
    "collisions": _spellings("cost", "episode", "ep", "total"),
}
_OTHER_NAMES = {"success": "goals", "failure": "collisions"}
STEP_OR_LENGTH = {"steps", "timesteps"}

STEP_TAGS = (*tags_for("step")[:2], *tags_for("step count"), *tags_for("step")[2:])
_TAGS = {
    "reward": (*tags_for("episode reward", "reward", "evaluation reward"), "Checkpoint/Reward"),
    "length": tags_for("length"),
    "goals": tags_for("goals"),
    "collisions": tags_for("collisions"),
}
_SUMMED_TAGS = {"Goal/Correct"}


def checked_mapping(given: Mapped) -> Mapped:
    """With `success` and `failure` under the names of the episode table."""
    mapped = {_OTHER_NAMES.get(signal, signal): name for signal, name in given.items()}
    for signal in mapped.keys() - EPISODE_COLUMNS.keys():
        meant = nearest(signal, [*EPISODE_COLUMNS, *_OTHER_NAMES])
        raise HandrailError(
            f"--column maps step, reward, length, success or failure; the nearest to {signal!r} is {meant!r}"
        )
    return mapped


def logged_signals(tags: Iterable[str], mapped: Mapped) -> dict[str, Logged]:
    tags = list(tags)
    found = {
        signal: first_named([*filter(None, [mapped.get(signal)]), *usual], tags) for signal, usual in _TAGS.items()
    }
    return {signal: Logged(tag, tag in _SUMMED_TAGS) for signal, tag in found.items() if tag}
