"""Tables of numbers as people save them: any usual separator, decimal commas, titles, empty rows."""

import csv
import io
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Self

import polars as pl
import polars.selectors as cs
import psutil

from handrail.core.errors import HandrailError, first_line
from handrail.core.text import counted

MAX_TABLE_BYTES = 2_000_000_000
MEMORY_FOR_A_BYTE = 12
"""What reading and auditing a table of short rows takes."""

MAX_PARQUET_CELLS = 200_000_000
_MAX_TITLE_LINES = 50
_PIECE_CHARACTERS = 8_000_000
_SEPARATORS = ",;\t|"
_BLANKS = ["", "na", "n/a", "#n/a", "none", "null", "-"]
_WORDS = {
    **dict.fromkeys(("true", "t", "yes", "y", "wahr", "vrai", "verdadero", "vero", "waar"), "1"),
    **dict.fromkeys(("false", "f", "no", "n", "falsch", "faux", "falso", "onwaar"), "0"),
}

_COMMENT = r"^#(\D|$)"
_FORMULA_ERROR = r"^#([A-Z/0]+[!?]|N/A)$"
_SUMMARY = r"(?i)^((grand |sub)?totals?|sum|mean|average|avg|median|min|max|std|summe|gesamt|mittelwert|somme)\b"
_NUMBER = r"^[+-]?[\d.,]*\d[.,]?([eE][+-]?\d+)?$"

# As Python prints one number: tensor(3.5, device='cuda:0'), np.float64(3.5), [3.5] or np.True_.
_PRINTED = r"^(?:[a-z][\w.]*\(|\[)[\[ ]*([^\s,()\[\]]+)[\] ]*(?:, *\w+=.*)?\)?$|^np\.(true|false)_$"
_NAMED_ROWS, _MOSTLY = 5, 0.8

_DIGITS = r"^[+-]?[\d.,]+(e[+-]?\d+)?$"
_POINT_DECIMAL = r"^[+-]?([1-9]\d{0,2}(,\d{3})+|\d*)(\.\d*)?(e[+-]?\d+)?$"
_COMMA_DECIMAL = r"^[+-]?([1-9]\d{0,2}(\.\d{3})+|\d*)(,\d*)?(e[+-]?\d+)?$"


def check_table_size(path: Path) -> None:
    """Refuse a table at once, rather than be killed halfway through it."""
    size = path.stat().st_size
    if size > MAX_TABLE_BYTES:
        raise HandrailError(f"{path} is larger than the {MAX_TABLE_BYTES // 10**9} GB allowed for a table")
    if (needed := MEMORY_FOR_A_BYTE * size) > (usable := _usable_memory()):
        raise HandrailError(
            f"{path} needs about {needed / 1e9:.1f} GB of memory, and this process may use {usable / 1e9:.1f} GB"
        )


def _usable_memory() -> int:
    limits = [psutil.virtual_memory().total]
    if sys.platform == "linux":
        limits += [psutil.Process().rlimit(kind)[0] for kind in (psutil.RLIMIT_AS, psutil.RLIMIT_DATA)]
    return min(limit for limit in limits if limit != -1)


@dataclass(frozen=True)
class Sheet:
    """Cells as text. `preamble` is whatever stood above the header, and `rows` number the cells' rows in the file."""

    path: Path
    preamble: str
    cells: pl.DataFrame
    rows: pl.Series
    separator: str
    notes: list[str] = field(default_factory=list)

    def filter(self, keep: pl.Series) -> Self:
        return self if keep.all() else replace(self, cells=self.cells.filter(keep), rows=self.rows.filter(keep))

    def without(self, is_bad: pl.Series, why: str) -> Self:
        """Leave these rows out, with a note that names them."""
        self.note(is_bad, why)
        return self.filter(~is_bad)

    def note(self, is_bad: pl.Series, why: str) -> None:
        if len(rows := self.rows.filter(is_bad)):
            named = ", ".join(map(str, rows[:_NAMED_ROWS])) + (" and more" if len(rows) > _NAMED_ROWS else "")
            which = f"row {named}" if len(rows) == 1 else f"{counted(len(rows), 'row')} ({named})"
            self.notes.append(f"{self.path}: skipped {which}: {why}")

    def numbers(self, column: str) -> pl.Series:
        """A column as floats. True and false are 1 and 0. A blank is null, and so, with a note, is a rare bad cell."""
        return self.numbers_and_faults(column)[0]

    def numbers_and_faults(self, column: str) -> tuple[pl.Series, pl.Series]:
        """The numbers, and which cells held something else."""
        text = self.cells[column]
        values = text.cast(pl.Float64, strict=False)
        if self.separator == ",":  # What is plainly a number there needs no second look, unless others have commas.
            is_odd = values.is_null() & text.is_not_null()
            if not (odd := _tidy(text.filter(is_odd))).str.contains(r"^[+-]?[\d.]*,[\d.,]+(e[+-]?\d+)?$").any():
                values = values.scatter(is_odd.arg_true(), odd.cast(pl.Float64, strict=False))
                is_odd = is_odd.clone().scatter(is_odd.arg_true(), odd.is_not_null())
                return values, self._faults(column, values, is_odd & values.is_null())
        text = _tidy(text)
        plain = text.str.replace_all(".", "", literal=True) if self._has_decimal_commas(text) else _ungroup(text)
        values = plain.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False).set(_is_garbled(text), None)
        return values, self._faults(column, values, values.is_null() & text.is_not_null())

    def _faults(self, column: str, values: pl.Series, is_bad: pl.Series) -> pl.Series:
        if is_bad.any():
            first = int(is_bad.arg_true()[0])
            fault = f"column {column!r} holds {self.cells[column][first][:40]!r}, which is not a number"
            if is_bad.sum() >= values.count():
                raise HandrailError(f"{self.path}, row {self.rows[first]}: {fault}")
            self.note(is_bad, fault)
        return is_bad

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
    pieces = list(read_pieces(path, is_header, wanted))
    return replace(
        pieces[0], cells=pl.concat(each.cells for each in pieces), rows=pl.concat(each.rows for each in pieces)
    )


def read_pieces(path: Path, is_header: Callable[[set[str]], bool], wanted: str) -> Iterator[Sheet]:
    """As `read_sheet`, some megabytes at a time. The pieces share one list of notes."""
    check_table_size(path)
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = list(islice(io.StringIO(file.read(1_000_000)), _MAX_TITLE_LINES))
    if "\0" in "".join(lines).rstrip("\0")[:1000]:
        raise HandrailError(f"{path} is not UTF-8 text (UTF-16, perhaps): save it as CSV UTF-8")

    headers = []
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
    notes, first_row = list[str](), 2 - above
    for text in _body(path, 1 - above, separator, notes):
        cells = _read_cells(path, text, len(names), separator)
        numbers = pl.int_range(first_row, first_row := first_row + len(cells), dtype=pl.UInt32, eager=True)
        yield _only_data(Sheet(path, "".join(lines[:-above]), cells, numbers, separator, notes), names)


def read_headerless(path: Path) -> Sheet | None:
    """A file that is one column of numbers, `value`, or two, `step` and `value`. None for any other."""
    check_table_size(path)
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = [line for line in islice(io.StringIO(file.read(100_000)), _MAX_TITLE_LINES) if line.strip(" \n,;\t")]
    for separator in ";\t|, ":
        rows = [list(filter(None, _split(line, separator))) for line in lines]
        is_data = [all(map(_is_one_number, row)) for row in rows]
        titles = is_data.index(True) if any(is_data) else len(rows)
        widths = [len(row) for row, is_numbers in zip(rows, is_data, strict=True) if is_numbers]
        width = 1 if separator == " " and widths.count(1) > widths.count(2) else 2
        is_table = bool(widths) and widths.count(width) >= _MOSTLY * (len(rows) - titles)
        if is_table and not any(_may_be_a_header(line, separator) for line in lines[:titles]):
            names, notes = ["step", "value"][-width:], list[str]()
            cells = pl.concat(
                _read_cells(path, text, len(names), separator) for text in _body(path, 0, separator, notes)
            )
            sheet = Sheet(
                path, "", cells, pl.int_range(1, len(cells) + 1, dtype=pl.UInt32, eager=True), separator, notes
            )
            sheet = _only_data(sheet.filter(cells[:, 0].str.contains(r"^[-+.\dnNi]").fill_null(False)), names)
            if len(names) == 1 or _counts_up(sheet.numbers("step")):
                return sheet
    return None


def _is_one_number(cell: str) -> bool:
    """Under another separator, a whole row of numbers is one cell of digits, points and commas."""
    return cell[-1].isdigit() and bool(re.match(f"{_POINT_DECIMAL}|{_COMMA_DECIMAL}", cell.lower()))


def _may_be_a_header(line: str, separator: str) -> bool:
    """It has a name for each column, where a title is a sentence and a row with a bad cell begins with its step."""
    if re.match(r"(?i)```|sep=|[-+]?\d|nan\b", line):
        return False
    cells = list(filter(None, _split(line, separator)))
    if re.search(r"\S[,;|]\S", line):  # As in Step,Mean Reward, over rows that read as one number: 100,200.
        return True
    return len(cells) <= 2 if separator == " " else len(cells) > 1 or " " not in cells[0]


def _counts_up(steps: pl.Series) -> bool:
    """One column with decimal commas also splits into two."""
    return bool((steps % 1 == 0).all() and (steps.diff() >= 0).sum() >= 0.9 * (len(steps) - 1))


def _body(path: Path, skipped_lines: int, separator: str, notes: list[str]) -> Iterator[str]:
    """The text below the header, in pieces of whole rows, so that a large file is never in memory at once."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for _ in range(skipped_lines):
            file.readline()
        text = ""
        while more := file.read(_PIECE_CHARACTERS) + file.readline():
            is_last = len(more) < _PIECE_CHARACTERS  # It may be too short to tell a stray row from the rest.
            if text and not is_last and _closed_quotes(text, separator).count('"') % 2 == 0:
                yield text
                text = ""
            text += more
    if _is_cut_short(text := text.rstrip("\0"), separator):  # A crash can leave zeros.
        text = text[: text.rindex("\n") + 1]
        notes.append(f"{path} is cut short: its unfinished last row is left out")
    yield text


def _closed_quotes(text: str, separator: str) -> str:
    """A lone quote in mid-cell opens nothing, but would swallow the rows below it."""
    inner = rf'[^"\n{re.escape(separator)}]'
    return re.sub(rf'(?m)^([^"\n]*{inner})"({inner}[^"\n]*)$', r"\1'\2", text) if '"' in text else text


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
        cells = table.cast(pl.String).collect()
        return Sheet(path, "", cells, pl.int_range(1, len(cells) + 1, eager=True), ",")
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise HandrailError(f"{path} is damaged: {first_line(error)}") from None


def _read_cells(path: Path, body: str, width: int, separator: str) -> pl.DataFrame:
    """The cells, and a last column that says whether the row has more."""
    source = separator.join(map(str, range(width + 1))) + "\n" + _closed_quotes(body, separator)
    try:
        cells = pl.read_csv(source.encode(), separator=separator, infer_schema=False, truncate_ragged_lines=True)
        return cells.select(pl.all().str.strip_chars().replace("", None)).with_columns(pl.last().is_not_null())
    except pl.exceptions.PolarsError as error:
        raise HandrailError(f"{path} is damaged: {first_line(error)}") from None


def _only_data(sheet: Sheet, names: list[str]) -> Sheet:
    """Name the columns, and drop empty rows, repeated headers, remarks, stray lines and rows that ran together."""
    named = {str(index): name for index, name in enumerate(names) if name}
    if len({column_key(name) for name in named.values()}) < len(named):
        raise HandrailError(f"{sheet.path} has two columns with the same name")
    is_long = sheet.cells[:, -1]
    sheet = replace(sheet, cells=sheet.cells.select(*named))
    first = sheet.cells[:, 0]
    is_remark = first.str.contains(_SUMMARY)
    # Where the first column names runs, `mean-field` on many rows is one of them.
    if is_remark.any() and first.str.contains(_NUMBER).sum() <= first.count() / 2:
        is_remark &= first.is_unique()
    is_remark |= first.str.contains(_COMMENT) & ~first.str.contains(_FORMULA_ERROR)
    repeats_header = pl.all_horizontal(pl.col(slot).eq_missing(name) for slot, name in named.items())
    is_layout = pl.all_horizontal(pl.all().is_null()) | repeats_header | is_remark
    is_data = ~sheet.cells.select(is_layout.fill_null(False)).to_series()
    sheet, is_long = sheet.filter(is_data), is_long.filter(is_data)

    has_numbers = pl.any_horizontal(pl.all().str.contains(rf"{_NUMBER}|(?i){_PRINTED}|^(nan|-?inf)$").fill_null(False))
    if (is_stray := ~sheet.cells.select(has_numbers).to_series()).sum() < len(is_stray) / 2:
        sheet, is_long = sheet.without(is_stray, "no cell holds a number"), is_long.filter(~is_stray)
    if is_long.sum() > max(len(is_long) / 20, len(is_long) > 4):
        raise HandrailError(
            f"{sheet.path} has rows with more cells than its header, from row {sheet.rows.filter(is_long)[0]}: "
            "are there unquoted decimal commas?"
        )
    sheet = sheet.without(is_long, "there are more cells than the header has")
    return replace(sheet, cells=sheet.cells.rename(named))


def _tidy(text: pl.Series) -> pl.Series:
    text = text.str.to_lowercase().str.replace(_PRINTED, "${1}${2}")
    text = text.str.replace_all(r"[\s'\u2019]", "").str.replace("\u2212", "-")
    return text.replace(dict.fromkeys(_BLANKS) | _WORDS)


def _is_garbled(text: pl.Series) -> pl.Series:
    """Digits that make no number either way, as where a cut row ran into the next: 12.13.5."""
    fits = text.str.contains(_POINT_DECIMAL) | text.str.contains(_COMMA_DECIMAL)
    return (text.str.contains(_DIGITS) & ~fits).fill_null(False)


def _fits(text: pl.Series) -> tuple[bool, bool]:
    """Whether the column's numbers can all be read with decimal points, and with decimal commas."""
    numeric = text.filter(text.str.contains(_DIGITS) & ~_is_garbled(text))
    return bool(numeric.str.contains(_POINT_DECIMAL).all()), bool(numeric.str.contains(_COMMA_DECIMAL).all())


def _ungroup(text: pl.Series) -> pl.Series:
    return text.str.replace_all(",", "", literal=True)
