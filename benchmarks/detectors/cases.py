"""Every run of the benchmark, and how to make it. Thresholds were set on `calibration`; `report` is published."""

import json
import shutil
import time
import warnings
from collections.abc import Iterator
from contextlib import redirect_stderr
from io import StringIO
from itertools import count, product
from pathlib import Path
from typing import NamedTuple

from faults import FAULTS
from learners import train_ours, train_table
from scripted import can_act_out, play_script
from setups import SETUPS
from training import train_sb3

SCRIPTED_KINDS = (
    *("recklessness", "timidity", "hesitation", "aloofness"),
    *("self-termination", "curiosity-dominance", "regression"),
)
FIRST_FRESH_SEED = 2000
_SLOW = {"acrobot-ppo"}  # Only each fault's greatest strength is trained here.
_MAKERS = {"ours": train_ours, "sb3": train_sb3, "table": train_table, "script": play_script}


class Split(NamedTuple):
    first_seed: int
    learners: dict[str, dict[str, int]]
    """By maker and task, the number of seeds without a fault."""
    controllers: tuple[str, ...]
    acted: tuple[str, ...]
    fresh: dict[str, dict[str, int]] = {}  # noqa: RUF012
    """More seeds without a fault, on which false alarms are counted."""


SPLITS = {
    "calibration": Split(
        1000,
        {
            "sb3": dict.fromkeys(SETUPS["calibration"], 8) | {"field-dqn": 12},
            "ours": {"cliff-maze": 8, "forgetful-maze": 4, "highway-fast": 2},
            "table": {"cliff-walking": 3},
        },
        ("field", "mountain-car", "cart-pole"),
        ("field",),
    ),
    "report": Split(
        0,
        {
            "sb3": dict.fromkeys(SETUPS["report"], 14) | {"acrobot-ppo": 8, "steer-dqn": 28, "frozen-lake-dqn": 28},
            "ours": {"cliff-maze": 16, "forgetful-maze": 10},
            "table": {"frozen-lake": 5, "taxi": 5},
        },
        ("rover", "maze", "acrobot", "lunar-lander"),
        ("rover", "maze"),
        {
            "sb3": dict.fromkeys(SETUPS["report"], 16) | {"acrobot-ppo": 6, "steer-dqn": 22, "frozen-lake-dqn": 22},
            "ours": {"cliff-maze": 6},
            "table": {"frozen-lake": 4, "taxi": 4},
        },
    ),
}


class Case(NamedTuple):
    maker: str
    task: str
    seed: int
    options: dict = {}  # noqa: RUF012

    @property
    def name(self) -> str:
        return "-".join(map(str, [self.maker, self.task, *self.options.values(), self.seed])).replace(" ", "-")

    @property
    def twin(self) -> "Case":
        return self._replace(options={})


def cases_of(name: str) -> Iterator[Case]:
    split = SPLITS[name]
    for first, learners in ((split.first_seed, split.learners), (FIRST_FRESH_SEED, split.fresh)):
        for maker, tasks in learners.items():
            yield from (Case(maker, task, first + seed) for task, seeds in tasks.items() for seed in range(seeds))
    for task, setup in SETUPS[name].items():
        turns = count()
        for fault_name, fault in FAULTS.items():
            for strength in fault.strengths[-1 if task in _SLOW else 0 :] if fault.applies(setup) else ():
                seed = split.first_seed + next(turns) % split.learners["sb3"][task]
                yield Case("sb3", task, seed, {"fault_name": fault_name, "strength": strength})
    # Noise is kept low enough that these still solve their task.
    for seed, (task, noise) in enumerate(product(split.controllers, (0.0, 0.01, 0.03)), split.first_seed):
        yield Case("script", task, seed, {"noise": noise})
    acted = product(SCRIPTED_KINDS, split.acted, ((0.15, 0.7), (0.0, 1.0)), (False, True))
    for seed, (kind, task, (noise, strength), is_late) in enumerate(acted, split.first_seed):
        if can_act_out(task, kind) and (is_late or kind != "regression"):
            yield Case("script", task, seed, {"kind": kind, "noise": noise, "strength": strength, "is_late": is_late})


def made(case: Case, root: Path) -> dict:
    """The case's label, after making its run if that is not already in `root`."""
    out, label = root / case.name, root / f"{case.name}.json"
    if not label.exists():
        if case.maker != "ours":  # Ours resume.
            shutil.rmtree(out, ignore_errors=True)
        began = time.process_time()
        with warnings.catch_warnings(action="ignore"), redirect_stderr(StringIO()):
            found = _MAKERS[case.maker](out, case.task, case.seed, **case.options)
        label.write_text(json.dumps({**found, "cpu_seconds": round(time.process_time() - began, 1)}))
    return json.loads(label.read_text())
