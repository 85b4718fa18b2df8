"""The user's own table, with a row for each episode."""

import polars as pl

from handrail.errors import HandrailError
from handrail.importers.columns import EPISODE_COLUMNS, FALLBACK_COLUMNS, STEP_OR_LENGTH, Mapped, first_named, squash
from handrail.importers.spreadsheet import Sheet
from handrail.runs.tables import EPISODES, conform

RUN_COLUMNS = ("run", "run_id", "run_name", "variant", "algorithm", "algo", "seed")
_NUMBERING = ("episode", "ep", "episode_id", "episode_number", "episode_index")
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


def read_episodes(sheet: Sheet, chosen: dict[str, str]) -> tuple[pl.DataFrame, list[str]]:
    columns = {signal: sheet.numbers(name) for signal, name in chosen.items()}
    either = first_named(STEP_OR_LENGTH, set(sheet.cells.columns) - set(chosen.values()))
    if either and not {"step", "length"} <= chosen.keys():
        columns["either"] = sheet.numbers(either)
    episodes, notes = pl.DataFrame(columns), []
    if numbering := first_named(_NUMBERING, sheet.cells.columns):
        order = sheet.cells[numbering].str.replace_all(r"\D", "").cast(pl.Int64, strict=False)
        if order.is_unique().all() and not order.has_nulls():  # It may have been sorted by another column.
            episodes = episodes[order.arg_sort()]
    if "either" in episodes:
        # A running total rises on every row, which lengths do not do for long.
        is_total = "length" in chosen or (
            "step" not in chosen and len(episodes) > 4 and (episodes["either"].diff() > 0).all()
        )
        episodes = episodes.rename({"either": "step" if is_total else "length"})
        notes.append(f"the column {either!r} is read as {'steps so far' if is_total else 'the length of each episode'}")

    for signal in set(episodes.columns) - {"reward"}:
        counts = episodes[signal].fill_nan(None)
        if not counts.is_between(0, _LARGEST_COUNT).all():
            raise HandrailError(
                f"{sheet.path}: column {chosen.get(signal, either)!r} holds negative or endless {signal}"
            )
        episodes = episodes.with_columns(counts.ceil())  # Any cost at all is a collision.
    if "step" not in episodes:
        if "length" not in episodes:
            notes.append("the table has no steps or lengths, so episodes are counted in place of steps")
        each = pl.col("length").fill_null(0) if "length" in episodes else pl.repeat(1, pl.len())
        episodes = episodes.with_columns(step=each.cum_sum())
    whole = episodes.drop_nulls(["step", "reward"]).sort("step", maintain_order=True)
    if len(whole) < len(episodes):
        notes.append(f"{sheet.path}: skipped {len(episodes) - len(whole)} rows that lack a reward or a step")
    return conform(whole.with_columns(phase=pl.lit("training")), EPISODES), notes
