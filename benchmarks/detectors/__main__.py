"""How often the detectors cry wolf, and how often they name a real fault. Needs reward-scope, box2d and mujoco.

    python benchmarks/detectors FOLDER ATARI.parquet calibration|report

Runs are kept in FOLDER, so a second call only scores them again.
"""

from handrail.core.process import usable_cores, use_one_core

use_one_core()
import multiprocessing
import sys
from functools import partial
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))
from cases import cases_of
from curves import scored_curves
from results import store
from scoring import scored
from summary import summarise

if __name__ == "__main__":
    folder, atari, split = sys.argv[1:]
    root = Path(folder, split)
    root.mkdir(parents=True, exist_ok=True)
    with multiprocessing.get_context("spawn").Pool(usable_cores()) as pool:
        rows = list(pool.imap(partial(scored, root=root), cases_of(split)))
    figures = summarise(rows, list(scored_curves(Path(atari), split)))
    store("detectors" if split == "report" else "detectors-calibration", figures)
