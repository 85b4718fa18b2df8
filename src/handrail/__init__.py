"""Handrail tells you whether a reinforcement-learning agent can be trusted, and when to step in."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from handrail.errors import HandrailError, HandrailWarning
from handrail.worlds.registration import register_worlds

if TYPE_CHECKING:
    from handrail.api import audit
    from handrail.findings import Finding, needs
    from handrail.foresight import what_if
    from handrail.importers import find_runs, load_run
    from handrail.integrations.intervene import Intervene
    from handrail.integrations.watch import Watch
    from handrail.policies import load_policy
    from handrail.worlds.highway.staging import load_scenario

__all__ = [
    "Finding",
    "HandrailError",
    "HandrailWarning",
    "Intervene",
    "Watch",
    "audit",
    "find_runs",
    "load_policy",
    "load_run",
    "load_scenario",
    "needs",
    "what_if",
]

# Resolved on first use, so that `handrail --help` pays for neither Polars nor JAX.
_HOMES = {
    "Finding": "findings",
    "Intervene": "integrations.intervene",
    "Watch": "integrations.watch",
    "audit": "api",
    "find_runs": "importers",
    "load_policy": "policies",
    "load_run": "importers",
    "load_scenario": "worlds.highway.staging",
    "needs": "findings",
    "what_if": "foresight",
}


def __getattr__(name: str) -> Any:
    if name in ("sb3", "extend"):
        return import_module(f"handrail.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'handrail' has no attribute {name!r}")
    return getattr(import_module(f"handrail.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__


register_worlds()
