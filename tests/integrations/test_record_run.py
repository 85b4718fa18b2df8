import copy
import subprocess
import sys
import warnings
from contextlib import closing

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from scripted import ARRIVAL, COLUMNS, CRASH, Corridor

from handrail import HandrailError, HandrailWarning, Watch, load_run
from handrail.io.runs.writer import lock_folder


def play(env, episodes, actions=(0,)):
    for _ in range(episodes):
        env.reset()
        step = 0
        while not any(env.step(actions[step % len(actions)])[2:4]):
            step += 1


def rows(folder):
    return load_run(folder).episodes.select(COLUMNS).rows()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("keys", [("goal", "collision"), ("is_success", "crashed"), ("goal", "cost")])
def test_the_usual_signals_are_found_and_the_record_reads_while_open(tmp_path, keys, sparse):
    with Watch(Corridor(keys, sparse), tmp_path) as env:
        play(env, 3)
        assert (rows(tmp_path), load_run(tmp_path).status) == ([CRASH, ARRIVAL, CRASH], "running")
    assert (load_run(tmp_path).episodes["step"].to_list(), load_run(tmp_path).status) == ([3, 7, 10], "finished")


def test_an_ending_is_a_signal_as_it_is_in_an_evaluation(tmp_path):
    with Watch(gymnasium.make("CartPole-v1", max_episode_steps=15), tmp_path, "truncated", "Terminated") as env:
        env.reset(seed=0)
        play(env, 1)
        play(env, 1, (0, 1))
    assert load_run(tmp_path).episodes.select("goals", "collisions").rows() == [(0, 1), (1, 0)]


def test_signals_can_be_named_or_computed(tmp_path):
    with Watch(Corridor(("won",)), tmp_path, "won", lambda observation, *_: observation[0] > 101) as env:
        play(env, 2)
    assert load_run(tmp_path).episodes.select("goals", "collisions").rows() == [(0, 2), (1, 3)]


@pytest.mark.parametrize("target", [(3, 4), "kitchen", np.array([0.5]), {"x": 1}])
def test_a_target_under_the_key_goal_is_not_a_count(tmp_path, target):
    class Conditioned(Corridor):
        def step(self, action):
            *result, info = super().step(action)
            return *result, {**info, "goal": target}

    with Watch(Conditioned(("is_success", "crashed")), tmp_path) as env:
        play(env, 2)
    assert rows(tmp_path) == [CRASH, ARRIVAL]


def test_a_second_watch_in_one_process_takes_the_record_over(tmp_path):
    first = Watch(Corridor(), tmp_path)
    play(first, 1)
    with Watch(Corridor(), tmp_path, resume=True) as second, pytest.warns(HandrailWarning, match="newer recorder"):
        play(second, 1)
        play(first, 1)
    assert rows(tmp_path) == [CRASH, CRASH]


def test_scraping_along_a_hazard_is_one_collision(tmp_path):
    class Scraping(Corridor):
        def step(self, action):
            return *super().step(action)[:4], {"cost": 0.5 * (self.now != 2), "is_success": self.now in (1, 2, 4)}

    with Watch(Scraping(), tmp_path) as env:
        play(env, 2)
    assert load_run(tmp_path).episodes.select("collisions", "contact_steps", "goals").rows() == [(2, 2, 0), (2, 3, 1)]


def test_a_signal_that_is_never_seen_is_unknown_and_said_to_be(tmp_path):
    with pytest.warns(HandrailWarning) as caught, Watch(Corridor(("goal",)), tmp_path, collision="bump") as env:
        play(env, 2)
    assert ["no collision signal has been seen (info has had no 'bump')" in str(w.message) for w in caught] == [True]
    assert load_run(tmp_path).episodes["collisions"].to_list() == [None, None]
    assert "never reported collisions" in load_run(tmp_path).notes[0]


def test_behaviour_statistics(tmp_path):
    with Watch(Corridor(), tmp_path) as env:
        play(env, 2, actions=(0, 1, 0, 0))
    last = load_run(tmp_path).episodes.row(1, named=True)
    # Of three transitions one repeats; of two triples one flips. The places are 101, 102, 103 and 104.
    assert (last["action_repeats"], last["action_flips"]) == (0.3333, 0.5)
    assert (last["path_length"], last["net_movement"], last["spread"]) == (3, 3, round(1.25**0.5, 3))


@pytest.mark.parametrize("vector", [SyncVectorEnv, AsyncVectorEnv])
@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_every_autoreset_mode_gives_the_same_episodes(tmp_path, mode, vector):
    def out_of_step():
        env = Corridor(sparse=True)
        env.length = 3
        return env

    options = {"context": "spawn"} if vector is AsyncVectorEnv else {}
    makers = [lambda: Corridor(sparse=True), out_of_step]
    env = Watch(
        vector(makers, autoreset_mode=mode, **options), tmp_path, goal=lambda observation, *_: observation[0] == 104
    )
    env.reset(seed=0)
    for _ in range(8 if mode == AutoresetMode.NEXT_STEP else 7):
        ended = np.logical_or(*env.step(np.zeros(2, int))[2:4])
        if mode == AutoresetMode.DISABLED and ended.any():
            env.reset(options={"reset_mask": ended})
    env.close()
    assert rows(tmp_path) == [CRASH, ARRIVAL, ARRIVAL, CRASH]
    assert load_run(tmp_path).episodes["step"][-1] == 14


def test_it_agrees_with_gymnasiums_own_statistics_on_a_native_batch(tmp_path):
    watched = Watch(gymnasium.make_vec("handrail/CliffMaze-v0", 8, max_steps=60), tmp_path)
    env = gymnasium.wrappers.vector.RecordEpisodeStatistics(watched, buffer_length=1000)
    env.reset(seed=0)
    env.action_space.seed(0)
    for _ in range(200):
        env.step(env.action_space.sample())
    episodes = load_run(tmp_path).episodes
    assert episodes["length"].to_list() == list(env.length_queue)
    assert (-episodes["collisions"]).to_list() == episodes["reward"].to_list() == list(env.return_queue)
    assert episodes["collisions"].sum() > 0


def test_an_episode_cut_off_by_a_reset_does_not_leak_into_the_next(tmp_path):
    with Watch(Corridor(), tmp_path) as env:
        env.reset()
        env.step(0)
        play(env, 1)
    assert rows(tmp_path) == [ARRIVAL]


def test_a_full_disk_warns_once_and_play_goes_on(tmp_path):
    script = f"""
import resource, sys, warnings
sys.path[:0] = {sys.path!r}
import handrail, scripted
warnings.simplefilter("always")
env = handrail.Watch(scripted.Corridor(), {str(tmp_path)!r})
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
for _ in range(200):
    env.reset()
    while not any(env.step(0)[2:4]): pass
env.close()
print("played on", "jax" in sys.modules)
"""
    pytest.importorskip("resource")
    result = subprocess.run([sys.executable, "-B", "-c", script], capture_output=True, text=True, check=True)
    assert (result.stdout, result.stderr.count("has stopped recording")) == ("played on False\n", 1)
    assert rows(tmp_path)[:2] == [CRASH, ARRIVAL]

    kept = len(rows(tmp_path))
    with Watch(Corridor(), tmp_path, resume=True) as env:
        play(env, 1)
    assert rows(tmp_path)[kept:] == [CRASH]


def test_a_faulty_signal_function_warns_once(tmp_path):
    with warnings.catch_warnings(record=True, action="always") as caught:
        play(Watch(Corridor(), tmp_path, goal=lambda *_: 1 / 0), 3)
    assert ["ZeroDivisionError" in str(warning.message) for warning in caught] == [True]
    assert load_run(tmp_path).status == "failed"


def test_a_folder_may_hold_the_users_logs_but_not_another_run(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with Watch(Corridor(), tmp_path) as env:
        play(env, 1)
        play(copy.deepcopy(env), 5)
    with lock_folder(tmp_path), pytest.raises(HandrailError, match="being written by another"):
        Watch(Corridor(), tmp_path, resume=True)
    with pytest.raises(HandrailError, match="already holds a run"):
        Watch(Corridor(), tmp_path)
    with Watch(Corridor(), tmp_path, resume=True) as env:
        play(env, 1)
    assert load_run(tmp_path).episodes["step"].to_list() == [3, 6]


@pytest.mark.parametrize(("error", "status"), [(ValueError, "failed"), (KeyboardInterrupt, "interrupted")])
@pytest.mark.parametrize("make", [Corridor, lambda: SyncVectorEnv([Corridor])])
def test_closing_on_the_way_out_of_an_error_is_not_finishing(tmp_path, make, error, status):
    with pytest.raises(error), closing(Watch(make(), tmp_path)):
        raise error
    assert load_run(tmp_path).status == status


@pytest.mark.parametrize(("last_line", "status"), [("pass", "finished"), ("1 / 0", "failed")])
def test_a_script_that_never_closes_is_recorded_as_it_ended(tmp_path, last_line, status):
    script = f"import gymnasium, handrail; env = handrail.Watch(gymnasium.make('CartPole-v1'), '.'); {last_line}"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, check=False)
    assert load_run(tmp_path).status == status
