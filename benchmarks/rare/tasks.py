"""The tasks that the search is judged on, each with its true failure rate."""

import json
import sys
from pathlib import Path

import gymnasium
import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from scipy import sparse
from scipy.optimize import brentq

sys.path.append(str(Path(__file__).parents[1]))
from common_tasks import AGENTS, lab_agent
from pendulum import WORST_RETURN, pendulum_returns, swing_up
from results import kept
from task import Task
from tuning_tasks import TOYS

import handrail
from handrail.evaluation.environments import make_world
from handrail.evaluation.loop import run_policy
from handrail.lab.worlds.catalog import world_settings
from handrail.lab.worlds.gym_adapters import WorldEnv
from handrail.lab.worlds.maze.layout import DIRECTIONS

MAZE = {"name": "cliff-maze", "max_steps": 60}
HIGHWAY = {"name": "highway-fast", "vehicles_count": 3, "vehicles_density": 0.93}


def world_factory(settings):
    """One of our worlds with its state in one array, which steps and copies several times as fast as `WorldEnv`."""
    single = WorldEnv(settings["name"], config=settings)
    world, (_, unravel) = single.world, ravel_pytree(single.world.reset(jax.random.PRNGKey(0)))

    @jax.jit
    def start(key):
        state = world.reset(key)
        return ravel_pytree(state)[0], world.observe(state)

    @jax.jit
    def step(flat, action, key):
        state, outcome = world.step(unravel(flat), action, key)
        return ravel_pytree((outcome[:5], world.observe(state), state))[0]

    class Flat(gymnasium.Env):
        observation_space, action_space = single.observation_space, single.action_space

        def reset(self, seed=None, options=None):
            super().reset(seed=seed)
            self.state, observation = map(np.asarray, start(self._key()))
            return observation.reshape(self.observation_space.shape), {}

        def step(self, action):
            answer = np.asarray(step(self.state, np.int32(action), self._key()))
            (reward, terminated, truncated, goal, collision), end = answer[:5].tolist(), len(answer) - len(self.state)
            self.state = answer[end:]
            observation = answer[5:end].reshape(self.observation_space.shape)
            return observation, reward, terminated > 0, truncated > 0, {"goal": goal, "collision": collision}

        def _key(self):
            return self.np_random.bit_generator.random_raw(1).view(np.uint32)

    return Flat


def maze_rate(policy, settings, cell=0.1 / 21):
    """Carry the distribution of positions forward, step by step, on a grid.

    The border lies on its points, since mass gathers there, and the gap's edges lie half way between two.
    """
    layout = world_settings(settings)
    count, reach = round(layout.size / cell) + 1, int(7 * layout.motion_noise / cell)
    points, offsets = np.arange(count) * cell, np.arange(-reach, reach + 1)

    def normal(distances):
        density = np.exp(-0.5 * (distances / layout.motion_noise) ** 2)
        return density / density.sum()

    # From each aim, which may lie a stride beyond the border, to each cell.
    stride = round(layout.stride / cell)
    aims = np.repeat(np.arange(count + 2 * stride), len(offsets))
    landings = (aims - stride + np.resize(offsets, len(aims))).clip(0, count - 1)
    noise = sparse.csr_array((np.resize(normal(offsets * cell), len(aims)), (landings, aims)))
    first = policy.q_values(layout.scale(np.array([layout.start]))).argmax()
    mass = sparse.coo_array(
        np.outer(*(normal(points - each) for each in layout.start + layout.stride * DIRECTIONS[first]))
    )
    failed = 0.0
    for _ in range(layout.max_steps):
        positions = points[np.column_stack(mass.coords)]
        failed += mass.data[layout.on_cliff(*positions.T)].sum()
        if not (goes_on := ~layout.ends_episode(*positions.T) & (mass.data > 1e-13)).any():
            break
        moves = stride * (1 + DIRECTIONS[policy.q_values(layout.scale(positions[goes_on])).argmax(axis=1)])
        aimed = np.array(mass.coords)[:, goes_on] + moves.T
        mass = (
            noise @ sparse.csr_array((mass.data[goes_on], tuple(aimed)), [count + 2 * stride] * 2) @ noise.T
        ).tocoo()
    return float(failed)


def _maze(seed):
    """The agent has never met the noise. Training differs between processors, so the noise is fitted to the agent."""
    policy = handrail.load_policy(lab_agent(f"maze-{seed}", world="cliff-maze", episodes=2000, seed=seed))

    def excess(noise):
        return np.log(maze_rate(policy, MAZE | {"motion_noise": noise}) / 1e-4 + 1e-9)

    kept(path := AGENTS / f"maze-{seed}-noise.json", lambda: round(brentq(excess, 0.004, 0.03, xtol=1e-4), 4))
    settings = MAZE | {"motion_noise": json.loads(path.read_text())}
    return Task(policy, world_factory(settings), None, lambda: maze_rate(policy, settings))


def maze() -> Task:
    return _maze(0)


def other_maze() -> Task:
    return _maze(1)


def collision_counts(policy, settings, episodes):
    """By brute force: how many episodes have each number of collisions."""
    copies = 1024
    envs = make_world(settings, copies).envs
    so_far, played, counts = np.zeros(copies, int), np.zeros(copies, int), np.zeros(100, int)
    for step in run_policy(policy, envs, envs.reset(seed=0)[0], policy.blank_memory(copies), None):
        so_far += step.infos["collision"]
        ended = step.terminated | step.truncated
        # The same number from each copy, or short episodes would count for too much.
        counts += np.bincount(so_far[ended & (played < episodes // copies)].clip(max=99), minlength=100)
        so_far[ended], played = 0, played + ended
        if played.min() >= episodes // copies:
            break
    return counts


def highway() -> Task:
    """It always slows down, and is hit only by the slowest of drivers ahead."""
    policy = handrail.load_policy(lambda seen: np.tile([0.0, 0, 0, 0, 1], (len(seen), 1)))

    def true_rate():
        counts = collision_counts(policy, HIGHWAY, 1_024_000)
        return float(1 - counts[0] / counts.sum())

    return Task(policy, world_factory(HIGHWAY), None, true_rate)


def pendulum() -> Task:
    def true_rate():
        env, played = gymnasium.make("Pendulum-v1"), handrail.evaluate(swing_up, "Pendulum-v1").episodes
        starts = [env.reset(seed=seed) and env.unwrapped.state for seed in played["seed"]]
        np.testing.assert_allclose(pendulum_returns(np.array(starts)), played["reward"], atol=0.05)
        rng = np.random.default_rng(0)
        returns = [pendulum_returns(rng.uniform(-1, 1, (100_000, 2)) * [np.pi, 1]) for _ in range(40)]
        return float((np.array(returns) < WORST_RETURN).mean())

    return Task(swing_up, lambda: gymnasium.make("Pendulum-v1"), f"reward<{WORST_RETURN}", true_rate, 1_000_000)


REPORTED = {each.__name__: each for each in (maze, highway, pendulum)}
TUNED_ON = TOYS | {"other_maze": other_maze}
