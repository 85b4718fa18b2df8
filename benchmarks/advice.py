"""How much a few words from a scripted driver help a DQN on the highway: in critical states, against random ones.

python benchmarks/advice.py OUT [FIRST_SEED SEEDS]
"""

import sys
from pathlib import Path

from handrail.core.process import use_one_core

use_one_core()
import numpy as np
from results import store

from handrail import fit_guard, load_policy
from handrail.control.advice import Advice, from_function, threshold_for
from handrail.core.signals import Signal
from handrail.evaluation.environments import make_world
from handrail.evaluation.play import Session, play
from handrail.lab.studies.world_copies import WorldCopies
from handrail.lab.training.config import resolve_config
from handrail.lab.training.loop import train
from handrail.metrics import intervals, q_variance

TRAINING_STEPS, EPISODES, EPISODE_STEPS, BUDGETS = 20_000, 500, 30, (3, 6)
LEFT, IDLE, RIGHT, FASTER, SLOWER = range(5)
SCALES = np.array([1, 200, 12, 80, 80])  # Undoes the observation's scaling, on three lanes.


def careful_driver(observation, _scores):
    """Keeps its distance; overtakes only into a lane that is clear."""
    (_, _, lane_m, speed, _), *others = observation * SCALES

    def room(side):
        """To the nearest car in that lane, in three seconds' time."""
        cars = [(x, vx) for seen, x, y, vx, _ in others if seen and abs(y - 4 * side) < 3 and x > (-12 if side else 0)]
        return min((min(x, x + 3 * vx) for x, vx in cars), default=np.inf)

    if room(0) > 15:
        return FASTER if room(0) > 40 and speed < 28 else IDLE
    for action, side in ((LEFT, -1), (RIGHT, 1)):
        if -1 < lane_m + 4 * side < 9 and room(side) > 25:
            return action
    return SLOWER


def trial(seed, out):
    config = resolve_config({"world": "highway-fast", "steps": TRAINING_STEPS, "seed": seed})
    train(config, out, resume=True)
    policy, eval_env = load_policy(out), make_world({"name": "highway-fast"}, EPISODES)
    session = Session(eval_env.envs, Signal("goal", None), Signal("collision", None), episodes=1)

    guard = fit_guard(policy, WorldCopies({"name": "highway-fast"}), seed=seed, episodes=1500, history=1)
    learned, visited = {}, []

    def note(observations, scores, actions, is_acting):
        learned["now"] = guard.criticality(observations)
        visited.append(learned["now"][is_acting])
        return actions

    play(policy, session, 2 * seed + 1, False, advice=note)
    usual = np.concatenate(visited)

    def score(budget, is_worth_asking):
        advice = Advice(from_function(careful_driver), is_worth_asking, budget)
        episodes = play(
            policy, session, 2 * seed, samples=False, advice=lambda *seen: advice(*seen[:2], note(*seen), seen[3])
        )
        return {
            "crashes": np.mean([each.collisions.total > 0 for each in episodes]),
            "reward": np.mean([each.reward for each in episodes]),
            "questions": sum(advice.asked.values()) / EPISODES,
        }

    def always(scores):
        return np.ones(len(scores), bool)

    results = {"no advice": score(0, always), "the driver alone": score(EPISODE_STEPS, always)}
    for budget in BUDGETS:
        share, rng = budget / EPISODE_STEPS, np.random.default_rng(seed)
        threshold = threshold_for(policy, session, 2 * seed + 1, False, share)
        critical = score(budget, lambda scores, level=threshold: q_variance(scores) > level)
        random = score(budget, lambda scores, chance=share, rng=rng: rng.random(len(scores)) < chance)
        results[f"{budget} in critical states"], results[f"{budget} in random states"] = critical, random
        results[f"{budget}, critical less random"] = {name: critical[name] - random[name] for name in critical}
        taught = score(budget, lambda scores, level=np.quantile(usual, 1 - share): learned["now"] > level)  # noqa: B008
        results[f"{budget} by learned criticality"] = taught
        results[f"{budget}, learned less random"] = {name: taught[name] - random[name] for name in taught}
    return results


def main(out, first_seed=0, count=10):
    seeds = range(int(first_seed), int(first_seed) + int(count))
    trials = [trial(seed, Path(out, f"seed-{seed}")) for seed in seeds]
    summary = {}
    for condition, measures in trials[0].items():
        per_seed = {name: [each[condition][name] for each in trials] for name in measures}
        summary[condition] = {
            name: {**intervals.mean(values)._asdict(), "per_seed": values} for name, values in per_seed.items()
        }
    store("advice", {"seeds": list(seeds), "conditions": summary})


if __name__ == "__main__":
    main(*sys.argv[1:])
