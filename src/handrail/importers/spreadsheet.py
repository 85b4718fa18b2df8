"""Tables of numbers as people save them: any usual separator, decimal commas, titles, empty rows."""

import csv
import io
import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import polars as pl
import polars.selectors as cs

from handrail.errors import HandrailError, first_line

MAX_TABLE_BYTES = 2_000_000_000
MAX_PARQUET_CELLS = 200_000_000
_MAX_TITLE_LINES = 50
_SEPARATORS = ",;\t|"
_BLANKS = ["", "na", "n/a", "#n/a", "none", "null", "-"]
_WORDS = {
    **dict.fromkeys(("true", "t", "yes", "y", "wahr", "vrai", "verdadero", "vero", "waar"), "1"),
    **dict.fromkeys(("false", "f", "no", "n", "falsch", "faux", "falso", "onwaar"), "0"),
}

_COMMENT = r"^#(\D|$)"
_SUMMARY = r"(?i)^((grand |sub)?totals?|sum|mean|average|avg|median|min|max|std|summe|gesamt|mittelwert|somme)\b"
_NUMBER = r"^[+-]?[\d.,]*\d[.,]?([eE][+-]?\d+)?$"

_POINT_DECIMAL = r"^[+-]?([1-9]\d{0,2}(,\d{3})+|\d*)(\.\d*)?(e[+-]?\d+)?$"
_COMMA_DECIMAL = r"^[+-]?([1-9]\d{0,2}(\.\d{3})+|\d*)(,\d*)?(e[+-]?\d+)?$"


@dataclass(frozen=True)
class Sheet:
    """Cells as text. `preamble` is whatever stood above the header."""

    path: Path
    preamble: str
    cells: pl.DataFrame
    separator: str
    notes: tuple[str, ...] = ()

    def numbers(self, column: str) -> pl.Series:
        """A column as floats; true and false are 1 and 0, and a blank is null."""
        text = self.cells[column]
        if self.separator == ",":
            quick = text.cast(pl.Float64, strict=False)
            if quick.null_count() == text.null_count():
                return quick
        text = _tidy(text)
        plain = text.str.replace_all(".", "", literal=True) if self._has_decimal_commas(text) else _ungroup(text)
        values = plain.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        if (unread := text.filter(values.is_null() & text.is_not_null())).len():
            raise HandrailError(f"{self.path}: column {column!r} holds {unread[0][:40]!r}, which is not a number")
        return values

    def _has_decimal_commas(self, text: pl.Series) -> bool:
        as_points, as_commas = _fits(text)
        if not (as_points or as_commas):
            raise HandrailError(f"{self.path}: column {text.name!r} mixes decimal points and decimal commas")
        if as_points != as_commas or not text.str.contains("[.,]").any():
            return not as_points
        # Every value reads both ways, as 1,250 does. The other columns may show which is meant.
        others = {_fits(_tidy(self.cells[name])) for name in self.cells.columns}
        if ((True, False) in others) != ((False, True) in others):
            return (False, True) in others
        if not text.str.contains(",").any() and self.separator != ";":
            return False
        example = text.filter(text.str.contains("[.,]"))[0]
        raise HandrailError(
            f"{self.path}: in column {text.name!r}, {example} may mark decimals or thousands: "
            "save the file without thousands separators and with decimal points"
        )


def column_key(name: str) -> str:
    """`Episode Reward` and `episode-reward` are both `episode_reward`."""
    return re.sub(r"[\s_-]+", "_", name.strip().lower())


def read_sheet(path: Path, is_header: Callable[[set[str]], bool], wanted: str) -> Sheet:
    """Read from the first line whose column keys satisfy `is_header`, which `wanted` puts in words."""
    check_table_size(path)
    text = path.read_text(encoding="utf-8-sig", errors="replace").rstrip("\0")  # A crash can leave those.
    if "\0" in text[:1000]:
        raise HandrailError(f"{path} is not UTF-8 text (UTF-16, perhaps): save it as CSV UTF-8")

    lines, headers = list(islice(io.StringIO(text[:1_000_000]), _MAX_TITLE_LINES)), []
    for separator in _SEPARATORS:
        rows = [_split(line, separator) for line in lines]
        for index, names in enumerate(rows):
            if is_header({column_key(name) for name in names}):
                headers.append((_header_likeness(names, rows[index + 1 :]), -index, names, separator))
    if not headers and "\ufffd" in "".join(lines):
        raise HandrailError(f"{path} is not UTF-8 text: save it as CSV UTF-8")
    if not headers:
        raise HandrailError(f"{path} has no header row with {wanted}")
    _, above, names, separator = max(headers, key=lambda header: header[:2])
    if len(names) == 1 and separator == ",":
        separator = "\t"  # In a lone column, a comma is a decimal one.
    preamble = "".join(lines[:-above])
    body, notes = text[len(preamble) + len(lines[-above]) :], []
    if _is_cut_short(body, separator):
        body = body[: body.rindex("\n") + 1]
        notes.append(f"{path} is cut short: its unfinished last row is left out")
    return Sheet(path, preamble, _read_cells(path, body, names, separator), separator, tuple(notes))


def _split(line: str, separator: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line[:100_000]], delimiter=separator), [])]


def _header_likeness(names: list[str], below: list[list[str]]) -> tuple[bool, bool, int]:
    """A title or a note may use a column's name too. A header is wide, has no numbers, and has some under it."""
    following = next(filter(any, below), [])
    has_numbers = [any(re.match(_NUMBER, cell) for cell in row) for row in (names, following)]
    return not has_numbers[0], has_numbers[1] and len(following) >= sum(map(bool, names)), sum(map(bool, names))


def _is_cut_short(body: str, separator: str) -> bool:
    """The last line has no end, and lacks cells that the one before it has, or stops in mid-word."""
    lines = body[-200_000:].split("\n")[-2:]
    if len(lines) < 2 or not lines[1].strip() or re.match(_COMMENT, lines[1]):
        return False
    before, last = (_split(line, separator) for line in lines)
    return len(last) < len(before) or last[-1].lower() in ("tr", "tru", "fa", "fal", "fals")


def read_parquet(path: Path) -> Sheet:
    check_table_size(path)
    try:
        table = pl.scan_parquet(path, glob=False).select(
            cs.numeric() | cs.boolean() | cs.string(include_categorical=True)
        )
        if table.select(pl.len()).collect().item() * len(table.collect_schema()) > MAX_PARQUET_CELLS:
            raise HandrailError(f"{path} unpacks to more than the {MAX_PARQUET_CELLS:,} cells allowed")
        return Sheet(path, "", table.cast(pl.String).collect(), ",")
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise HandrailError(f"{path} is damaged: {first_line(error)}") from None


def check_table_size(path: Path) -> None:
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise HandrailError(f"{path} is larger than the {MAX_TABLE_BYTES // 10**9} GB allowed for a table")


def _read_cells(path: Path, body: str, names: list[str], separator: str) -> pl.DataFrame:
    named = {str(index): name for index, name in enumerate(names) if name}
    if len({column_key(name) for name in named.values()}) < len(named):
        raise HandrailError(f"{path} has two columns with the same name")
    # One column more than the header has, to catch rows that are too long.
    slots = [str(index) for index in range(len(names) + 1)]
    try:
        source = (separator.join(slots) + "\n" + body).encode()
        cells = pl.read_csv(source, separator=separator, infer_schema=False, truncate_ragged_lines=True)
    except pl.exceptions.PolarsError as error:
        raise HandrailError(f"{path} is damaged: {first_line(error)}") from None
    cells = cells.select(pl.all().str.strip_chars().replace("", None))
    if cells[slots[-1]].count():
        raise HandrailError(f"{path} has rows with more cells than its header: are there unquoted decimal commas?")
    is_empty = pl.all_horizontal(pl.all().is_null())
    repeats_header = pl.all_horizontal(pl.col(slot).eq_missing(name) for slot, name in named.items())
    # Where the first column names runs, `mean-field` on many rows is one of them.
    stands_out = pl.first().is_unique() | (pl.first().str.contains(_NUMBER).mean() > 0.5)
    is_remark = pl.first().str.contains(_COMMENT) | (pl.first().str.contains(_SUMMARY) & stands_out)
    return cells.select(*named).filter(~is_empty & ~repeats_header & ~is_remark.fill_null(False)).rename(named)


def _tidy(text: pl.Series) -> pl.Series:
    text = text.str.to_lowercase().str.replace_all(r"[\s'\u2019]", "").str.replace("\u2212", "-")
    return text.replace(dict.fromkeys(_BLANKS) | _WORDS)


def _fits(text: pl.Series) -> tuple[bool, bool]:
    """Whether the column's numbers can all be read with decimal points, and with decimal commas."""
    numeric = text.filter(text.str.contains(r"^[+-]?[\d.,]+(e[+-]?\d+)?$"))
    return bool(numeric.str.contains(_POINT_DECIMAL).all()), bool(numeric.str.contains(_COMMA_DECIMAL).all())


def _ungroup(text: pl.Series) -> pl.Series:
    return text.str.replace_all(",", "", literal=True)
