import time
from copy import deepcopy

import polars as pl
import pytest
import torch
from scripted import Corridor
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from handrail import load_run
from handrail.control.supervision import supervisor
from handrail.io.runs.files import read_arrays
from handrail.io.runs.live import Request, post_request
from handrail.sb3 import EpsilonSchedule, HandrailCallback

SMALL = {"policy_kwargs": {"net_arch": [8]}, "seed": 0}


@pytest.fixture(autouse=True)
def prompt_supervisor(monkeypatch):
    monkeypatch.setattr(supervisor, "_POLL_SECONDS", 0)


class Steer(BaseCallback):
    def __init__(self, out, commands):
        super().__init__()
        self.out, self.orders = out, commands

    def _on_step(self):
        if text := self.orders.get(self.num_timesteps):
            post_request(self.out, Request(orders=text, by="a test"))
        return True


class Scraping(Corridor):
    """It touches a wall on its second step, which ends nothing."""

    def step(self, action):
        *outcome, info = super().step(action)
        return *outcome, {**info, "crashed": self.now == 2}


def test_dqn_takes_its_settings_and_stops(tmp_path):
    model = DQN("MlpPolicy", Corridor(), learning_starts=10, **SMALL)
    commands = {50: "epsilon 0.25, learning-rate x0.1", 60: "twin", 120: "stop"}
    model.learn(1000, [Steer(tmp_path, commands), HandrailCallback(tmp_path), EpsilonSchedule()])
    run = load_run(tmp_path)
    assert (model.num_timesteps, run.status, run.checkpoints[-1].step) == (120, "interrupted", 120)
    assert set(run.episodes.filter(pl.col("step") > 51)["epsilon"]) == {0.25}
    assert model.policy.optimizer.param_groups[0]["lr"] == pytest.approx(1e-5)
    assert "own trainers" in run.journal[1].refusal


def test_a_method_reaches_the_replay_under_a_frame_stack_and_a_normaliser(tmp_path):
    environments = VecNormalize(VecFrameStack(make_vec_env(Scraping, 2), 2))
    model = DQN("MlpPolicy", environments, learning_starts=1000, **SMALL)
    model.learn(100, [Steer(tmp_path, {14: "method 2"}), HandrailCallback(tmp_path)])
    late = load_run(tmp_path).episodes.filter(pl.col("step") > 14).select("reward", "length", "ending")
    assert set(late.rows()) == {(2, 2, "switched-off")}
    replay = model.replay_buffer
    assert replay.rewards[7:11, 0].tolist() == [1, 0, 1, 0]
    assert replay.dones[7:11, 0].tolist() == [0, 1, 0, 1]
    assert replay.next_observations[8, 0].tolist() == pytest.approx([101, 102], abs=1e-2)
    assert replay.observations[9, 0].tolist() == [0, 100]

    environments.reset()  # Evaluation afterwards meets the task itself.
    assert not any(environments.step([0, 0])[2].any() for _ in range(2))


def test_a_budget_given_a_ceiling_keeps_the_penalty_that_it_has_learned(tmp_path):
    model = DQN("MlpPolicy", Scraping(), learning_starts=1000, **SMALL)
    commands = {1: "budget 0.1, budget-rate 1", 40: "budget-ceiling 50"}
    model.learn(80, [Steer(tmp_path, commands), HandrailCallback(tmp_path)])
    assert set(load_run(tmp_path).episodes.filter(pl.col("step") > 48)["budget_penalty"].round()) == {50}


def test_ppo_rolls_back_past_the_update_of_the_rollout_under_way(tmp_path):
    model = PPO("MlpPolicy", Corridor(), n_steps=32, batch_size=32, **SMALL)
    callbacks = [Steer(tmp_path, {110: "rollback 50", 130: "stop"}), HandrailCallback(tmp_path, checkpoint_every=40)]
    model.learn(1000, callbacks)
    run = load_run(tmp_path)
    assert (run.journal[0].changed("step").new, run.checkpoints[-1].step, run.plan.steps) == (40, 60, 930)
    assert run.episodes["step"].is_sorted()
    assert [path.name for path in (tmp_path / "abandoned/1").glob("step*")] == ["step_0000000080.safetensors"]
    stored, _ = read_arrays(run.checkpoints[0].path)
    assert all(torch.equal(weight, torch.tensor(stored[name])) for name, weight in model.policy.state_dict().items())


def test_a_rule_acts_and_a_function_is_told(tmp_path):
    heard = []
    model = DQN("MlpPolicy", Corridor(), learning_starts=10, learning_rate=1, train_freq=1, **SMALL)
    model.learn(1000, HandrailCallback(tmp_path, rules={"critical": "stop"}, notify=heard.append))
    assert model.num_timesteps < 1000
    assert [notice["type"] for notice in heard[-2:]] == ["finding", "intervention"]
    assert (heard[-2]["severity"], heard[-1]["by"]) == ("critical", "the rule on critical")


def test_sac_goes_back_to_before_its_first_checkpoint_with_its_temperature(tmp_path):
    model = SAC("MlpPolicy", "Pendulum-v1", learning_starts=5, batch_size=8, learning_rate=0.1, **SMALL)
    first = deepcopy(model.policy.state_dict())
    model.learn(1000, [Steer(tmp_path, {20: "rollback, stop"}), HandrailCallback(tmp_path)])
    assert (load_run(tmp_path).journal[0].changed("step").new, model.log_ent_coef.item()) == (0, 0)
    assert all(torch.equal(weight, first[name]) for name, weight in model.policy.state_dict().items())


def test_a_long_pause_does_not_delay_the_next_order(tmp_path, monkeypatch):
    clock = time.monotonic

    def two_minutes_pass(_):
        monkeypatch.setattr(time, "monotonic", lambda: clock() + 120)
        post_request(tmp_path, Request(orders="resume", by="a test"))

    monkeypatch.setattr(time, "sleep", two_minutes_pass)
    model = DQN("MlpPolicy", Corridor(), learning_starts=1000, buffer_size=100)
    model.learn(100, [Steer(tmp_path, {10: "pause", 20: "stop"}), HandrailCallback(tmp_path)])
    assert model.num_timesteps == 20
