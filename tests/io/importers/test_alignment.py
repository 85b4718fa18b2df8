"""Episodes are credited to the checkpoint that played them, whatever Monitor counted."""

import gymnasium
import numpy as np
import pytest
from builders import rewrite_zip, write_events
from stable_baselines3 import DQN
from stable_baselines3.common.atari_wrappers import MaxAndSkipEnv
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.monitor import Monitor

import handrail


class Clock(gymnasium.Env):
    """An episode of 20 steps pays, in all, the number of the step at which it ends."""

    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)

    def __init__(self, now=0):
        self.now = now

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, "f"), {}

    def step(self, action):
        self.now += 1
        return np.zeros(1, "f"), self.now * (self.now % 20 == 0), self.now % 20 == 0, False, {}


def learn(folder, env, steps, model=None):
    options = {"learning_starts": 10**6, "buffer_size": 10, "policy_kwargs": {"net_arch": [2]}}
    model = DQN.load(model, env) if model else DQN("MlpPolicy", env, **options)
    model.learn(steps, CheckpointCallback(200, str(folder)), reset_num_timesteps=False)


def rewards_by_checkpoint(folder):
    return handrail.audit(folder).runs[0].timeline["reward"].to_list()


@pytest.mark.parametrize("skip", [1, 4])
def test_under_a_frame_skip(tmp_path, skip):
    learn(tmp_path, MaxAndSkipEnv(Monitor(Clock(), str(tmp_path)), skip), 1000)
    assert rewards_by_checkpoint(tmp_path)[:4] == pytest.approx(skip * np.arange(200, 801, 200), abs=25)
    assert len(handrail.load_run(tmp_path).notes) == (skip > 1)


def test_after_a_resume_that_began_the_log_afresh(tmp_path):
    learn(tmp_path, Monitor(Clock(), str(tmp_path)), 600)
    learn(tmp_path, Monitor(Clock(600), str(tmp_path)), 600, tmp_path / "rl_model_600_steps.zip")
    rewards = rewards_by_checkpoint(tmp_path)
    assert rewards[:2] == [None, None]
    assert rewards[3:5] == pytest.approx([800, 1000], abs=25)


def test_nothing_is_credited_where_nothing_ties_the_two(tmp_path):
    learn(tmp_path, MaxAndSkipEnv(Monitor(Clock(), str(tmp_path)), 4), 1000)
    for path in tmp_path.glob("*.zip"):
        rewrite_zip(path, path, lambda data: data.pop("ep_info_buffer"))
    [audit] = handrail.audit(tmp_path).runs
    assert (audit.recommendation, "reward" in audit.timeline) == (None, False)
    assert "add up to 4,000 steps" in audit.notes[0]


@pytest.mark.filterwarnings("ignore:Handrail. no .* signal")
def test_a_watch_record_shows_what_its_trainer_saved_beside_it(tmp_path):
    with handrail.Watch(Clock(), tmp_path) as env:
        learn(tmp_path / "checkpoints", env, 1000)
    write_events(tmp_path / "tb" / "DQN_1", [("train/loss", 100, 1.0), ("train/loss", 200, np.nan)])
    [audit] = handrail.audit(tmp_path).runs
    assert [each.step for each in audit.run.checkpoints] == [200, 400, 600, 800, 1000]
    assert len(audit.run.episodes) == 50 and "divergence" in [each.kind for each in audit.alarms]
    assert handrail.load_policy(tmp_path).action_count == 2
