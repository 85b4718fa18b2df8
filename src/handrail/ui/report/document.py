"""What a report holds, and how it becomes one HTML file."""

import base64
import html
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from importlib.util import find_spec
from numbers import Real
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import jinja2
from markupsafe import Markup

from handrail.core import VERSION
from handrail.core.errors import HandrailError
from handrail.core.finding import Finding
from handrail.core.text import short_number
from handrail.io.runs.files import write_atomically
from handrail.io.runs.journal import in_words
from handrail.ui.report.figure import VEGA_LITE_VERSION, Figure, converter
from handrail.ui.report.series import assign_styles

_SIGNATURE = b'<meta name="generator" content="Handrail">'
_TABLE_WIDTHS, _CHARACTER_PIXELS, _CELL_PADDING, _LONGEST_WORD = (280, 340, 480, 640, 800, 960, 9999), 7.5, 18, 20


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    caption: str = ""
    leads: bool = False
    """It comes before the figures. Any other is detail, and starts folded."""
    words: int = 1
    """How many of its first columns are words, and so start at the left."""


@dataclass(frozen=True)
class Card:
    """A finding, with where it was seen and the figure that shows it."""

    finding: Finding
    where: str = ""
    figure: str | None = None


@dataclass(frozen=True)
class Media:
    """A picture or a clip, which the page holds within itself."""

    content: bytes
    mime_type: str
    caption: str

    @classmethod
    def filmed(cls, write: Callable[[Path], None], caption: str) -> Self:
        """An MP4 or, in handrail-slim, a GIF."""
        name, mime_type = ("clip.mp4", "video/mp4") if find_spec("av") else ("clip.gif", "image/gif")
        with TemporaryDirectory() as folder:
            write(Path(folder, name))
            return cls(Path(folder, name).read_bytes(), mime_type, caption)

    @property
    def url(self) -> str:
        return f"data:{self.mime_type};base64,{base64.b64encode(self.content).decode()}"


@dataclass(frozen=True)
class Section:
    """One verdict and its support: a study, or one audited run."""

    name: str
    standing: str
    verdict: str
    facts: Sequence[str]
    cards: Sequence[Card]
    not_checked: Sequence[str]
    figures: Sequence[Figure]
    claims: Sequence[Any] = ()
    tables: Sequence[Table] = ()
    notes: Sequence[str] = ()
    media: Sequence[Media] = ()
    brief: str = ""
    """Its reason in the list of sections, where the verdict is too long for that."""
    numbers: Mapping[str, float | None] = field(default_factory=dict)
    """What the list of sections shows of it, by column."""


@dataclass(frozen=True)
class Report:
    title: str
    subtitle: str
    sections: Sequence[Section]
    settings: dict[str, str] = field(default_factory=dict)
    lists_last: bool = False
    """Of several sections, the first sums up the rest. Their list comes straight after its verdict, or at its end."""

    @cached_property
    def figures(self) -> list[Figure]:
        """Each names what it is of, and a series looks the same in all of them."""
        styles = assign_styles([figure.series for section in self.sections for figure in section.figures])
        return [
            replace(figure, subject=section.name if number else self.title, styles=styles)
            for number, section in enumerate(self.sections)
            for figure in section.figures
        ]

    def html(self) -> str:
        vega, charts = vega_bundle(), [figure.for_page() for figure in self.figures]
        return template("report.html").render(report=self, charts=charts, vega=vega, version=VERSION)

    def notebook_html(self) -> str:
        if not find_spec("vl_convert"):
            return f'<iframe srcdoc="{html.escape(self.html())}" width="100%" height="800"></iframe>'
        return template("notebook.html").render(report=self)

    def write(self, path: Path) -> None:
        check_report_path(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, self.html().encode(errors="replace"))

    def export_figures(self, folder: Path) -> None:
        converter()
        folder.mkdir(parents=True, exist_ok=True)
        for figure in self.figures:
            figure.export(folder)


@cache
def vega_bundle() -> str:
    """The charts' JavaScript. handrail-slim has no converter, so its wheel holds a copy."""
    copy = Path(__file__).with_name("vega.js")
    return copy.read_text("utf-8") if copy.exists() else converter().javascript_bundle(vl_version=VEGA_LITE_VERSION)


@cache
def template(name: str, package: str = "handrail.ui.report") -> jinja2.Template:
    """Another package's templates may include the report's."""
    loader = jinja2.ChoiceLoader([jinja2.PackageLoader(each) for each in (package, "handrail.ui.report")])
    pages = jinja2.Environment(
        loader=loader,
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters["number"] = in_digits
    pages.globals |= {"layout_of": _layout_of, "TABLE_WIDTHS": _TABLE_WIDTHS}
    pages.globals["source"] = lambda name: Markup(loader.get_source(pages, name)[0])  # A file that is no template.
    pages.filters["in_words"] = in_words
    return pages.get_template(name)


def in_digits(value: Any) -> Any:
    """A count, such as a step, keeps every digit."""
    if isinstance(value, bool) or not isinstance(value, Real):
        return "" if value is None else value
    number = float(value)
    return f"{number + 0.0:,.0f}" if number.is_integer() and abs(number) < 1e12 else short_number(number)


def _layout_of(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    """The class that stacks each row's cells wherever the table, with its cells wrapped, would still be too wide."""
    columns = zip(header, *rows, strict=True)
    longest = (max((len(word) for cell in column for word in _words(cell)), default=0) for column in columns)
    needed = sum(_CELL_PADDING + _CHARACTER_PIXELS * min(length, _LONGEST_WORD) for length in longest)
    return f"needs-{next((width for width in _TABLE_WIDTHS if width >= needed), _TABLE_WIDTHS[-1])}"


def _words(cell: Any) -> list[str]:
    text = str(in_digits(cell))
    return [text] if len(text) > _LONGEST_WORD + 10 else re.findall(r"\[.*?\]|\S+", text)  # An interval stays whole.


def check_report_path(path: Path) -> None:
    """An earlier report may be replaced; nothing else may."""
    if path.is_dir():
        raise HandrailError(f"{path} is a folder: name the report's file, such as {path / 'report.html'}")
    if path.is_file() and path.stat().st_size:
        with path.open("rb") as file:
            if _SIGNATURE not in file.read(1000):
                raise HandrailError(f"{path} exists and is not a Handrail report: choose another name")
