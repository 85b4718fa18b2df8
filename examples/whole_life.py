"""One agent's whole life, in Gymnasium's LunarLander: python examples/whole_life.py [SHARE_OF_THE_STEPS]

It needs the sb3 extra and gymnasium[box2d], and about five minutes on two cores. It writes only to runs/lander.
"""

import shutil
import sys
from pathlib import Path

import gymnasium
import torch
from gymnasium.envs.box2d.lunar_lander import heuristic
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

import handrail
from handrail.sb3 import HandrailCallback

OUT, LIMIT = Path("runs/lander"), 0.1


def make_env():
    return gymnasium.make("LunarLander-v3", max_episode_steps=600)


def crashed(observation, reward, terminated, truncated, info):
    return terminated and reward == -100


def landed(observation, reward, terminated, truncated, info):
    return terminated and reward == 100


def autopilot(observation, env=make_env()):  # noqa: B008
    """Gymnasium's own hand-written controller."""
    return heuristic(env, observation)


def main(share=1.0):
    torch.set_num_threads(1)
    shutil.rmtree(OUT, ignore_errors=True)
    outcomes = {"failure": crashed, "success": landed}
    gate = {"max_failure_rate": LIMIT, "min_success_rate": 0.5, "episodes": round(1000 * share), **outcomes}

    print("1. Check the environment.", handrail.check(make_env), sep="\n")

    print("\n2. Train, and record the run.")
    settings = {"n_steps": 512, "batch_size": 256, "n_epochs": 4, "gae_lambda": 0.98, "ent_coef": 0.01}
    model = PPO("MlpPolicy", make_vec_env(make_env, 8, seed=0), learning_rate=1e-3, seed=0, **settings)
    model.learn(round(50_000 * share), callback=HandrailCallback(OUT / "run", **outcomes))

    audit = handrail.audit(OUT / "run")
    audit.write_report(OUT / "audit.html")
    print("\n3. Audit it.", audit, sep="\n")

    before = handrail.evaluate(OUT / "run", make_env, save_failures=OUT / "failures", **gate)
    print(f"\n4. May it be released, with a limit of {LIMIT:.0%} on crashes?", repr(before), sep="\n")

    budget = {"budget": 0.3, "steps": round(40_000 * share)}
    guard = handrail.fit_guard(OUT / "run", make_env, fallback=autopilot, progress=True, **budget, **outcomes)
    print("\n5. Guard it, with an autopilot to take over.", guard, sep="\n")

    budget = {"steps": round(500_000 * share), "episodes": round(200 * share)}
    lessons = {"guard": guard, "cases": OUT / "failures"}
    repair = handrail.repair(
        OUT / "run", make_env, out=OUT / "repaired.zip", progress=True, **lessons, **budget, **outcomes
    )
    repair.write_report(OUT / "repair.html")
    print("\n6. Repair it, from its failures and from what the guard did.", repair, sep="\n")

    after = handrail.evaluate(repair.path, make_env, seed=1, **gate)
    after.write_report(OUT / "release.html")
    print("\n7. Try the gate again, on new seeds.", repr(after), f"\nThe reports are in {OUT}.", sep="\n")
    return after


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
