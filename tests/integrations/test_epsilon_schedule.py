import subprocess
import sys

import numpy as np
import pytest
from scripted import Corridor
from stable_baselines3 import DQN, PPO

from handrail import HandrailError, load_run
from handrail.sb3 import EpsilonSchedule, HandrailCallback

SCHEDULES = {
    "by episode": ({"decay": 0.5}, [1, 0.5, 0.25, 0.125, 0.0625, 0.03125, 0.015625, 0.01]),
    "by progress": ({"rate": 2, "total_steps": 28}, np.exp(-2 * np.array([0, 3, 7, 10, 14, 17, 21, 24]) / 28)),
    # The mean reward goes 3, 3.5, 3.33, 3.5, 3.4, 3.5: only the first two are strictly the best so far.
    "adaptive": ({"name": "adaptive", "decay": 0.5, "warmup": 0, "ties": False}, [1, 0.5, *[0.25] * 6]),
}


def dqn():
    return DQN("MlpPolicy", Corridor(), train_freq=1, learning_starts=100, policy_kwargs={"net_arch": [4]}, seed=0)


@pytest.mark.parametrize("name", SCHEDULES)
@pytest.mark.parametrize("reloaded", [False, True])
def test_epsilon_follows_the_schedule_across_save_load_and_resume(tmp_path, name, reloaded):
    settings, expected = SCHEDULES[name]
    model = dqn()
    for _ in range(2):
        callbacks = [HandrailCallback(tmp_path / "run"), EpsilonSchedule(**settings)]
        model.learn(14, callbacks, reset_num_timesteps=False).save(tmp_path / "model")
        model = DQN.load(tmp_path / "model", Corridor()) if reloaded else model
    assert load_run(tmp_path / "run").episodes["epsilon"].to_list() == pytest.approx(expected)


def test_a_longer_total_on_resuming_does_not_raise_epsilon():
    model = dqn().learn(14, EpsilonSchedule(rate=1))
    model.learn(7, EpsilonSchedule(rate=1), reset_num_timesteps=False)
    assert model.exploration_rate == pytest.approx(np.exp(-21 / 14))


@pytest.mark.slow
def test_the_zip_loads_without_handrail_and_epsilon_stays_put(tmp_path):
    dqn().learn(7, EpsilonSchedule(decay=0.5)).save(tmp_path / "model")
    script = (
        "import sys; sys.modules['handrail'] = None; from stable_baselines3 import DQN\n"
        "print(DQN.load(sys.argv[1]).exploration_schedule(0.99))"
    )
    result = subprocess.run([sys.executable, "-c", script, tmp_path / "model"], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("0.25\n", "")


def test_a_learner_without_epsilon_is_refused():
    with pytest.raises(HandrailError, match="PPO has no epsilon"):
        PPO("MlpPolicy", Corridor()).learn(1, EpsilonSchedule())
