"""The monitor files and zips of one folder as runs."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from handrail.importers.monitor import read_monitors
from handrail.policies.sb3_zip import SB3Model, sb3_checkpoints
from handrail.runs import Run, Task

_SOURCE = "stable-baselines3"


def read_sb3_folder(
    name: str, folder: Path, monitors: Sequence[Path], zips: Sequence[Path]
) -> tuple[list[Run], list[str]]:
    """The runs found, or else why there are none."""
    episodes, notes = read_monitors(monitors)
    series, problems = sb3_checkpoints(zips)
    logged = Run(name, folder, _SOURCE, episodes, notes=notes + problems)
    if len(series) == 1:
        return [_with_models(logged, series[0])], []

    # With several agents in one folder, nothing says whose episodes the monitor holds.
    runs = [_with_models(Run(f"{name}/{_common_stem(models)}", folder, _SOURCE), models) for models in series]
    if len(episodes) or (monitors and not notes):
        return [logged, *runs], []
    return runs, logged.notes


def _with_models(run: Run, models: list[SB3Model]) -> Run:
    by_step: dict[int, SB3Model] = {}
    notes = list(run.notes)
    for model in models:
        if (first := by_step.setdefault(model.step, model)) is not model:
            notes.append(f"{model.path.name} is left out: {first.path.name} is also at step {model.step:,}")
    data = models[-1].data
    return replace(
        run,
        checkpoints=[model.checkpoint for model in by_step.values()],
        task=Task(discount=data["gamma"] if isinstance(data.get("gamma"), int | float) else None),
        config={key: value for key, value in data.items() if key[0] != "_" and not isinstance(value, dict)},
        seed=data.get("seed"),
        notes=notes,
    )


def _common_stem(models: list[SB3Model]) -> str:
    stems = [model.path.stem for model in models]
    return os.path.commonprefix(stems).rstrip("_- ") or stems[-1]  # noqa: RUF071 (these are names, not paths)
