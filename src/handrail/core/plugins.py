"""Parts that higher packages offer to lower ones. They are registered by name, and imported when first asked for."""

from pkgutil import resolve_name
from typing import Any, Literal

Plugin = Literal[
    "worlds",
    "world simulator",
    "scenario probes",
    "audit report",
    "what-if report",
    "evaluation report",
    "replay report",
    "replay video",
    "guard",
    "guard report",
    "repair report",
    "sb3 retrainer",
    "lab retrainer",
]

REGISTRY: dict[Plugin, str] = {}
"""Each one's `module:attribute`."""


def load_plugin(name: Plugin) -> Any:
    return resolve_name(REGISTRY[name])


def world_id(name: str) -> str:
    """The Gymnasium id under which a world of this name is registered, if it is."""
    return f"handrail/{name.title().replace('-', '')}-v0"
