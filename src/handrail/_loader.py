"""Where the public names live, and how the lab plugs in. Nothing named here is imported until it is used."""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import gymnasium

from handrail.core import plugins

PUBLIC_NAMES = {
    "Audit": "diagnostics.api:Audit",
    "Check": "diagnostics.checks.api:Check",
    "Dashboard": "ui.dashboard.api:Dashboard",
    "Evaluation": "evaluation.reliability.result:Evaluation",
    "Finding": "core.finding:Finding",
    "Guard": "control.guard.guard:Guard",
    "Policy": "io.policies:Policy",
    "RecordRun": "integrations.gymnasium.record_run:RecordRun",
    "Recorder": "integrations.recorder:Recorder",
    "Repair": "control.repair.result:Repair",
    "RestartBeforeFailures": "control.repair.restarts:RestartBeforeFailures",
    "Replay": "evaluation.reliability.replay:Replay",
    "Run": "io.runs:Run",
    "ShapeReward": "integrations.gymnasium.shape_reward:ShapeReward",
    "WhatIf": "evaluation.counterfactuals.api:WhatIf",
    "audit": "diagnostics.api:audit",
    "check": "diagnostics.checks.api:check",
    "dashboard": "ui.dashboard.api:dashboard",
    "evaluate": "evaluation.reliability.api:evaluate",
    "find_runs": "io.importers:find_runs",
    "fit_guard": "control.guard.api:fit_guard",
    "load_guard": "control.guard.guard:load_guard",
    "load_policy": "io.policies:load_policy",
    "load_run": "io.importers:load_run",
    "load_scenario": "integrations.highway_env.real:load_scenario",
    "needs": "diagnostics.detectors.registry:needs",
    "record": "integrations.adapters:record",
    "repair": "control.repair.api:repair",
    "replay": "evaluation.reliability.replay:replay",
    "what_if": "evaluation.counterfactuals.api:what_if",
    "Intervene": "integrations.gymnasium.shape_reward:ShapeReward",
    "Watch": "integrations.gymnasium.record_run:RecordRun",
}
WORLDS = ("cliff-maze", "highway", "highway-fast", "push-block", "hallway", "pyramids", "plaza", "crossing", "street")

# A saved EnvSpec holds these paths as text.
_MOVED_MODULES = {
    "handrail.integrations.intervene": "handrail.integrations.gymnasium.shape_reward",
    "handrail.worlds": None,
    "handrail.worlds.gym_adapters": "handrail.lab.worlds.gym_adapters",
}


class _MovedModules(MetaPathFinder, Loader):
    def find_spec(self, name: str, *_: Any, **__: Any) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=not _MOVED_MODULES[name]) if name in _MOVED_MODULES else None

    def exec_module(self, module: ModuleType) -> None:
        if moved_to := _MOVED_MODULES[module.__name__]:
            sys.modules[module.__name__] = import_module(moved_to)


def register() -> None:
    sys.meta_path.append(_MovedModules())
    plugins.REGISTRY.update(
        {
            "worlds": "handrail.lab.worlds.gym_adapters:WorldVectorEnv",
            "world simulator": "handrail.lab.worlds.simulator:WorldSimulator.from_settings",
            "scenario probes": "handrail.integrations.highway_env.real:ScenarioProbes.read",
            "audit report": "handrail.ui.report.audit:audit_report",
            "what-if report": "handrail.ui.report.what_if:what_if_report",
            "evaluation report": "handrail.ui.report.evaluation:evaluation_report",
            "replay report": "handrail.ui.report.replay:replay_report",
            "guard": "handrail.control.guard.guard:load_guard",
            "guard report": "handrail.ui.report.guard:guard_report",
            "repair report": "handrail.ui.report.repair:repair_report",
            "sb3 retrainer": "handrail.integrations.sb3.retraining:SB3Retrainer",
            "lab retrainer": "handrail.lab.training.retraining:LabRetrainer",
            "replay video": "handrail.ui.video.failure:write_failure_video",
        }
    )
    for name in WORLDS:
        gymnasium.register(
            plugins.world_id(name),
            entry_point="handrail.lab.worlds.gym_adapters:WorldEnv",
            vector_entry_point="handrail.lab.worlds.gym_adapters:WorldVectorEnv",
            kwargs={"name": name},
        )
