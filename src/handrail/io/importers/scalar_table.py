"""Tables with a column for each statistic: progress files, and exports from TensorBoard and W&B."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from handrail.core.errors import HandrailError
from handrail.io.importers.columns import EPISODE_COLUMNS, STEP_TAGS, Mapped, logged_signals
from handrail.io.importers.restarts import each_tag_in_one_history
from handrail.io.importers.spreadsheet import Sheet, check_table_size
from handrail.io.runs.names import first_named, squash
from handrail.io.runs.tables import SCALARS, conform

_TENSORBOARD_SAMPLE = 1000
_FEWEST_GAPS, _EVEN_STEPS = 20, 10


def step_column(names: list[str], mapped: Mapped) -> str | None:
    return first_named([*filter(None, [mapped.get("step")]), *STEP_TAGS], names)


def read_wide(sheet: Sheet, step: str, tags: Mapping[str, str] | None = None) -> pl.DataFrame:
    """`tags` picks columns and names them. Columns of text are left out, unless they are needed."""
    steps, frames = sheet.numbers(step), []
    needed = tags or {each.tag for each in logged_signals(sheet.cells.columns, {}).values()}
    for column, tag in (tags or {name: name for name in sheet.cells.columns}).items():
        with suppress(*([] if column in needed else [HandrailError])):
            values = steps if column == step else sheet.numbers(column)
            frames.append(pl.DataFrame({"step": steps, "value": values}).with_columns(tag=pl.lit(tag)))
    return as_scalars(pl.concat(frames), f"the column {step!r}", sheet.notes)


def is_tensorboard_export(sheet: Sheet) -> bool:
    return {"walltime", "step", "value"} <= set(map(squash, sheet.cells.columns))


def is_long(sheet: Sheet) -> bool:
    """A row for each value of each tag, as tbparse and TensorBoard's data frames have it."""
    return {"tag", "step", "value"} <= set(map(squash, sheet.cells.columns))


def read_long(sheet: Sheet) -> pl.DataFrame:
    names = {squash(name): name for name in sheet.cells.columns}
    numbers = {key: sheet.numbers(names[key]) for key in ("step", "value")}
    rows = pl.DataFrame({"tag": sheet.cells[names["tag"]], **numbers}).drop_nulls("tag")
    return as_scalars(rows, f"the column {names['step']!r}", sheet.notes)


def read_tensorboard_export(sheet: Sheet, may_be_reward: bool) -> tuple[pl.DataFrame, list[str]]:
    names = {squash(name): name for name in sheet.cells.columns}
    named = re.fullmatch(r"run[-_].*-tag-(.+?)( \(\d+\))?", sheet.path.stem)
    scalars = read_wide(sheet, names["step"], {names["value"]: named[1] if named else "Value"})
    certainty = "is" if len(scalars) == _TENSORBOARD_SAMPLE else "may be"
    notes = [
        f"TensorBoard downsamples what it exports, so this {certainty} incomplete: the event files hold everything"
    ]
    if named:
        return scalars, notes
    # Statistics of learning are logged at even steps, and an episode's return wherever it ends.
    gaps = scalars["step"].diff().drop_nulls()
    if may_be_reward and gaps.n_unique() > _FEWEST_GAPS and np.gcd.reduce(gaps.to_numpy()) < _EVEN_STEPS:
        notes.append(
            "the export does not say what it holds. It is taken for reward, as it was logged when episodes ended"
        )
        return pl.concat([scalars, scalars.with_columns(tag=pl.lit("reward"))]), notes
    notes.append("the export does not say what it holds. If it is reward, add --column reward=Value")
    return scalars, notes


def wandb_runs(sheet: Sheet) -> dict[str, dict[str, str]]:
    """A W&B chart's export has a column named `run - metric` for each line, and its lowest and highest beside it."""
    runs: dict[str, dict[str, str]] = defaultdict(dict)
    for name in sheet.cells.columns[1:]:
        run, _, metric = name.rpartition(" - ")
        if not run or (squash(sheet.cells.columns[0]) == "episode" and squash(run) in EPISODE_COLUMNS["reward"]):
            return {}
        if not metric.upper().endswith(("__MIN", "__MAX")):
            runs[run][name] = metric
    return runs


def read_json_lines(path: Path, mapped: Mapped) -> tuple[pl.DataFrame, list[str]]:
    """A line of JSON for each dump, as RLlib and Dreamer write; or one JSON list of them."""
    check_table_size(path)
    notes, unread = list[str](), list[str]()

    def records() -> Iterator[Any]:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            for line in filter(str.strip, file):
                try:
                    yield json.loads(line)
                except (ValueError, RecursionError):
                    unread.append(line[:1])

    scalars = from_records(records(), mapped, notes)
    if scalars.is_empty():
        unread.clear()
        with suppress(ValueError, RecursionError):
            whole = json.loads(path.read_bytes())
            lists = [
                each for each in (whole.values() if isinstance(whole, dict) else [whole]) if isinstance(each, list)
            ]
            longest = max(lists, key=len)
            scalars = from_records(longest, mapped, notes)
    if scalars.is_empty():
        raise HandrailError(f"{path} holds no lines of JSON with a count of steps")
    return scalars, [f"{path}: skipped {len(unread)} lines that are not whole JSON"] * bool(unread) + notes


def from_records(records: Iterable[Any], mapped: Mapped, notes: list[str], counter: str | None = None) -> pl.DataFrame:
    """Nested dicts of numbers, each with its step. A tracker's own `counter` of dumps stands in where none has one."""
    rows, counted, step = [], [], None
    for record in records:
        with suppress(RecursionError, OverflowError):
            values = dict(_numbers_in(record, ""))
            count = values.pop(counter or "", None)
            values = {tag: value for tag, value in values.items() if not (counter and tag.startswith("_"))}
            phases = (str(record.get(key)) for key in ("phase", "mode", "split")) if isinstance(record, dict) else ()
            prefix = "eval/" * any(re.match("(?i)eval|test|val", phase) for phase in phases)
            if (step := step or step_column(list(values), mapped)) in values:
                rows += [(prefix + tag, values[step], value) for tag, value in values.items()]
            elif count is not None:
                counted += [(tag, count, value) for tag, value in values.items()]
    table = pl.DataFrame(rows or counted, {"tag": pl.String, "step": pl.Float64, "value": pl.Float64}, orient="row")
    return as_scalars(table, f"the count {step or counter!r}", notes)


def _numbers_in(value: Any, tag: str) -> Iterator[tuple[str, float]]:
    if isinstance(value, dict) and tag != "config":
        for key, inner in value.items():
            yield from _numbers_in(inner, f"{tag}/{key}" if tag else key)
    elif isinstance(value, int | float):
        yield tag, float(value)


def as_scalars(rows: pl.DataFrame, subject: str, notes: list[str]) -> pl.DataFrame:
    """Adds to `notes` if the steps, which `subject` names, go backwards."""
    rows = conform(rows.filter(pl.col("step").abs() < 2**62, pl.col("value").is_not_null()), SCALARS)
    scalars, restarts = each_tag_in_one_history(rows, subject)
    notes += restarts
    return scalars
