"""Handrail tells you whether a reinforcement-learning agent can be trusted, and when to step in."""

from importlib import import_module
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from handrail import _loader
from handrail.core import VERSION
from handrail.core.errors import HandrailError, HandrailWarning

if TYPE_CHECKING:
    from handrail.control.guard.api import fit_guard
    from handrail.control.guard.guard import Guard, load_guard
    from handrail.control.repair.api import repair
    from handrail.control.repair.restarts import RestartBeforeFailures
    from handrail.control.repair.result import Repair
    from handrail.core.finding import Finding
    from handrail.diagnostics.api import Audit, audit
    from handrail.diagnostics.checks.api import Check, check
    from handrail.diagnostics.detectors.registry import needs
    from handrail.evaluation.counterfactuals.api import WhatIf, what_if
    from handrail.evaluation.reliability.api import evaluate
    from handrail.evaluation.reliability.replay import Replay, replay
    from handrail.evaluation.reliability.result import Evaluation
    from handrail.integrations.adapters import record
    from handrail.integrations.gymnasium.record_run import RecordRun
    from handrail.integrations.gymnasium.shape_reward import ShapeReward
    from handrail.integrations.highway_env.real import load_scenario
    from handrail.integrations.recorder import Recorder
    from handrail.io.importers import find_runs, load_run
    from handrail.io.policies import Policy, load_policy
    from handrail.io.runs import Run
    from handrail.ui.dashboard.api import Dashboard, dashboard

    Intervene, Watch = ShapeReward, RecordRun

__version__ = VERSION
__all__ = [
    "Audit",
    "Check",
    "Dashboard",
    "Evaluation",
    "Finding",
    "Guard",
    "HandrailError",
    "HandrailWarning",
    "Intervene",
    "Policy",
    "RecordRun",
    "Recorder",
    "Repair",
    "Replay",
    "RestartBeforeFailures",
    "Run",
    "ShapeReward",
    "Watch",
    "WhatIf",
    "audit",
    "check",
    "dashboard",
    "evaluate",
    "find_runs",
    "fit_guard",
    "load_guard",
    "load_policy",
    "load_run",
    "load_scenario",
    "needs",
    "record",
    "repair",
    "replay",
    "what_if",
]


def __getattr__(name: str) -> Any:
    """Import a public name on first use, so that `handrail --help` pays for neither Polars nor JAX."""
    if name in ("sb3", "extend"):
        return import_module(f"handrail.{name}")
    if name not in _loader.PUBLIC_NAMES:
        raise AttributeError(f"module 'handrail' has no attribute {name!r}")
    return resolve_name(f"handrail.{_loader.PUBLIC_NAMES[name]}")


def __dir__() -> list[str]:
    return __all__


_loader.register()
