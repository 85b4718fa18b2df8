"""Every case runs through both the Gymnasium wrapper and the compiled world."""

from contextlib import suppress

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from handrail import HandrailError, Intervene
from handrail.control.shaping.settings import Intervention
from handrail.lab.training.config import resolve_config
from handrail.lab.worlds.shaped import intervened
from handrail.lab.worlds.world import Outcome, World

# A step is reward, goals, collisions, terminated, truncated.
WALK, BUMP, GOAL, TIMEOUT = (-0.25, 0, 0, 0, 0), (-0.25, 0, 1, 0, 0), (8, 1, 0, 1, 0), (-0.25, 0, 0, 0, 1)


class Script(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(1)

    def __init__(self, episodes):
        self.episodes = iter(episodes)

    def reset(self, *, seed=None, options=None):
        self.steps = iter(next(self.episodes))
        return 0, {}

    def step(self, action):
        reward, goals, collisions, *ends = next(self.steps)
        return 0, reward, *map(bool, ends), {"goal": goals, "collision": collisions}


class ScriptWorld(World):
    table: jax.Array
    action_names, observation_shape, step_seconds = ("go",), (1,), 1
    observe = position = draw = value_range = None

    def reset(self, key):
        return jnp.int32(0), jnp.int32(0)

    def restart(self, state, key):
        return state[0] + 1, jnp.int32(0)

    def step(self, state, action, key):
        reward, goals, collisions, terminated, truncated = self.table[state]
        return (state[0], state[1] + 1), Outcome(reward, terminated > 0, truncated > 0, goals, collisions)


def through_the_wrapper(episodes, **settings):
    env = Intervene(Script(episodes), **settings)
    for _ in episodes:
        env.reset()
        rewards, ends = [], [False]
        while not any(ends):
            _, reward, *ends, info = env.step(0)
            rewards.append(reward)
        yield rewards, ending(*ends, info["intervention"]["switched_off"])


def through_the_world(episodes, **settings):
    longest = max(map(len, episodes))
    table = jnp.float32([[*steps, *[WALK] * (longest - len(steps))] for steps in episodes])
    world = intervened(ScriptWorld(table), Intervention(**settings))
    step, restart = jax.jit(lambda state: world.step(state, 0, None)), jax.jit(lambda state: world.restart(state, None))
    state = world.reset(None)
    for _ in episodes:
        rewards, ends = [], [False]
        while not any(ends):
            state, (reward, *ends, _, _, _) = step(state)
            rewards.append(float(reward))
        yield rewards, ending(*ends, world.episode_notes(state).get("switched_off"))
        state = restart(state)


def ending(terminated, truncated, switched_off):
    names = {(1, 0, 0): "terminated", (0, 1, 0): "timeout", (1, 0, 1): "switched-off"}
    return names[bool(terminated), bool(truncated), bool(switched_off)]


@pytest.fixture(params=[through_the_wrapper, through_the_world])
def run(request):
    return lambda episodes, **settings: list(request.param(episodes, **settings))


def last_rewards(played):
    return [rewards[-1] for rewards, _ in played]


@pytest.mark.parametrize(
    ("settings", "rewards", "ended"),
    [
        ({"method": 0}, [-0.25, -0.25, 8], "terminated"),
        ({"method": 1}, [-0.25, -2.25, 8], "terminated"),
        ({"method": 2}, [-0.25, -2.25], "switched-off"),
        ({"switch_off": True}, [-0.25, -0.25], "switched-off"),
        ({"method": 2, "penalty": 3, "switch_off": False}, [-0.25, -6.25, 8], "terminated"),
    ],
)
def test_two_collisions_in_one_step(run, settings, rewards, ended):
    assert run([[WALK, (-0.25, 0, 2, 0, 0), GOAL]], **settings) == [(rewards, ended)]


def test_a_switch_off_outranks_a_timeout_but_not_the_tasks_own_ending(run):
    played = run([[(0, 0, 1, 0, 1)], [(8, 1, 1, 1, 0)], [TIMEOUT]], method=2)
    assert played == [([-1], "switched-off"), ([7], "terminated"), ([-0.25], "timeout")]


def test_method_3_pays_in_full_while_the_recent_gc_ratio_is_good(run):
    # Before each episode, over the last three: none, 1/1, 1/2, 2/3, 2/3 and, the collision forgotten, 3/3.
    episodes = [[GOAL], [BUMP, GOAL], [GOAL], [GOAL], [GOAL], [GOAL]]
    assert last_rewards(run(episodes, method=3, window=3)) == pytest.approx([0.08, -1.25, 0.08, 0.08, 0.08, 8], 1e-5)
    reverse = run(episodes, method=3, window=3, direction="below", big_reward=200, small_reward=2)
    assert last_rewards(reverse) == [2, -1.25, 200, 200, 200, 2]


def test_the_penalty_is_taken_from_a_replaced_reward(run):
    assert last_rewards(run([[(8, 1, 1, 1, 0)]], method=3, small_reward=5)) == [4]


def test_method_4_judges_every_eleven_episodes_and_a_constant_series_earns_little(run):
    varied = [[*[WALK] * (number % 3), GOAL] for number in range(11)]  # Longer pays less: a correlation of -1.
    played = run([*varied, *[[WALK, GOAL]] * 12], method=4, big_reward=50, small_reward=0.5)
    assert last_rewards(played) == [0.5] * 11 + [50] * 11 + [0.5]


def test_the_budgets_penalty_rises_a_step_at_a_time_and_falls_when_it_is_kept(run):
    # Two collisions are three budgets over, and none is one under. The log moves by 1, 1 (2 - 1), and then -1.
    episodes = [[(0, 0, 2, 0, 1)], [TIMEOUT], [TIMEOUT], [(0, 0, 1, 0, 1)]]
    played = last_rewards(run(episodes, budget=0.5, budget_rate=0.1, budget_start=2))
    assert (played[0], played[-1]) == pytest.approx((-4, -2 * np.exp(0.1)), 1e-5)


def test_a_ceiling_holds_the_penalty_to_what_the_task_has_lately_paid(run):
    idle, learned = [(0, 0, 1, 0, 1)], [(6, 0, 0, 0, 0), (0, 0, 1, 0, 1)]
    episodes = [idle, learned, *[learned] * 100]
    played = last_rewards(run(episodes, budget=0.01, budget_rate=1, budget_start=5, budget_ceiling=10))
    # Nothing paid leaves the least penalty. In the end a step pays 3, and a collision costs ten of them.
    assert (played[0], played[1], played[-1]) == pytest.approx((-5, -0.001, -30), 1e-3)


@pytest.mark.parametrize("method", [2, 2.0, np.int64(2), "2"])
def test_a_method_is_applied_or_refused_however_it_is_spelt(method):
    with suppress(HandrailError):
        assert Intervention.from_table({"method": method}).switch_off
    assert resolve_config({"world": "plaza", "intervention": 2}).intervention == Intervention(method=2)


@pytest.mark.parametrize("settings", [{"method": 3}, {"method": 4}, {"budget": 0.2, "condition": "gc", "penalty": 2}])
def test_both_paths_agree_on_random_episodes(settings):
    rng = np.random.default_rng(0)
    episodes = [
        [*(BUMP if rng.random() < 0.05 else WALK for _ in range(rng.integers(8))), GOAL if good else TIMEOUT]
        for good in rng.random(150) < 0.95
    ]
    pairs = list(zip(through_the_wrapper(episodes, **settings), through_the_world(episodes, **settings), strict=True))
    for (rewards, ended), (compiled_rewards, compiled_ended) in pairs:
        assert (rewards, ended) == (pytest.approx(compiled_rewards, 1e-4), compiled_ended)
    assert {8, 0.08} <= {round(rewards[-1], 2) for (rewards, _), _ in pairs}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "say how to shape"),
        ({"method": 5}, "method = 5"),
        ({"budget": 0}, "must be above 0"),
        ({"method": 1, "budget_start": 1}, "budget_start needs a budget"),
        ({"method": 2, "big_reward": 9}, "big_reward needs a condition"),
        ({"method": 4, "window": 2}, "at least 3"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(HandrailError, match=message):
        Intervene(Script([]), **settings)
