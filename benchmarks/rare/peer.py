"""Steps to the first failure in Pendulum, with verifai's samplers: python benchmarks/rare/peer.py

It needs only verifai. That searches parameters which the user exposes, with a margin that the user writes: here the
start's angle and speed, and the return's distance from its limit.
"""

import json
import random
from importlib.metadata import version
from pathlib import Path

import numpy as np
from dotmap import DotMap
from pendulum import STEPS, WORST_RETURN, pendulum_returns
from verifai.features import Box, Feature, FeatureSpace
from verifai.samplers import FeatureSampler

REPEATS, MOST_EPISODES = 10, 20_000
SPACE = FeatureSpace({"start": Feature(Box((-np.pi, np.pi), (-1, 1)))})


def margins(samples):
    return pendulum_returns(np.array([each.start for each in samples])) - WORST_RETURN


def without_feedback(sampler):
    """Cross-entropy learns only from failures, so until the first its samples can be played together."""
    for played in range(0, MOST_EPISODES, 1000):
        if len(failed := np.flatnonzero(margins([sampler.getSample()[0] for _ in range(1000)]) < 0)):
            return (played + int(failed[0]) + 1) * STEPS
    return None


def with_feedback(samplers):
    """Side by side, since a batch of episodes takes no longer than one."""
    last, steps = dict.fromkeys(range(len(samplers))), [None] * len(samplers)
    for played in range(1, MOST_EPISODES):
        last = dict(
            zip(last, margins([samplers[each].nextSample(margin) for each, margin in last.items()]), strict=True)
        )
        for each in [each for each, margin in last.items() if margin < 0]:
            steps[each] = played * STEPS
            del last[each]
        if not last:
            break
    return steps


if __name__ == "__main__":
    random.seed(0)
    np.random.seed(0)  # noqa: NPY002
    annealing = {"T": 50, "decay_rate": 0.8, "iterations": 20, "num_epoch": MOST_EPISODES}  # It has no defaults.
    figures = {
        "cross-entropy": [without_feedback(FeatureSampler.crossEntropySamplerFor(SPACE)) for _ in range(REPEATS)],
        "Halton": [without_feedback(FeatureSampler.haltonSamplerFor(SPACE))],
        "simulated annealing": with_feedback(
            [FeatureSampler.simulatedAnnealingSamplerFor(SPACE, DotMap(annealing)) for _ in range(REPEATS)]
        ),
    }
    out = Path(__file__).parents[2] / "runs" / "rare"
    out.mkdir(parents=True, exist_ok=True)
    (out / "verifai.json").write_text(json.dumps({"version": version("verifai"), "first_failure_steps": figures}))
    print(figures)
