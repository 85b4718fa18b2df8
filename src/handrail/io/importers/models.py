"""A folder's saved models, sorted into series that each belong to one agent."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from handrail.core.errors import HandrailError
from handrail.io.policies.names import counts_episodes, family, step_in_name
from handrail.io.policies.sb3_zip import SB3Model, sb3_checkpoints
from handrail.io.policies.torch_file import read_torch_file
from handrail.io.runs import Checkpoint, Task
from handrail.io.runs.tables import SCALARS, conform

_MAX_STATUS_BYTES = 100_000_000


@dataclass
class Series:
    source: str
    saved: list[Checkpoint]
    facts: dict[str, Any] = field(default_factory=dict)
    """Further fields of the run."""
    last_episodes: dict[int, tuple[int, float]] = field(default_factory=dict)

    @property
    def name(self) -> str:
        stems = [checkpoint.path.stem for checkpoint in self.saved]
        return os.path.commonprefix(stems).rstrip("_- ") or stems[-1]  # noqa: RUF071 (these are names, not paths)

    def checkpoints(self, episode_ends: pl.Series) -> tuple[list[Checkpoint], list[str]]:
        """One for each step, in order; and notes on the rest."""
        by_step: dict[int, Checkpoint] = {}
        saved, notes = sorted(self.saved), []
        if self._is_numbered_by_episode(saved[-1], episode_ends):
            ends = [0, *episode_ends]
            saved = [each._replace(step=ends[min(each.step, len(episode_ends))]) for each in saved]
            notes.append("the checkpoints' numbers are read as episodes, and turned into steps by the log")
        for each in saved:
            if (first := by_step.setdefault(each.step, each)) is not each:
                notes.append(f"{each.path.name} is left out: {first.path.name} is also at step {each.step:,}")
        return list(by_step.values()), notes

    def _is_numbered_by_episode(self, last: Checkpoint, episode_ends: pl.Series) -> bool:
        episodes = len(episode_ends)
        if self.source != "pytorch" or not 0 < last.step <= episodes + 1 < episode_ends[-1]:
            return False
        is_named_so = counts_episodes(last.path) and last.step == step_in_name(last.path)
        return is_named_so or episodes / 2 < last.step < episode_ends[-1] / 4


def sb3_series(paths: Sequence[Path]) -> tuple[list[Series], list[str]]:
    def described(models: list[SB3Model]) -> Series:
        data = models[-1].data
        facts = {
            "task": Task(discount=data["gamma"] if isinstance(data.get("gamma"), int | float) else None),
            "config": {key: value for key, value in data.items() if key[0] != "_" and not isinstance(value, dict)},
            "hyperparameters": {
                key: value for key, value in data.items() if key[0] != "_" and type(value) in (int, float, str)
            },
            "seed": data.get("seed"),
        }
        last_episodes = {model.step: model.last_episode for model in models if model.last_episode}
        return Series("stable-baselines3", [model.checkpoint for model in models], facts, last_episodes)

    lineages, problems = sb3_checkpoints(paths)
    return list(map(described, lineages)), problems


def onnx_series(paths: Sequence[Path]) -> tuple[list[Series], list[str]]:
    """ML-Agents names them Behaviour-step.onnx, and copies the last to Behaviour.onnx."""
    numbered = {re.sub(r"-\d+$", "", path.stem) for path in paths if re.search(r"-\d+$", path.stem)}
    return _by_stem(
        "ml-agents", [path for path in paths if path.stem not in numbered], lambda path: (step_in_name(path), None)
    )


def torch_series(paths: Sequence[Path]) -> tuple[list[Series], list[str]]:
    def describe(path: Path) -> tuple[int, Any]:
        file = read_torch_file(path)
        return file.step, file.shapes

    return _by_stem("pytorch", paths, describe)


def _by_stem(
    source: str, paths: Sequence[Path], describe: Callable[[Path], tuple[int, Any]]
) -> tuple[list[Series], list[str]]:
    groups, problems = defaultdict(list), []
    for path in paths:
        try:
            step, shape = describe(path)
            groups[family(path), shape].append(Checkpoint(step, path))
        except HandrailError as error:
            problems.append(str(error))
    return [Series(source, saved) for saved in groups.values()], problems


def checkpoint_rewards(status: Path, behaviour: str) -> pl.DataFrame:
    """The mean reward that ML-Agents' training_status.json gives for each of a behaviour's checkpoints."""
    try:
        if status.stat().st_size > _MAX_STATUS_BYTES:
            raise ValueError
        saved = json.loads(status.read_bytes()).get(behaviour, {}).get("checkpoints", [])
        rows = {int(each["steps"]): float(each["reward"]) for each in saved if each.get("reward") is not None}
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise HandrailError(f"{status} is damaged") from None
    return conform(
        {"tag": ["Checkpoint/Reward"] * len(rows), "step": list(rows), "value": list(rows.values())}, SCALARS
    )
