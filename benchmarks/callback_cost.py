"""Stable-Baselines3's PPO on CartPole at its defaults: the time spent in the callback, as a share of the rest.

Both are timed within one run, so that the machine's noise falls on them alike.
"""

import tempfile
import warnings

from results import store
from timing import pin_to_one_core, timed

pin_to_one_core()

from stable_baselines3 import PPO

from handrail import HandrailWarning
from handrail.sb3 import HandrailCallback

# Early training costs the most: its episodes are the shortest, and a short run still takes twenty checkpoints.
ROUNDS = {5 * 2048: 3, 25 * 2048: 2}
_ENTRIES = "on_training_start", "on_rollout_start", "on_step", "on_rollout_end", "on_training_end"


def one_run(steps: int) -> dict:
    ours, whole = [], []
    with tempfile.TemporaryDirectory() as folder:
        callback = HandrailCallback(folder)
        for name in _ENTRIES:
            setattr(callback, name, timed(getattr(callback, name), ours))
        callback._tap.write = timed(callback._tap.write, ours)
        timed(PPO("MlpPolicy", "CartPole-v1", seed=0, device="cpu").learn, whole)(steps, callback)
    return {"trainer_seconds": sum(whole) - sum(ours), "handrail_seconds": sum(ours)}


if __name__ == "__main__":
    warnings.simplefilter("ignore", HandrailWarning)
    one_run(2048)
    runs = {
        f"The callback, on PPO in CartPole for {steps:,} steps": [one_run(steps) for _ in range(rounds)]
        for steps, rounds in ROUNDS.items()
    }
    store("speed/callback", {"runs": runs})
