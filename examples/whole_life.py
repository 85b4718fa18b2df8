"""One agent's whole life, in MuJoCo's double pendulum: python examples/whole_life.py [SHARE_OF_THE_STEPS]

It needs the sb3 extra and gymnasium[mujoco], and about five minutes. It writes only to runs/pendulum.
"""

import shutil
import sys
from pathlib import Path

import gymnasium
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

import handrail
from handrail.sb3 import HandrailCallback

OUT, LIMIT, ATTEMPTS = Path("runs/pendulum"), 0.05, 3
GAINS = np.array([0.11, 0.83, 3.91, 0, 0, 0.17, 0.54, 0.58, 0])


def make_env():
    return gymnasium.make("InvertedDoublePendulum-v5", max_episode_steps=200)


def controller(observation):
    """A linear-quadratic regulator, which can take over from the agent."""
    return np.clip([-GAINS @ observation], -1, 1)


def main(share=1.0):
    torch.set_num_threads(1)
    shutil.rmtree(OUT, ignore_errors=True)
    run, falls = OUT / "run", {"failure": "terminated"}
    # Each attempt at the gate is a new chance to pass by luck, so they share the 5% that is allowed.
    gate = {"max_failure_rate": LIMIT, "confidence": 1 - 0.05 / (1 + ATTEMPTS), "episodes": round(600 * share), **falls}

    print("1. Check the environment.", handrail.check(make_env), sep="\n")

    print("\n2. Train, for too short a time, and record the run.")
    model = PPO("MlpPolicy", make_vec_env(make_env, 8, seed=0), 1e-3, n_steps=256, batch_size=256, seed=0)
    model.learn(round(80_000 * share), callback=HandrailCallback(run, **falls))

    audit = handrail.audit(run)
    audit.write_report(OUT / "audit.html")
    print("\n3. Audit it.", audit, sep="\n")

    before = handrail.evaluate(run, make_env, save_failures=OUT / "failures", **gate)
    print(f"\n4. May it be released, if it may fall in {LIMIT:.0%} of episodes?", repr(before), sep="\n")

    guard = handrail.fit_guard(run, make_env, fallback=controller, steps=round(100_000 * share), progress=True, **falls)
    print("\n5. Guard it, with a controller to take over.", guard, sep="\n")

    policy, lessons = run, {"guard": guard, "cases": OUT / "failures"}
    for attempt in range(1, ATTEMPTS + 1):
        budget = {"steps": round(80_000 * share), "episodes": round(100 * share), "seed": attempt}
        out = OUT / f"repaired-{attempt}.zip"
        repair = handrail.repair(policy, make_env, out=out, progress=True, **lessons, **budget, **falls)
        repair.write_report(OUT / "repair.html")
        print("\n6. Repair it, from where it went wrong.", repair, sep="\n")

        after = handrail.evaluate(repair.path, make_env, seed=100 + attempt, **gate)
        after.write_report(OUT / "release.html")
        print("\n7. Try the gate again, on new seeds.", repr(after), sep="\n")
        if after:
            break
        policy, lessons = repair.path, {}
    print(f"\nThe reports are in {OUT}.")


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
