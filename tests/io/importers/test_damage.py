"""Logs with bad rows, and logs whose steps go backwards."""

import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from builders import write_events

import handrail
from handrail import HandrailError, load_run
from handrail.diagnostics.facts import recent_means
from handrail.io.importers import spreadsheet

BAD_ROWS = {
    "a word": "error,10,3",
    "a formula's error": "#DIV/0!,10,3",
    "a printed line": "Saving new best model to ./logs",
    "a printed line with commas": "Eval num_timesteps=500, episode_reward=9.40 +/- 0.49",
    "a printed line with a quote": 'pipe of 3" is open',
    "a cut row and the next": "1.5,12.5,10,3",
    "a cut cell and the next": "1.2.5,10,3",
    "a negative length": "1.5,-10,3",
}


@pytest.mark.parametrize("bad", BAD_ROWS.values(), ids=BAD_ROWS)
@pytest.mark.parametrize(("name", "header"), [("monitor.csv", "#{}\nr,l,t"), ("a.csv", "My run\nreward,length,time")])
@pytest.mark.parametrize("separator", ",;")
def test_a_bad_row_is_named_and_left_out(tmp_path, bad, name, header, separator):
    rows = [f"{reward}.5,10,{reward}" for reward in range(30)]
    text = "\n".join([header, *rows[:3], "", bad, *rows[3:], ""])
    (tmp_path / name).write_text(text.replace(",", separator))
    run = load_run(tmp_path)
    assert run.episodes["reward"].to_list() == [reward + 0.5 for reward in range(30)]
    [note] = run.notes
    assert "skipped row 7:" in note


def test_a_bad_cell_in_a_progress_file_costs_only_itself(tmp_path):
    rows = [f"{step},{'error' if step == 3 else step},0.5" for step in range(1, 9)]
    (tmp_path / "progress.csv").write_text("\n".join(["time/total_timesteps,rollout/ep_rew_mean,train/loss", *rows]))
    run = load_run(tmp_path)
    assert (len(run.curve("reward")), len(run.statistic("train/loss")), "row 4" in run.notes[0]) == (7, 8, True)


def test_a_column_of_text_is_refused_with_its_row(tmp_path):
    (tmp_path / "a.csv").write_text("step,reward\n1,high\n2,low\n3,1\n")
    with pytest.raises(HandrailError, match="row 2: column 'reward' holds 'high'"):
        load_run(tmp_path)


@pytest.mark.parametrize(
    "cell",
    [
        *("tensor(3.5)", "tensor([3.5])", "tensor(3.5000, device='cuda:0', grad_fn=<AddBackward0>)"),
        *(
            "np.float64(3.5)",
            "[3.5]",
            "[[ 3.5 ]]",
            "array([3.5], dtype=float32)",
            "tf.Tensor(3.5, shape=(), dtype=float32)",
        ),
    ],
)
def test_a_number_as_python_prints_it_is_a_number(tmp_path, cell):
    pl.DataFrame({"reward": [cell] * 3, "success": ["np.True_", "tensor(False)", "[ True]"]}).write_csv(
        tmp_path / "a.csv"
    )
    assert load_run(tmp_path).episodes.select("reward", "goals").rows() == [(3.5, 1), (3.5, 0), (3.5, 1)]


def test_two_numbers_in_brackets_are_not_one(tmp_path):
    (tmp_path / "a.csv").write_text("step,reward\n1,[1 2]\n2,[3 4]\n")
    with pytest.raises(HandrailError, match="not a number"):
        load_run(tmp_path)


@pytest.mark.parametrize(("costs", "collisions"), [([-0.01, 0, 0.5], [0, 0, 1]), ([-0.01, -1, 0], [None] * 3)])
def test_a_negative_cost_is_no_collision(tmp_path, costs, collisions):
    pl.DataFrame({"reward": [1, 2, 3], "cost": costs}, strict=False).write_csv(tmp_path / "a.csv")
    assert load_run(tmp_path).episodes["collisions"].to_list() == collisions


@pytest.mark.parametrize("name", ["monitor.csv", "a.csv"])
def test_a_file_read_in_pieces_is_the_file_read_whole(tmp_path, monkeypatch, name):
    rows = [f'{at}.5,10,{at},"two\nlines"' if at != 700 else "error,10,1,x" for at in range(1000)]
    (tmp_path / name).write_text("\n".join(["r,l,t,remark", *rows, ""]))
    whole = load_run(tmp_path)
    monkeypatch.setattr(spreadsheet, "_PIECE_CHARACTERS", 1000)
    pieces = load_run(tmp_path)
    assert (pieces.episodes.rows(), pieces.notes, len(whole.episodes)) == (whole.episodes.rows(), whole.notes, 999)


@pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux's limit on memory")
def test_a_table_too_large_for_the_memory_is_refused_at_once(tmp_path):
    with (tmp_path / "monitor.csv").open("wb") as file:
        file.write(b"r,l,t\n1,2,3\n")
        file.truncate(1_900_000_000)
    limited = (
        "import resource, handrail.cli; resource.setrlimit(resource.RLIMIT_AS, (16 * 10**9,) * 2); handrail.cli.main()"
    )
    done = subprocess.run([sys.executable, "-c", limited, "audit", tmp_path], capture_output=True, text=True)
    assert (done.returncode, "needs about 22.8 GB of memory" in done.stderr) == (2, True)


def as_episodes(folder, steps, rewards):
    pl.DataFrame({"step": steps, "reward": rewards}).write_csv(folder / "a.csv")


def as_progress(folder, steps, rewards):
    pl.DataFrame({"time/total_timesteps": steps, "rollout/ep_rew_mean": rewards}).write_csv(folder / "progress.csv")


def as_events(folder, steps, rewards):
    write_events(folder, [("rollout/ep_rew_mean", *point) for point in zip(steps, rewards, strict=True)])


CLIMB, STEPS = np.minimum(np.arange(100) * 5.0, 100), np.arange(1, 101) * 1000


@pytest.mark.parametrize("write", [as_episodes, as_progress, as_events])
def test_a_restart_does_not_hide_a_collapse(tmp_path, write):
    write(tmp_path, np.r_[STEPS, STEPS[:40]], np.r_[CLIMB, np.zeros(40)])
    [audit] = handrail.audit(tmp_path).runs
    assert [(each.severity, each.step) for each in audit.alarms] == [("critical", 101_000)]
    assert "starts again, so later rows are read as more of the same run" in audit.notes[0]


@pytest.mark.parametrize("write", [as_episodes, as_progress, as_events])
def test_a_resume_from_before_a_collapse_is_healthy(tmp_path, write):
    write(tmp_path, np.r_[STEPS, STEPS[60:80]], np.r_[CLIMB[:70], np.zeros(30), CLIMB[60:80]])
    [audit] = handrail.audit(tmp_path).runs
    assert (audit.alarms, audit.run.curve("reward")["step"].to_list()) == ([], STEPS[:80].tolist())
    assert "as after a resume" in audit.notes[0]


@pytest.mark.parametrize("write", [as_episodes, as_progress, as_events])
@pytest.mark.parametrize("order", [np.r_[:50, 51, 50, 52:100], np.r_[:10, 11:80, 10, 80:100], np.r_[99:-1:-1]])
def test_rows_out_of_turn_are_only_sorted(tmp_path, write, order):
    write(tmp_path, STEPS[order], CLIMB[order])
    run = load_run(tmp_path)
    assert (run.curve("reward")["value"].to_list(), run.notes) == (CLIMB.tolist(), [])


@pytest.mark.parametrize("write", [as_episodes, as_progress])
def test_a_row_cut_within_its_step_is_left_out(tmp_path, write):
    write(tmp_path, np.where(STEPS == 52_000, 5_152_000, STEPS), CLIMB)
    run = load_run(tmp_path)
    assert (run.last_step, "leaps to 5,152,000" in run.notes[0]) == (100_000, True)


@pytest.mark.parametrize(("own", "total"), [(0, 3), (-0.5, 2.5)])
def test_a_teams_reward_counts(tmp_path, own, total):
    rewards = {"Environment/Cumulative Reward": own, "Environment/Group Cumulative Reward": 3}
    write_events(tmp_path, [(tag, step, value) for step in (10, 20) for tag, value in rewards.items()])
    assert load_run(tmp_path).curve("reward").rows() == [(10, total), (20, total)]


def test_rllibs_iterations_become_steps(tmp_path):
    values = {"ray/tune/env_runners/episode_return_mean": 7, "ray/tune/num_env_steps_sampled_lifetime": 4000}
    write_events(tmp_path, [(tag, turn, value * turn) for turn in (1, 2) for tag, value in values.items()])
    assert load_run(tmp_path).curve("reward").rows() == [(4000, 7), (8000, 14)]


def test_a_total_for_a_window_is_not_shown_as_a_mean_for_an_episode(shared_data):
    assert recent_means(load_run(shared_data / "real-runs/mlagents-hallway")).keys() == {"reward"}


def test_seeds_of_a_table_without_reward_stay_apart(shared_data):
    audits = handrail.audit(shared_data / "other-trainers/td-mpc/mw-push.csv").runs
    assert [(each.assessment.checked, each.notes) for each in audits] == [(["regression", "not-learning"], [])] * 3
