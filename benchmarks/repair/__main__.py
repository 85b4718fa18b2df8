"""Repair four agents in several ways, at equal steps: python benchmarks/repair [TASK ...]

It resumes from runs/repair, and stores the summary once every trial is there. Several can run at once. It needs
gymnasium[box2d,mujoco].
"""

import json
import shutil
import sys
import time
from functools import cache, partial
from itertools import product

from handrail.core.process import prepare_jax

prepare_jax()
import numpy as np
from tasks import REPORTED, TUNED_ON

# isort: split
from results import COMMIT, ROOT, kept, store

from handrail import evaluate
from handrail.control.advice import criticality_measure
from handrail.control.repair.api import retrain, retrainer_for
from handrail.control.repair.plan import RepairSettings
from handrail.evaluation.reliability.candidates import load_candidate
from handrail.evaluation.reliability.episodes import Setup
from handrail.evaluation.reliability.settings import EvaluationSettings
from handrail.io.policies.loading import Loader
from handrail.lab.studies.world_copies import WorldCopies

SEEDS, REAL_EPISODES, OUT = range(8), 25, ROOT / "runs" / "repair"
WAYS = {
    "plain": {"restarts": 0, "penalty": 0},
    "repair": {},
    "random": {},
    "critical": {},
    "penalty": {"restarts": 0},
}
"""Random and critical restarts have repair's penalty, so that only the place of the restart differs."""


def most_critical(policy):
    """By the policy's own scores or, for continuous PPO, which has none, by the largest change in its value."""
    if policy.why_no_scores:
        return lambda seen: int(np.abs(np.diff(policy.state_values(np.array([*seen, seen[-1]])))).argmax())
    return lambda seen: int(criticality_measure(policy)(policy.scores(np.array(seen))).argmax())


@cache
def copies_of(world):
    return WorldCopies({"name": world})


def measure(policy, env, task, episodes, seed):
    env = copies_of(env["name"]) if isinstance(env, dict) else env
    played = evaluate(
        policy, env, episodes=episodes, seed=seed, failure=task.failure, trust_pickle=True, check_seeds=False
    )
    return {"failures": played.episodes["failure"].sum(), "episodes": episodes, "reward": played.reward.value}


def trial(name, task, way, seed, **changes):
    began, policy, steps = time.process_time(), task.policy, 0
    if way != "before":
        old, rng = load_candidate(task.policy, Loader(trust_pickle=True)), np.random.default_rng(seed)
        picks = {"random": lambda seen: int(rng.integers(len(seen))), "critical": most_critical(old.policy)}
        setup = Setup([old.policy], task.env, None, task.failure, EvaluationSettings(seed=seed))
        settings = RepairSettings(steps=task.steps, seed=seed, **WAYS[way] | changes)
        retrainer, folder = retrainer_for(task.policy, old), OUT / "policies" / f"{name}-{way}-{seed}"
        steps = retrain(retrainer, setup, settings, lambda *_: None, pick_step=picks.get(way)).steps
        shutil.rmtree(folder, ignore_errors=True)
        retrainer.save(policy := retrainer.path_for(folder / "new"))
    row = {"task": name, "way": way, "seed": seed, "steps": steps, "commit": COMMIT}
    row |= measure(policy, task.env, task, task.episodes, 1000 + seed)
    if task.real and way in ("before", "plain", "repair"):
        row["real"] = measure(policy, task.real, task, REAL_EPISODES, 1000 + seed)
    return row | {"seconds": round(time.process_time() - began)}


def path_of(name, way, seed):
    return OUT / f"{name}-{way}-{seed}.json"


if __name__ == "__main__":
    tasks = {name: (REPORTED | TUNED_ON)[name]() for name in sys.argv[1:] or REPORTED}
    for seed, (name, task), way in product(SEEDS, tasks.items(), ["before", *WAYS]):
        kept(path_of(name, way, seed), partial(trial, name, task, way, seed))
    paths = [path_of(*each) for each in product(REPORTED, ["before", *WAYS], SEEDS)]
    if all(path.exists() for path in paths):
        store("repair", {"trials": [json.loads(path.read_text()) for path in paths]})
