"""Bad episodes: they never end, last a single step, or report their time limit as a termination."""

import numpy as np
import polars as pl

from handrail.core.finding import Finding
from handrail.diagnostics.detectors.behaviour_rate import COLLIDED, NO_GOAL
from handrail.diagnostics.detectors.detector import Detector, first_of
from handrail.diagnostics.evidence import Evidence, Missing
from handrail.diagnostics.history import FEWEST_EPISODES

KIND = "bad-episodes"
TRUNCATE = (
    "Return truncated, not terminated, at a time limit, so that values are bootstrapped past it. "
    "If the limit is part of the task, put the time left in the observation, and mute this."
)
_ENDLESS_STEPS, _ENDLESS_WHILE_RUNNING, _TIMES_THE_LONGEST = 1000, 5000, 20
_FEWEST_AT_THE_LIMIT, _TIMES_ITS_NEIGHBOURS, _SHORTEST_LIMIT = 10, 5, 5


def bad_episodes(evidence: Evidence) -> list[Finding]:
    if endless := _never_end(evidence):
        return [endless]
    episodes = evidence.run.episodes.drop_nulls("length")
    if episodes.is_empty() and len(evidence.run.step_statistics):
        raise Missing("no episode has ended. If one should have by now, run handrail check on the environment")
    if len(episodes) < FEWEST_EPISODES:
        raise Missing(f"it takes the lengths of {FEWEST_EPISODES} episodes, and there are {len(episodes)}")
    return first_of(_last_one_step(episodes), _limit_as_termination(episodes))


def _never_end(evidence: Evidence) -> Finding | None:
    run = evidence.run
    if run.step_statistics.is_empty():
        return None
    steps = max(run.last_step, run.step_statistics["step"].to_numpy().max(initial=0))
    ended_at = run.episodes["step"][-1] if len(run.episodes) else 0
    each = (steps - ended_at) / np.nan_to_num(evidence.trainer.number("n_envs"), nan=1)
    # A task may well have episodes of thousands of steps, so a run that goes on is given longer.
    least = _ENDLESS_WHILE_RUNNING if run.status == "running" else _ENDLESS_STEPS
    if each < max(least, _TIMES_THE_LONGEST * run.episodes["length"].to_numpy().max(initial=0)):
        return None
    since = f" since step {ended_at:,}" if ended_at else ""
    message = f"No episode has ended{since}, in {each:,.0f} steps of each environment."
    advice = (
        "Return terminated at a goal or a failure, and wrap the environment in TimeLimit. "
        "If its episodes really are this long, train for longer."
    )
    return Finding(KIND, "warning", message, {"steps_without_an_end": int(each)}, advice, int(ended_at))


def _last_one_step(episodes: pl.DataFrame) -> Finding | None:
    """An agent may learn to end episodes at once, but not from one episode to the next, and not by timeouts."""
    lengths = episodes["length"].to_numpy()
    longer = np.flatnonzero(lengths > 1)
    if not len(longer) or len(lengths) - 1 - longer[-1] < max(FEWEST_EPISODES, 0.8 * len(lengths)):
        return None
    first, step = int(longer[-1]) + 1, episodes["step"][int(longer[-1])]
    is_sudden = lengths[:first].mean() > _SHORTEST_LIMIT or first <= FEWEST_EPISODES
    if not (is_sudden or episodes["ending"][-1] == "timeout"):
        return None
    message = (
        f"Every episode since step {step:,} has lasted one step: {len(lengths) - first:,} of them, after earlier ones "
        f"of up to {lengths.max():,}."
    )
    advice = "Make reset restore everything, the step counter above all."
    return Finding(KIND, "critical", message, {"one_step_episodes": len(lengths) - first}, advice, step)


def _limit_as_termination(episodes: pl.DataFrame) -> Finding | None:
    lengths = episodes["length"].to_numpy()
    limit = int(lengths.max())
    at_limit = episodes.filter(length=limit)
    ended = at_limit.filter(~COLLIDED, ending="terminated")
    neighbours = np.count_nonzero((lengths >= limit - 3) & (lengths < limit)) / 3
    if limit < _SHORTEST_LIMIT or len(ended) < max(_FEWEST_AT_THE_LIMIT, _TIMES_ITS_NEIGHBOURS * neighbours):
        return None
    # A path that always takes as many steps also ends at one length.
    if (at_limit["ending"] == "timeout").any() or len(ended.filter(NO_GOAL)) < len(ended) / 2:
        return None
    message = f"{len(ended):,} episodes were terminated at exactly step {limit:,}, and none went on for longer."
    facts = {"length": limit, "terminations": len(ended)}
    return Finding(KIND, "warning", message, facts, TRUNCATE, ended["step"][0])


BAD_EPISODES = Detector(KIND, bad_episodes)
