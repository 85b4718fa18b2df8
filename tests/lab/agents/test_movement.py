import math

import jax
import numpy as np
import pytest
from builders import tiny_config
from hypothesis import given
from hypothesis import strategies as st

from handrail import load_run
from handrail.io.runs.files import read_arrays, write_arrays
from handrail.lab.agents.movement import empty_movement, follow, movement_columns
from handrail.lab.training import loop
from handrail.lab.worlds.world import Pose
from handrail.metrics.behaviour import coverage, episode_behaviour, turns

_follow = jax.jit(follow)


@given(st.integers(1, 30), st.integers(0, 1000))
def test_running_sums_come_to_the_figures_of_the_whole_episode(length, seed):
    rng = np.random.default_rng(seed)
    places, headings, actions = (
        rng.normal(40, 3, (length, 2)),
        rng.uniform(0, 6, length),
        rng.integers(3, size=length),
    )
    movement = empty_movement()
    for action, *pose in zip(actions, places, headings, strict=True):
        movement = _follow(movement, action, Pose(*pose))
    columns = movement_columns(jax.tree.map(lambda leaf: np.asarray(leaf)[None], movement), (20, 10))
    whole = episode_behaviour(places, actions[:, None])
    whole |= {"coverage": coverage(places.var(axis=0), np.array([20, 10])), "turning": turns(np.diff(headings)).sum()}
    assert {name: column[0] for name, column in columns.items()} == pytest.approx(whole, rel=1e-3, abs=2e-3)


def test_coverage_and_turns_have_the_units_they_claim():
    # Even over one axis and still on the other: the root of (1 + 0) / 2. An axis with no room does not count.
    assert coverage(np.array([10**2 / 12, 0, 0]), np.array([10, 5, 0])) == pytest.approx(0.5**0.5)
    assert turns(np.array([math.pi / 2, -1.5 * math.pi, math.tau])) == pytest.approx([0.25, 0.25, 0])


def test_a_record_begun_without_movement_columns_resumes_without_them(tmp_path, monkeypatch):
    def interrupt(fraction):
        if fraction > 0.5:
            raise loop.Preempted  # It saves at once. A timed snapshot may be put off on a busy machine.

    config = tiny_config(steps=2000)
    with monkeypatch.context() as patch, pytest.raises(loop.Preempted):
        patch.setattr("handrail.lab.training.off_policy_trainer.movement_columns", lambda *_: {})
        loop.train(config, tmp_path / "old", on_progress=interrupt)
    state, position = read_arrays(tmp_path / "old/resume.safetensors")
    write_arrays(
        tmp_path / "old/resume.safetensors", {name: state[name] for name in state if "gait" not in name}, position
    )

    loop.train(config, tmp_path / "old", resume=True)
    loop.train(config, tmp_path / "new")
    old, new = (load_run(tmp_path / name).episodes for name in ("old", "new"))
    assert "coverage" in set(new.columns) - set(old.columns)
    assert old.equals(new.select(old.columns))
