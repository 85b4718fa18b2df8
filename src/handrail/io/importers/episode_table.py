"""The user's own table, with a row for each episode."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np
import polars as pl

from handrail.core.errors import HandrailError
from handrail.io.importers.columns import EPISODE_COLUMNS, FALLBACK_COLUMNS, STEP_OR_LENGTH, Mapped
from handrail.io.importers.restarts import falls_of, in_one_history
from handrail.io.importers.spreadsheet import Sheet
from handrail.io.runs.names import first_named, squash
from handrail.io.runs.tables import EPISODES, conform

RUN_COLUMNS = (
    *("run", "run_id", "run_name", "dir_name", "experiment", "variant"),
    *("algorithm", "algo", "method", "agent", "model", "trial", "seed"),
)
_NUMBERING = ("episode", "ep", "episode_id", "episode_number", "episode_index")
_CURIOSITY = ("curiosity_reward", "intrinsic_reward", "curiosity")
_LARGEST_COUNT = 2**53
_FEWEST_FINAL_BLANKS = 10


def episode_columns(sheet: Sheet, mapped: Mapped) -> dict[str, str]:
    """Which column holds each signal."""
    names = sheet.cells.columns
    chosen = {signal: name for signal, wanted in mapped.items() if (name := first_named([wanted], names))}
    for signal in EPISODE_COLUMNS.keys() - chosen.keys():
        for spellings in (EPISODE_COLUMNS[signal], FALLBACK_COLUMNS.get(signal, ())):
            matches = [name for name in names if squash(name) in spellings and name not in chosen.values()]
            if len(matches) > 1:
                raise HandrailError(
                    f"{sheet.path}: {' and '.join(map(repr, matches))} could each be the {signal}: "
                    f"choose with --column {signal}=NAME"
                )
            if matches:
                chosen[signal] = matches[0]
                break
    return chosen


def read_episodes(sheet: Sheet, chosen: dict[str, str], mapped: Mapped) -> tuple[pl.DataFrame, list[str]]:
    names, unused = dict(chosen), set(sheet.cells.columns) - set(chosen.values())
    either = first_named(STEP_OR_LENGTH, unused)
    if either and not {"step", "length"} <= chosen.keys():
        names["either"] = either
    columns = signal_columns(sheet, names, needed=("reward", "step") if "step" in names else ("reward",))
    if bonus := first_named(_CURIOSITY, unused):
        with suppress(HandrailError):  # A column that nobody asked for must not refuse the table.
            columns = columns.with_columns(curiosity_reward=sheet.numbers(bonus))
    episodes, is_in_order = _by_episode_number(columns.with_columns(phase=_phases(sheet)), sheet)
    notes = []
    if (
        "step" in episodes
        and "step" not in mapped
        and not {"length", "either"} & names.keys()
        and _are_lengths(episodes["step"].drop_nulls(), is_in_order)
    ):
        episodes = episodes.rename({"step": "length"})
        notes.append(f"the column {chosen['step']!r} does not rise, so it is read as the length of each episode")
    if "either" in episodes:
        # A running total rises on every row, which lengths do not do for long.
        is_total = "length" in chosen or ("step" not in chosen and _is_running_total(episodes["either"].drop_nulls()))
        episodes = episodes.rename({"either": "step" if is_total else "length"})
        notes.append(f"the column {either!r} is read as {'steps so far' if is_total else 'the length of each episode'}")

    if "step" not in episodes:
        if "length" not in episodes:
            notes.append("the table has no steps or lengths, so episodes are counted in place of steps")
        each = pl.col("length").fill_null(0) if "length" in episodes else pl.lit(1)
        episodes = episodes.with_columns(step=(each * (pl.col("phase") == "training")).cum_sum())
    subject = f"the column {names.get('step', either)!r}"
    episodes, restarts = in_one_history(episodes.drop_nulls(["step", "reward"]), subject)
    return conform(episodes, EPISODES), notes + restarts


def signal_columns(sheet: Sheet, names: Mapping[str, str], needed: Sequence[str]) -> pl.DataFrame:
    """Each signal's numbers, from the column named for it. A row that cannot be used is noted, and has no reward."""
    columns, is_bad = {}, pl.repeat(False, len(sheet.cells), eager=True)
    for signal, name in names.items():
        values, faults = sheet.numbers_and_faults(name)
        if signal == "collisions" and (values < 0).any():
            values = _without_negative_costs(values, sheet, name)
        if signal != "reward":
            values = values.fill_nan(None)
            is_impossible = ~values.is_between(0, _LARGEST_COUNT).fill_null(True)
            values = values.ceil()  # Any cost at all is a collision.
            if is_impossible.sum() > values.count() / 2:
                raise HandrailError(f"{sheet.path}: column {name!r} holds negative or endless {signal}")
            sheet.note(is_impossible, f"column {name!r} is negative or endless")
            values, faults = values.set(is_impossible, None), faults | is_impossible
        columns[signal], is_bad = values, is_bad | faults
    columns["reward"] = _with_final_blanks_as_nan(columns["reward"], is_bad, sheet)
    for signal in needed:
        sheet.note(is_blank := columns[signal].is_null() & ~is_bad, f"column {names[signal]!r} is blank")
        is_bad |= is_blank
    return pl.DataFrame(columns).with_columns(reward=pl.when(~is_bad).then("reward"))


def _with_final_blanks_as_nan(rewards: pl.Series, is_bad: pl.Series, sheet: Sheet) -> pl.Series:
    """pandas writes NaN as a blank. Where blanks begin only late, and then last, that is what they are."""
    is_blank = rewards.is_null() & ~is_bad
    first = int(is_blank.arg_max() or 0)
    if not first or is_blank.sum() < max(_FEWEST_FINAL_BLANKS, 0.9 * (len(rewards) - first)):
        return rewards
    sheet.notes.append(f"{sheet.path}: rewards are blank from row {sheet.rows[first]} on, and are read as NaN")
    return rewards.set(is_blank, float("nan"))


def _without_negative_costs(costs: pl.Series, sheet: Sheet, name: str) -> pl.Series:
    if not (costs > 0).any() and (costs < 0).sum() > costs.count() / 20:  # It may be a penalty, or a cost of living.
        sheet.notes.append(f"{sheet.path}: column {name!r} is never above 0, so collisions are unknown")
        return costs.clear(len(costs))
    sheet.notes.append(f"{sheet.path}: negative values in column {name!r} count as no collision")
    return costs.clip(0)


def _phases(sheet: Sheet) -> pl.Series:
    column = first_named(("phase", "mode", "split"), sheet.cells.columns)
    if column is None:
        return pl.repeat("training", len(sheet.cells), eager=True)
    evaluates = sheet.cells[column].str.contains("(?i)^(eval|test|val)").fill_null(False)
    return (evaluates & (not evaluates.all())).replace_strict({True: "evaluation", False: "training"})


def _by_episode_number(episodes: pl.DataFrame, sheet: Sheet) -> tuple[pl.DataFrame, bool]:
    """The rows that are episodes, and whether their order is known."""
    if not (numbering := first_named(_NUMBERING, sheet.cells.columns)):
        return episodes, False
    numbers = sheet.cells[numbering].str.replace_all(r"\D", "").cast(pl.Int64, strict=False)
    if 0 < numbers.null_count() < len(numbers) / 2:
        sheet.note(numbers.is_null(), f"there is no {numbering!r}, as in a total")
        episodes, numbers = episodes.filter(numbers.is_not_null()), numbers.drop_nulls()
    if "step" in episodes and ((numbers.diff() == 0) & (episodes["step"].diff() == 1)).sum() > len(numbers) / 2:
        raise HandrailError(f"{sheet.path} has a row for each step: add those up to a row for each episode")
    is_in_order = numbers.is_unique().all() and not numbers.has_nulls()
    # It may have been sorted by another column.
    return episodes[numbers.arg_sort()] if is_in_order else episodes, is_in_order


def _is_running_total(counts: pl.Series) -> bool:
    restarts = len(falls_of(counts.to_numpy())) if len(counts) > 10 else 0
    return len(counts) > 4 and (counts.diff() <= 0).sum() == restarts


def _are_lengths(steps: pl.Series, is_in_order: bool) -> bool:
    """A running total rises. Parallel environments may tie, or log a little out of turn."""
    if len(steps) < 5 or 0 < len(falls_of(steps.to_numpy())) == (steps.diff() < 0).sum():
        return False
    if steps.is_sorted():
        return steps.n_unique() == 1
    counts = steps.to_numpy()
    deepest_fall = (np.maximum.accumulate(counts) - counts).max()
    return bool(deepest_fall > counts.max() / 4 and (is_in_order or steps.n_unique() < 0.9 * len(steps)))
