"""What an intervention did: the episodes before it, those after it, and its control run's over the same steps."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from handrail.io.runs import Run, is_record
from handrail.io.runs.journal import Answer, Change, applied
from handrail.io.runs.tables import read_rows
from handrail.metrics.intervals import Interval, ratio

_BLOCKS, _FEWEST_EPISODES = 20, 10
_SPAN_SHARE, _SPAN_EPISODES = 0.1, 40


class Window(NamedTuple):
    """The episodes that ended after `start`, up to `end`. With too few of them it has no measures."""

    start: int
    end: int
    episodes: int
    measures: dict[str, Interval]


class Effect(NamedTuple):
    answer: Answer
    windows: dict[str, Window]
    control_run: pl.DataFrame | None
    control_run_name: str = "control run"

    @property
    def step(self) -> int:
        """Where it lies in the run as it now is: for a rollback, the step that it went back to."""
        return _resumed_at(self.answer)


def effects_of(run: Run) -> list[Effect]:
    """Of each intervention that changed the learning, unless a rollback has since abandoned its steps."""
    answers = [each for each in applied(run.journal) if any(change.what != "state" for change in each.changes)]
    effects, fork, control_run_name, is_touched = [], None, "control run", False
    for index, answer in enumerate(answers):
        if answer.changed("twin"):
            fork = answer.changed("twin")
            control_run_name = f"control run forked at step {answer.step:,}" if is_touched else "control run"
        later, only_forks = answers[index + 1 :], all(change.what in ("twin", "state") for change in answer.changes)
        is_touched |= not only_forks
        if not (later and only_forks) and not any(_abandons(each, answer) for each in later):
            effect = _effect(run, answer, fork, min(map(_resumed_at, later), default=run.last_step))
            effects.append(effect._replace(control_run_name=control_run_name))
    return effects


def _abandons(later: Answer, answer: Answer) -> bool:
    if later.changed("step") and answer.changed("step"):
        return _resumed_at(later) <= _resumed_at(answer)
    return _resumed_at(later) < _resumed_at(answer)


def _resumed_at(answer: Answer) -> int:
    return int(back.new) if (back := answer.changed("step")) else answer.step


def _effect(run: Run, answer: Answer, fork: Change | None, until: int) -> Effect:
    start = _resumed_at(answer)
    history = run.episodes.filter(pl.col("step") <= start)
    if abandoned := _within(run.path, answer.abandoned):
        history = pl.concat([history, read_rows(abandoned, "episodes")], how="diagonal_relaxed")
    # Long enough for a fair sample, and short enough to show the run as it was at the time.
    steps = history["step"].tail(_SPAN_EPISODES + 1)
    span = max(round(answer.step * _SPAN_SHARE), answer.step - steps[0] if len(steps) > _SPAN_EPISODES else answer.step)

    folder = _within(run.path, fork.new if fork else None)
    control_run = read_rows(folder, "episodes") if folder and is_record(folder) else None
    end = (
        min(until, run.last_step, control_run["step"][-1])
        if control_run is not None and len(control_run)
        else min(until, run.last_step)
    )
    after = max(start, end - span), max(start, end)
    windows = {
        "before": _window(history, max(0, answer.step - span), answer.step),
        "after": _window(run.episodes, *after),
    }
    return Effect(
        answer, windows | ({} if control_run is None else {"twin": _window(control_run, *after)}), control_run
    )


def _within(record: Path, part: str | None) -> Path | None:
    """The journal names these folders, and a record may have come from anyone."""
    return record / part if part and (record / part).resolve().is_relative_to(record.resolve()) else None


def _window(episodes: pl.DataFrame, start: int, end: int) -> Window:
    rows = episodes.filter(pl.col("step").is_between(start, end, closed="right"), pl.col("reward").is_finite())
    if len(rows) < _FEWEST_EPISODES:
        return Window(start, end, len(rows), {})
    # Neighbouring episodes share a policy, so they count as one unit.
    blocks = np.arange(len(rows)) * min(_BLOCKS, len(rows)) // len(rows)
    totals = {
        name: np.bincount(blocks, rows[name].fill_null(0).to_numpy())
        for name in ("goals", "collisions", "reward")
        if episodes[name].count()
    }
    measures = {name: ratio(total, np.bincount(blocks), paired=True) for name, total in totals.items()}
    if len(totals) == 3 and (events := totals["goals"] + totals["collisions"]).any():
        measures["gc_ratio"] = ratio(totals["goals"], events, paired=True).clipped(0, 1)
    # Episodes that are all alike say nothing of what more of them might bring.
    bare = {
        name: Interval(each.estimate) for name, each in measures.items() if np.isclose(each.low, each.high, 1e-9, 0)
    }
    return Window(start, end, len(rows), measures | bare)
