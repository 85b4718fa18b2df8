"""rsl_rl's PPO on 4,096 environments: the time spent in Handrail, as a share of rsl_rl's own. Needs rsl-rl-lib.

The simulator does next to nothing, which leaves the least to compare with. The networks are of Isaac Lab's size.
"""

import sys
import tempfile
import warnings
from contextlib import redirect_stdout

from results import ROOT, store
from timing import pin_to_one_core, timed

pin_to_one_core()
sys.path.append(str(ROOT / "tests"))

from robots import Robots, runner_for

import handrail

COPIES, FEATURES, STEPS, ITERATIONS, ROUNDS = 4096, 48, 24, 3, 3


def share_of_one_run() -> dict:
    """rsl_rl's steps and updates are timed within the same run, so that the machine's noise falls on both alike.

    All else counts as Handrail's.
    """
    runner, theirs, whole = runner_for(Robots(COPIES, FEATURES, 100), hidden=(128, 128, 128), steps=STEPS), [], []
    for owner, name in (
        ("env", "step"),
        *(("alg", each) for each in ("act", "process_env_step", "compute_returns", "update")),
    ):
        setattr(getattr(runner, owner), name, timed(getattr(getattr(runner, owner), name), theirs))
    runner.cfg["check_for_nan"] = False  # Or it would count as ours.
    with tempfile.TemporaryDirectory() as folder:
        handrail.record(runner, folder, failure=lambda observations, rewards, terminated, *rest: terminated)
        timed(runner.learn, whole)(ITERATIONS)
        episodes = len(handrail.load_run(folder).episodes)
    return {"trainer_seconds": sum(theirs), "handrail_seconds": sum(whole) - sum(theirs), "episodes": episodes}


if __name__ == "__main__":
    warnings.simplefilter("ignore", handrail.HandrailWarning)
    with redirect_stdout(sys.stderr):
        rounds = [share_of_one_run() for _ in range(ROUNDS)]
    store("speed/recorder", {"runs": {"`record`, on rsl_rl's PPO in 4,096 environments": rounds}})
