"""Keep series apart in a Vega-Lite figure: the same colour and dashes for a name everywhere, and legends that fit."""

import json
import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

# Okabe and Ito's palette, which colour-blind readers can tell apart, then four more.
PALETTE = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7a5195", "#8c6d31", "#555555", "#a1c935"]

_DASHES = [[1, 0], [7, 3], [2, 2], [8, 2, 2, 2], [12, 3], [4, 4], [2, 2, 2, 5]]
_SHAPES = ["circle", "square", "triangle-up", "diamond", "cross", "triangle-down", "triangle-right"]
_LINE_CHARACTERS, _CHARACTER_PIXELS, _SYMBOL_PIXELS = 34, 6.6, 44
# A long name wraps, since runs often differ only at its end. The expression holds none of the user's text.
_WRAPPED_LABEL = f"split(trim(replace(datum.label, regexp('(.{{1,{_LINE_CHARACTERS}}})', 'g'), '$1\\n')), '\\n')"


def assign_styles(figures: Sequence[Sequence[str]]) -> dict[str, int]:
    """A number for each series. Two that meet in any figure differ, and others do while there are colours to spare."""
    styles, uses = dict[str, int](), Counter[int]()
    for name in dict.fromkeys(name for names in figures for name in names):
        taken = {styles.get(other) for names in figures if name in names for other in names}
        free = [number for number in range(len(PALETTE)) if number not in taken]
        styles[name] = min(free, key=uses.__getitem__) if free else next(each for each in count() if each not in taken)
        uses[styles[name]] += 1
    return styles


def style_panels(spec: dict[str, Any], styles: Mapping[str, int], width: int) -> None:
    """Panels share one legend only if they all have the same. Otherwise each has its own, under it."""
    scales = [_style_panel(panel, styles) for panel in spec["concat"]]
    is_shared = len(set(map(json.dumps, scales))) == 1
    if not is_shared:
        spec["resolve"] = {"scale": dict.fromkeys(("color", "strokeDash", "shape"), "independent")}
    for panel in spec["concat"]:
        for colour in _colours_in(panel):
            if legend := colour.get("legend"):
                longest = min(_LINE_CHARACTERS, max(map(len, colour["scale"]["domain"])))
                room = width * (spec["columns"] if is_shared else 1)
                columns = max(1, int(room // (_SYMBOL_PIXELS + _CHARACTER_PIXELS * longest)))
                legend |= {"labelExpr": _WRAPPED_LABEL, "columns": columns}


def wrapped(text: str, width: int = _LINE_CHARACTERS + 4) -> list[str]:
    return textwrap.wrap(text, width, break_on_hyphens=False)


def _style_panel(panel: dict[str, Any], styles: Mapping[str, int]) -> list[Any]:
    """Returns the names that it colours."""
    if isinstance(title := panel.get("title"), str):
        panel["title"] = {"text": wrapped(title)}
    for layer in panel.get("layer", [panel]):
        if not (colours := _colours_in(layer)):
            continue
        (colour,), mark = colours, layer["mark"]["type"]
        names, numbers = colour["scale"]["domain"], range(len(colour["scale"]["domain"]))
        if colour["field"] == "series":
            numbers = [styles.get(name, 0) for name in names]  # type: ignore[assignment]
            colour["scale"]["range"] = [PALETTE[number % len(PALETTE)] for number in numbers]
        if mark in ("line", "circle"):  # Colour alone is lost on some readers, and on paper.
            channel, kinds = ("strokeDash", _DASHES) if mark == "line" else ("shape", _SHAPES)
            scale = {"domain": names, "range": [kinds[number % len(kinds)] for number in numbers]}
            layer["encoding"][channel] = colour | {"scale": scale}
            layer["mark"] |= {} if mark == "line" else {"type": "point", "filled": True}
    return [colour["scale"]["domain"] for colour in _colours_in(panel)[:1]]


def _colours_in(panel: dict[str, Any]) -> list[dict[str, Any]]:
    colours = (layer.get("encoding", {}).get("color", {}) for layer in panel.get("layer", [panel]))
    return [colour for colour in colours if colour.get("type") == "nominal" and "domain" in colour.get("scale", {})]
