"""Our highway against the installed highway-env: one decision from copied states, and whole episodes.

    python benchmarks/highway_fidelity.py WORLD EPISODES POLICY...

A policy is random, idle, or anything that `handrail.load_policy` opens; it plays greedily.
"""

import sys

import gymnasium
import jax
import numpy as np

import handrail
from handrail.measures import bootstrap, bootstrap_difference
from handrail.worlds.catalog import world_settings
from handrail.worlds.highway.real import make_real_highway
from handrail.worlds.highway.real_traffic import copy_state
from handrail.worlds.registration import GYMNASIUM_IDS

OUR_EPISODES = 1000
TOLERANCE = 1e-3


def chooser(name: str):
    luck = np.random.default_rng(0)
    if name in ("random", "idle"):
        return lambda batch: luck.integers(5, size=len(batch)) if name == "random" else np.ones(len(batch), int)
    policy = handrail.load_policy(name)
    return lambda batch: policy.q_values(batch).argmax(axis=1)


def play_ours(world_name: str, choose) -> np.ndarray:
    """Crashed, length and return of each copy's first episode."""
    envs = gymnasium.make_vec(GYMNASIUM_IDS[world_name], OUR_EPISODES)
    (observations, _), totals, playing = envs.reset(seed=0), np.zeros((3, OUR_EPISODES)), np.ones(OUR_EPISODES, bool)
    while playing.any():
        observations, rewards, terminated, truncated, _ = envs.step(choose(observations))
        totals += playing * np.array([terminated, playing, rewards])
        playing &= ~(terminated | truncated)
    return totals


def play_real(settings, choose, episodes: int, errors: list[float]) -> np.ndarray:
    """The same in highway-env. Ours repeats every decision from a copy of its state, into `errors`."""
    real, world, totals = make_real_highway(settings), settings.build(), np.zeros((3, episodes))
    step, observe = jax.jit(world.step), jax.jit(world.observe)
    for episode in range(episodes):
        (observation, _), ended = real.reset(seed=episode), False
        while not ended:
            action, state = int(choose(observation[None])[0]), copy_state(real)
            state, outcome = step(state, action, state.key)
            observation, reward, terminated, truncated, _ = real.step(action)
            ours = [*np.ravel(observe(state)), outcome.reward, outcome.terminated]
            errors.append(np.abs(np.array(ours, float) - [*observation.ravel(), reward, terminated]).max())
            if errors[-1] > TOLERANCE:
                traffic = copy_state(real).traffic
                moved = np.flatnonzero(np.hypot(traffic.x - state.traffic.x, traffic.y - state.traffic.y) > 0.01)
                print(
                    f"  episode {episode}: off by {errors[-1]:.3g}; vehicles {moved}, wrecked {traffic.crashed[moved]}"
                )
            totals[:, episode] += terminated, 1, reward
            ended = terminated or truncated
    return totals


if __name__ == "__main__":
    world_name, episodes, *policies = sys.argv[1:]
    errors: list[float] = []
    for name in policies:
        real = play_real(world_settings({"name": world_name}), chooser(name), int(episodes), errors)
        ours = play_ours(world_name, chooser(name))
        for measure, theirs, mine in zip(("crash rate", "length", "return"), real, ours, strict=True):
            difference = bootstrap_difference(mine, theirs)
            print(f"{name} | {measure} | {bootstrap(theirs)} | {bootstrap(mine)} | {difference}", flush=True)
    agreed = np.array(errors) <= TOLERANCE
    print(f"{agreed.sum()} of {len(agreed)} decisions agree; the median error is {np.median(errors):.1e}")
