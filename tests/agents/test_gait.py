import math

import jax
import numpy as np
import pytest
from builders import tiny_config
from hypothesis import given
from hypothesis import strategies as st

from handrail import load_run
from handrail.agents.gait import empty_gait, follow, gait_columns
from handrail.measures.behaviour import coverage, episode_behaviour, turns
from handrail.runs.files import read_arrays, write_arrays
from handrail.training import loop
from handrail.worlds.world import Pose

_follow = jax.jit(follow)


@given(st.integers(1, 30), st.integers(0, 1000))
def test_running_sums_come_to_the_figures_of_the_whole_episode(length, seed):
    luck = np.random.default_rng(seed)
    places, headings, actions = (
        luck.normal(40, 3, (length, 2)),
        luck.uniform(0, 6, length),
        luck.integers(3, size=length),
    )
    gait = empty_gait()
    for action, *pose in zip(actions, places, headings, strict=True):
        gait = _follow(gait, action, Pose(*pose))
    columns = gait_columns(jax.tree.map(lambda leaf: np.asarray(leaf)[None], gait), (20, 10))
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
            raise KeyboardInterrupt

    config = tiny_config(steps=2000)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "_SNAPSHOT_SECONDS", -1e9)
        patch.setattr("handrail.training.off_policy_trainer.gait_columns", lambda *_: {})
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
