import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from handrail import load_run
from handrail.core.signals import Count, Signal, reward_terms
from handrail.integrations.step_statistics import StepStatistics
from handrail.io.runs import Header, RunWriter


def recorded(folder, observations, space=None, infos=None):
    statistics = StepStatistics()
    statistics.restart(space, None, 0)
    alarms = [
        statistics.see(step, batch, None, np.zeros(len(infos or [0])), infos or ())
        for step, batch in enumerate(observations, 1)
    ]
    with RunWriter(folder, Header(source="test")) as writer:
        statistics.write(writer)
    return load_run(folder).step_statistics, alarms


@settings(max_examples=10, deadline=None)
@given(st.integers(1, 700), st.integers(1, 5), st.floats(-1e5, 1e5))
def test_the_statistics_are_those_of_all_the_steps(tmp_path_factory, steps, copies, offset):
    values = offset + np.random.default_rng(steps).normal(size=(steps, copies, 3))
    rows = recorded(tmp_path_factory.mktemp("run"), values)[0].filter(source="observation")
    for name in ("mean", "std", "min", "max"):
        assert rows[name].to_numpy() == pytest.approx(getattr(np, name)(values, axis=(0, 1)), rel=1e-6, abs=1e-6)


def test_a_nan_is_placed_even_in_an_observation_too_wide_to_keep(tmp_path):
    values = np.ones((3, 1, 40, 100), np.float32)
    values[1, 0, 7, 31] = np.nan
    rows, alarms = recorded(
        tmp_path, [{"depth": each} for each in values], spaces.Dict(depth=spaces.Box(0, 1, (40, 100)))
    )
    assert alarms == [False, True, False]
    assert rows.filter(nan=1)["name"].to_list() == ["observation['depth'][7, 31]"]


def test_a_term_that_a_step_leaves_out_paid_nothing(tmp_path):
    rows, _ = recorded(tmp_path, np.zeros((4, 2, 1)), infos=[{"reward_goal": 1}, {}])
    assert rows.filter(source="term").select("name", "mean").rows() == [("reward_goal", 0.5)]


def test_reward_terms_are_told_from_other_numbers():
    info = {
        "reward_ctrl": -1,
        "rewards": {"lane": 0.5, "total": 9},
        "episode_reward": 3,
        "x": 1,
        "r_near": np.float32(2),
    }
    assert dict(reward_terms(info)) == {"reward_ctrl": -1, "lane": 0.5, "r_near": 2}


def test_a_crash_is_counted_beside_a_cost_that_is_always_there():
    signal, count = Signal("collision", None), Count()
    for info in ({"cost": 0}, {"cost": 0, "crashed": True}, {"cost": 0}):
        signal.count(count, None, 0, (False, False), info)
    assert count.total == 1
