"""Estimate failure rates near 1 in 10,000, many times over: python benchmarks/rare [TASK ...]

It resumes from runs/rare, and stores the summary once every trial is there, with those of peer.py.
"""

import json
import sys
import time
from functools import partial

from handrail.core.process import prepare_jax

prepare_jax()
from tasks import REPORTED, TUNED_ON

# isort: split
from results import COMMIT, ROOT, kept, store

from handrail import evaluate

SEEDS, OUT = range(20), ROOT / "runs" / "rare"


def trial(name, task, seed):
    began = time.process_time()
    result = evaluate(task.policy, task.env, failure=task.failure, rare=True, steps=task.steps, seed=seed)
    return {
        "task": name,
        "seed": seed,
        **result.failure_rate._asdict(),
        **result.rare,
        "steps": result.steps,
        "episode_steps": result.episodes["length"].mean(),
        "seconds": round(time.process_time() - began),
        "commit": COMMIT,
    }


if __name__ == "__main__":
    for name in sys.argv[1:] or REPORTED:
        task = (REPORTED | TUNED_ON)[name]()
        kept(OUT / f"{name}-truth.json", task.true_rate)
        for seed in SEEDS:
            kept(OUT / f"{name}-{seed}.json", partial(trial, name, task, seed))
    trials = [OUT / f"{name}-{seed}.json" for name in REPORTED for seed in SEEDS]
    if all(path.exists() for path in [*trials, OUT / "verifai.json"]):
        figures = {
            "true_rates": {name: json.loads((OUT / f"{name}-truth.json").read_text()) for name in REPORTED},
            "verifai": json.loads((OUT / "verifai.json").read_text()),
            "trials": [json.loads(path.read_text()) for path in trials],
        }
        store("rare", figures)
