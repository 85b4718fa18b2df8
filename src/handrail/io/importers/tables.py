"""Work out what kind of table a file is, and read the run or runs in it."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import polars as pl

from handrail.core.errors import HandrailError
from handrail.io.importers.bare_series import may_be_reward, read_array
from handrail.io.importers.columns import EPISODE_COLUMNS, FALLBACK_COLUMNS, STEP_TAGS, Mapped
from handrail.io.importers.episode_table import RUN_COLUMNS, episode_columns, read_episodes
from handrail.io.importers.scalar_table import (
    is_long,
    is_tensorboard_export,
    read_long,
    read_tensorboard_export,
    read_wide,
    step_column,
    wandb_runs,
)
from handrail.io.importers.spreadsheet import Sheet, read_headerless, read_parquet, read_sheet
from handrail.io.runs import Run
from handrail.io.runs.names import first_named, squash, tags_for

MAX_RUNS_IN_A_TABLE = 1000
NO_HEADER = "does not name its values"
_ROW = " row"  # No column has this name, since names are stripped.


def read_table(path: Path, name: str, mapped: Mapped) -> list[Run]:
    sheet = open_sheet(path, mapped)
    runs = _runs_in(sheet, name, mapped)
    return [replace(run, notes=list(dict.fromkeys([*sheet.notes, *run.notes]))) for run in runs]


def _runs_in(sheet: Sheet, name: str, mapped: Mapped) -> list[Run]:
    path, names = sheet.path, sheet.cells.columns
    if sheet.cells.is_empty():
        raise HandrailError(f"{path} has a header and no rows")
    if is_long(sheet):
        return [Run(run, path, "table", scalars=read_long(part)) for run, part in _split_runs(sheet, name).items()]
    if is_tensorboard_export(sheet):
        scalars, notes = read_tensorboard_export(sheet, may_be_reward(path.stem))
        return [Run(name, path, "tensorboard export", scalars=scalars, notes=notes)]
    if runs := wandb_runs(sheet):
        notes = ["a chart exported from W&B may be downsampled, and so incomplete"]
        if squash(names[0]) == "step":
            notes.append("its Step counts calls to log, not steps in the environment")
        elif "step" not in squash(names[0]):
            notes.append(f"its {names[0]!r} stands in for steps")
        return [
            Run(f"{name}/{run}", path, "W&B export", scalars=read_wide(sheet, names[0], tags), notes=notes)
            for run, tags in runs.items()
        ]

    is_progress = path.name.lower() == "progress.csv" and any("/" in name for name in names) and step_column(names, {})
    chosen = {} if is_progress else episode_columns(sheet, mapped)
    if "reward" in chosen and not _holds_rates(sheet, chosen):
        return [_episode_run(run, part, chosen, mapped) for run, part in _split_runs(sheet, name).items()]
    if step := step_column(names, mapped):
        parts = {name: sheet} if is_progress else _split_runs(sheet, name)
        return [Run(run, path, "table", scalars=read_wide(part, step)) for run, part in parts.items()]
    raise HandrailError(f"{path} has no reward column among {', '.join(names[:12])}: name it with --column reward=NAME")


def _holds_rates(sheet: Sheet, chosen: dict[str, str]) -> bool:
    """A success of 0.3 is a mean over episodes, so the rows are not single ones."""
    if not {"goals", "step"} <= chosen.keys():
        return False
    goals = sheet.cells[chosen["goals"]].str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    return bool(goals.is_between(0, 1, closed="none").any() and first_named(tags_for("goals"), [chosen["goals"]]))


def open_sheet(path: Path, mapped: Mapped) -> Sheet:
    if path.suffix.lower() == ".parquet":
        return read_parquet(path)
    if bare := read_array(path) if path.suffix.lower() == ".npy" else read_headerless(path):
        return _with_its_value_named(bare)
    known = {"episode", *map(squash, (*STEP_TAGS, *mapped.values()))}
    known = known.union(*EPISODE_COLUMNS.values(), *FALLBACK_COLUMNS.values())
    wanted = "a reward or a step column: name them with --column, as in --column reward=NAME"

    def is_header(keys: set[str]) -> bool:
        # W&B names a column `run - group/metric`, with `__MIN` beside it.
        return any(key.endswith("_min") or not known.isdisjoint(map(squash, (key, *key.split("/")))) for key in keys)

    return read_sheet(path, is_header, wanted)


def _with_its_value_named(sheet: Sheet) -> Sheet:
    stem = sheet.path.stem
    if not may_be_reward(stem):
        sheet.notes.append(f"{sheet.path} {NO_HEADER}. If they are reward, add --column reward={stem}")
        cells = sheet.cells if "step" in sheet.cells else sheet.cells.with_columns(step=sheet.rows.cast(pl.String))
        return replace(sheet, cells=cells.rename({"value": "value" if stem in cells else stem}))
    sheet.notes.append(f"{sheet.path} {NO_HEADER}, and they are taken for reward")
    return replace(sheet, cells=sheet.cells.rename({"value": "reward"}))


def _split_runs(sheet: Sheet, name: str) -> dict[str, Sheet]:
    """A table may hold many runs, told apart by columns such as `seed`."""
    keys = [key for wanted in RUN_COLUMNS if (key := first_named([wanted], sheet.cells.columns))]
    keys = [key for key in keys if sheet.cells[key].drop_nulls().n_unique() > 1]
    # A seed that is new on most rows is each episode's own.
    keys = [key for key in keys if sheet.cells[key].n_unique() < 0.8 * len(sheet.cells)]
    if not keys:
        return {name: sheet}
    if sheet.cells.select(keys).n_unique() > MAX_RUNS_IN_A_TABLE:
        raise HandrailError(
            f"{sheet.path} holds more than the {MAX_RUNS_IN_A_TABLE:,} runs allowed, by {', '.join(keys)}"
        )
    # A stray line that begins in such a column would pass for a run of one row.
    is_stray = sheet.cells.select((pl.len().over(keys) == 1) & pl.any_horizontal(pl.all().is_null())).to_series()
    sheet = sheet.without(is_stray, "it belongs to no run")
    parts = sheet.cells.with_columns(sheet.rows.alias(_ROW)).partition_by(keys, as_dict=True)
    return {
        "/".join([name, *(f"{key.lower()}-{value}" for key, value in zip(keys, values, strict=True))]): replace(
            sheet, cells=cells.drop(_ROW), rows=cells[_ROW]
        )
        for values, cells in parts.items()
    }


def _episode_run(name: str, sheet: Sheet, chosen: dict[str, str], mapped: Mapped) -> Run:
    episodes, notes = read_episodes(sheet, chosen, mapped)
    episodes, evaluations = (episodes.filter(phase=phase) for phase in ("training", "evaluation"))
    if episodes.is_empty():
        raise HandrailError(f"{sheet.path} has no rows with a reward in {chosen['reward']!r}")
    run = Run(name, sheet.path, "table", episodes, evaluations, notes=notes, columns=chosen)
    known = set(map(squash, tags_for("value loss", "entropy", "kl", "deviation")))
    statistics = {
        name: name for name in sheet.cells.columns if "loss" in name.lower().split("_") or squash(name) in known
    }
    if statistics and "step" in chosen and sheet.numbers(chosen["step"]).is_sorted():
        with suppress(HandrailError):  # A column that nobody asked for must not refuse the table.
            run = replace(run, scalars=read_wide(replace(sheet, notes=[]), chosen["step"], statistics))
    return replace(run, other_columns=sheet.cells.columns)
