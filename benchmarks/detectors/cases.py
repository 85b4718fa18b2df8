"""Every run of the benchmark, and how to make it. Thresholds were set on `calibration`; `report` is published."""

import json
import shutil
import time
import warnings
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import NamedTuple

from learners import train_ours, train_sb3, train_table
from scripted import can_act_out, play_script

from handrail import HandrailWarning

NOISES, STRENGTHS = (0.0, 0.05, 0.15), (0.7, 0.85, 1.0)
SCRIPTED_KINDS = (
    *("recklessness", "timidity", "hesitation", "aloofness"),
    *("self-termination", "curiosity-dominance", "regression"),
)
_MAKERS = {"ours": train_ours, "sb3": train_sb3, "table": train_table, "script": play_script}


class Split(NamedTuple):
    first_seed: int
    learners: dict[str, dict[str, int]]
    """By maker and task, the number of seeds."""
    controllers: tuple[str, ...]
    planted: tuple[str, ...]


SPLITS = {
    "calibration": Split(
        1000,
        {
            "ours": {"cliff-maze": 6, "highway-fast": 3, "push-block": 2},
            "sb3": {"cart-pole": 2, "acrobot": 1},
            "table": {"cliff-walking": 3, "frozen-lake": 3},
        },
        ("field", "mountain-car", "cart-pole"),
        ("field", "mountain-car"),
    ),
    "report": Split(
        0,
        {
            "ours": {"cliff-maze": 14, "highway-fast": 6, "push-block": 4, "pyramids": 2},
            "sb3": {"highway-env": 1, "cart-pole": 4, "acrobot": 3, "mountain-car": 2, "lunar-lander": 2},
            "table": {"cliff-walking": 10, "frozen-lake": 8, "taxi": 12},
        },
        ("rover", "maze", "mountain-car", "cart-pole", "acrobot", "lunar-lander"),
        ("rover", "maze", "lunar-lander"),
    ),
}


class Case(NamedTuple):
    maker: str
    task: str
    seed: int
    options: dict = {}  # noqa: RUF012

    @property
    def name(self) -> str:
        return "-".join(map(str, [self.maker, self.task, *self.options.values(), self.seed]))


def cases_of(split: Split) -> Iterator[Case]:
    for maker, tasks in split.learners.items():
        for task, seeds in tasks.items():
            yield from (Case(maker, task, split.first_seed + seed) for seed in range(seeds))
    # Noise is kept low enough that these still solve their task.
    for seed, (task, noise, _) in enumerate(product(split.controllers, (0.0, 0.01, 0.03), range(3)), split.first_seed):
        yield Case("script", task, seed, {"noise": noise})
    planted = product(SCRIPTED_KINDS, split.planted, NOISES, STRENGTHS, (False, True))
    for seed, (kind, task, noise, strength, is_late) in enumerate(planted, split.first_seed):
        if can_act_out(task, kind) and (is_late or kind != "regression"):
            yield Case("script", task, seed, {"kind": kind, "noise": noise, "strength": strength, "is_late": is_late})


def made(case: Case, root: Path) -> dict:
    """The case's label, after making its run if that is not already in `root`."""
    out, label = root / case.name, root / f"{case.name}.json"
    if not label.exists():
        if case.maker != "ours":  # Ours resume.
            shutil.rmtree(out, ignore_errors=True)
        began = time.process_time()
        with warnings.catch_warnings(action="ignore", category=HandrailWarning):
            found = _MAKERS[case.maker](out, case.task, case.seed, **case.options)
        label.write_text(json.dumps({**found, "cpu_seconds": round(time.process_time() - began, 1)}))
    return json.loads(label.read_text())
