"""Write the manual's reference pages from the code: python docs/generate.py [--check]"""

import inspect
import re
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import docstring_parser
from pydantic import BaseModel

import handrail
from handrail.cli import app
from handrail.control.exploration import Schedule
from handrail.control.shaping.settings import Intervention
from handrail.lab.agents import settings as agents
from handrail.lab.training.config import TrainConfig
from handrail.lab.worlds.catalog import WORLDS

REFERENCE = Path(__file__).with_name("reference")
_NOTE = "<!-- Written by docs/generate.py. Change the code's docstrings, not this page. -->\n\n"


def table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    cells = [[" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in (header, *rows)]
    lines = [cells[0], ["---"] * len(cells[0]), *cells[1:]]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) + "\n" if cells[1:] else ""


def commands_page() -> Iterator[str]:
    yield (
        "# Commands\n\nEach exits with 0 when done or passed, 1 on a finding at or above `--fail-on` or a gate that "
        "failed, 2 on bad input\nor a gate that lacks evidence, and 130 when Ctrl-C cuts work short. A study in which "
        "only some trials failed is done,\nand lists them under `failed` in `results.json`.\n\n"
    )
    for name in app:
        if name.startswith("-") or not app[name].show:
            continue
        yield f"## handrail {name}\n\n{description(docstring_parser.parse(app[name].default_command.__doc__))}"
        options = app[name].assemble_argument_collection(default_parameter=app.default_parameter, parse_docstring=True)
        rows = [
            [", ".join(f"`{each}`" for each in option.names), shown(option.field_info.default), option.parameter.help]
            for option in options
            if option.show
        ]
        yield table(["Argument", "Default", "Meaning"], rows)


def shown(default: Any) -> str:
    is_unset = default is inspect.Parameter.empty or default is None or default is False or default == ()
    return "" if is_unset else f"`{default}`"


def description(docstring: docstring_parser.Docstring) -> str:
    return "".join(f"{part}\n\n" for part in (docstring.short_description, docstring.long_description) if part)


def public_objects() -> dict[str, Any]:
    modules = {"": handrail, "sb3.": handrail.sb3, "extend.": handrail.extend}
    return {prefix + name: getattr(module, name) for prefix, module in modules.items() for name in module.__all__}


def python_page() -> Iterator[str]:
    yield "# Python\n\nThese names are in `handrail`. Importing it also registers [the lab's Gymnasium ids]"
    yield "(../lab/training.md#one-run).\n\n"
    for name, thing in public_objects().items():
        yield f"## {name}\n\n"
        if not name.endswith(thing.__name__):
            yield f"Another name for [`{thing.__name__}`](#{thing.__name__.lower()}).\n\n"
            continue
        docstring = docstring_parser.parse(inspect.getdoc(thing), docstring_parser.DocstringStyle.GOOGLE)
        if inspect.isfunction(thing) or any(each.args[0] == "param" for each in docstring.params):
            yield f"```text\n{name}{signature(thing)}\n```\n\n"
        yield description(docstring)
        for kind, title in (("param", "Argument"), ("attribute", "Attribute")):
            rows = [[f"`{each.arg_name}`", each.description] for each in docstring.params if each.args[0] == kind]
            yield table([title, "Meaning"], rows)
        if docstring.returns:
            yield f"**Returns:** {docstring.returns.description}\n\n"
        yield table(["Method", "Does"], methods(thing))
        yield from (f"```pycon\n{example.description}\n```\n\n" for example in docstring.examples)


def signature(function: Any) -> str:
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters]))


@cache
def names_called() -> set[str]:
    """What the guides and the public docstrings call."""
    guides = (page.read_text("utf-8") for page in REFERENCE.with_name("guides").glob("*.md"))
    return set(
        re.findall(r"[.`]([a-z]\w*)\(", " ".join([*guides, *(each.__doc__ for each in public_objects().values())]))
    )


def methods(thing: Any) -> list[list[str]]:
    """Those of a class that its docstring names, or that the manual calls. The others are not public."""
    used = set(re.findall(r"[.`](\w+)[(`]", thing.__doc__)) | names_called() if inspect.isclass(thing) else set()
    return [
        [f"`{name}{signature(method)}`", inspect.getdoc(method).partition("\n\n")[0]]
        for name, method in vars(thing).items()
        if inspect.isfunction(method) and method.__doc__ and name in used
    ]


def settings_page() -> Iterator[str]:
    yield (
        "# The lab's settings\n\nGive these as `--set KEY=VALUE`, or in a [study file](../lab/training.md#studies). "
        "A world may change\nthe defaults of its learner: a run's `handrail.json` has every value that was used.\n\n"
    )
    groups = {"The run": ("", TrainConfig), "Exploration": ("exploration.", Schedule)}
    groups["Reward shaping"] = ("intervention.", Intervention)
    groups |= {name: ("agent.", getattr(agents, f"{name}Settings")) for name in ("DQN", "SAC", "PPO")}
    groups |= {name: ("world.", settings) for name, settings in WORLDS.items()}
    for title, (prefix, settings) in groups.items():
        yield f"## {title}\n\n" + table(["Key", "Default", "Meaning"], fields(settings, prefix))


def fields(settings: type[BaseModel], prefix: str) -> Iterator[list[str]]:
    for name, field in settings.model_fields.items():
        if isinstance(field.default, BaseModel):
            if prefix:
                yield from fields(type(field.default), f"{prefix}{name}.")
        elif name != "name" or field.description:
            default = "" if field.is_required() or "\n" in str(field.default) else field.default
            yield [f"`{prefix}{name}`", "" if default in ("", None, {}) else f"`{default}`", field.description or ""]


if __name__ == "__main__":
    pages = {"commands.md": commands_page, "python.md": python_page, "settings.md": settings_page}
    texts = {REFERENCE / name: _NOTE + "".join(page()).rstrip() + "\n" for name, page in pages.items()}
    stale = {path: text for path, text in texts.items() if not path.exists() or path.read_text("utf-8") != text}
    if "--check" in sys.argv:
        sys.exit(f"Run python docs/generate.py, for {', '.join(map(str, stale))}" if stale else None)
    for path, text in stale.items():
        path.write_text(text, "utf-8")
