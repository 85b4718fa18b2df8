"""The user's own table, with a row for each episode."""

from contextlib import suppress

import numpy as np
import polars as pl

from handrail.errors import HandrailError
from handrail.importers.columns import EPISODE_COLUMNS, FALLBACK_COLUMNS, STEP_OR_LENGTH, Mapped, first_named, squash
from handrail.importers.spreadsheet import Sheet
from handrail.runs.tables import EPISODES, conform

RUN_COLUMNS = (
    *("run", "run_id", "run_name", "dir_name", "experiment", "variant"),
    *("algorithm", "algo", "method", "agent", "model", "trial", "seed"),
)
_NUMBERING = ("episode", "ep", "episode_id", "episode_number", "episode_index")
_CURIOSITY = ("curiosity_reward", "intrinsic_reward", "curiosity")
_LARGEST_COUNT = 2**53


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
    columns = {signal: sheet.numbers(name) for signal, name in chosen.items()}
    either = first_named(STEP_OR_LENGTH, set(sheet.cells.columns) - set(chosen.values()))
    if either and not {"step", "length"} <= chosen.keys():
        columns["either"] = sheet.numbers(either)
    if bonus := first_named(_CURIOSITY, set(sheet.cells.columns) - set(chosen.values())):
        with suppress(HandrailError):  # A column that nobody asked for must not refuse the table.
            columns["curiosity_reward"] = sheet.numbers(bonus)
    columns["phase"] = _phases(sheet)
    episodes, is_in_order, notes = _by_episode_number(pl.DataFrame(columns), sheet)
    if "step" in episodes:
        steps = episodes["step"].fill_nan(None).drop_nulls()
        if "step" not in mapped and not {"length", "either"} & columns.keys() and _are_lengths(steps, is_in_order):
            episodes = episodes.rename({"step": "length"})
            notes.append(f"the column {chosen['step']!r} does not rise, so it is read as the length of each episode")
        elif _starts_again(steps):
            before = pl.col("step").shift(1)
            episodes = episodes.with_columns(
                pl.col("step") + (before * (pl.col("step") < before)).fill_null(0).cum_sum()
            )
            notes.append(f"the column {chosen['step']!r} starts again, so later rows are read as more of the same run")
    if "either" in episodes:
        # A running total rises on every row, which lengths do not do for long.
        is_total = "length" in chosen or (
            "step" not in chosen and len(episodes) > 4 and (episodes["either"].diff() > 0).all()
        )
        episodes = episodes.rename({"either": "step" if is_total else "length"})
        notes.append(f"the column {either!r} is read as {'steps so far' if is_total else 'the length of each episode'}")

    for signal in set(episodes.columns) - {"reward", "curiosity_reward", "phase"}:
        counts = episodes[signal].fill_nan(None)
        if not counts.is_between(0, _LARGEST_COUNT).all():
            raise HandrailError(
                f"{sheet.path}: column {chosen.get(signal, either)!r} holds negative or endless {signal}"
            )
        episodes = episodes.with_columns(counts.ceil())  # Any cost at all is a collision.
    if "step" not in episodes:
        if "length" not in episodes:
            notes.append("the table has no steps or lengths, so episodes are counted in place of steps")
        each = pl.col("length").fill_null(0) if "length" in episodes else pl.lit(1)
        episodes = episodes.with_columns(step=(each * (pl.col("phase") == "training")).cum_sum())
    whole = episodes.drop_nulls(["step", "reward"]).sort("step", maintain_order=True)
    if len(whole) < len(episodes):
        notes.append(f"{sheet.path}: skipped {len(episodes) - len(whole)} rows that lack a reward or a step")
    return conform(whole, EPISODES), notes


def _phases(sheet: Sheet) -> pl.Series:
    column = first_named(("phase", "mode", "split"), sheet.cells.columns)
    words = sheet.cells[column] if column else pl.repeat("", len(sheet.cells), eager=True)
    evaluates = words.str.contains("(?i)^(eval|test|val)").fill_null(False)
    return (evaluates & (not evaluates.all())).replace_strict({True: "evaluation", False: "training"})


def _by_episode_number(episodes: pl.DataFrame, sheet: Sheet) -> tuple[pl.DataFrame, bool, list[str]]:
    """The rows that are episodes; whether their order is known; and notes."""
    if not (numbering := first_named(_NUMBERING, sheet.cells.columns)):
        return episodes, False, []
    numbers, notes = sheet.cells[numbering].str.replace_all(r"\D", "").cast(pl.Int64, strict=False), []
    if 0 < numbers.null_count() < len(numbers) / 2:
        notes.append(f"{sheet.path}: skipped {numbers.null_count()} rows with no {numbering!r}, such as totals")
        episodes, numbers = episodes.filter(numbers.is_not_null()), numbers.drop_nulls()
    if "step" in episodes and ((numbers.diff() == 0) & (episodes["step"].diff() == 1)).sum() > len(numbers) / 2:
        raise HandrailError(f"{sheet.path} has a row for each step: add those up to a row for each episode")
    is_in_order = numbers.is_unique().all() and not numbers.has_nulls()
    # It may have been sorted by another column.
    return episodes[numbers.arg_sort()] if is_in_order else episodes, is_in_order, notes


def _starts_again(steps: pl.Series) -> bool:
    """It rises, but for a rare fall back to its beginning."""
    counts = steps.to_numpy()
    changes = np.diff(counts)
    after_falls = counts[1:][changes < 0]
    return bool(0 < 10 * len(after_falls) <= (changes > 0).sum() and after_falls.max() <= counts[1])


def _are_lengths(steps: pl.Series, is_in_order: bool) -> bool:
    """A running total rises. Parallel environments may tie, or log a little out of turn."""
    if len(steps) < 5 or _starts_again(steps):
        return False
    if steps.is_sorted():
        return steps.n_unique() == 1
    counts = steps.to_numpy()
    deepest_fall = (np.maximum.accumulate(counts) - counts).max()
    return bool(deepest_fall > counts.max() / 4 and (is_in_order or steps.n_unique() < 0.9 * len(steps)))
