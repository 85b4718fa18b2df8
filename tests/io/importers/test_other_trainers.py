"""Published logs, against the readings in their README; and formats that need no other trainer to write."""

import json

import numpy as np
import polars as pl
import pytest
from builders import write_events
from stable_baselines3 import PPO

import handrail

REWARDS = np.minimum(np.arange(100.0), 50) + 0.25


@pytest.mark.parametrize(
    ("folder", "source", "kinds", "checked"),
    [
        ("rsl-rl", "rsl_rl", [], "instability"),
        ("skrl", "skrl", ["not-learning"], "regression"),
        ("drq/learns", "table", [], "evaluation-gap"),
        ("drq/dead", "table", ["not-learning"], "evaluation-gap"),
        ("dreamer", "dreamer", [], "regression"),
        ("spinning-up", "spinning-up", [], "instability"),
    ],
)
def test_published_logs_need_no_flags(shared_data, folder, source, kinds, checked):
    [audit] = handrail.audit(shared_data / "other-trainers" / folder).runs
    assert (audit.run.source, [each.kind for each in audit.alarms]) == (source, kinds)
    assert checked in audit.assessment.checked


@pytest.mark.parametrize(
    "line",
    ["{0},{1}", "{0};{2}", "{0}\t{1}", "{0} {1}", "{1}", "{2}"],
    ids=lambda line: repr(line.format(1, 2.5, "2,5")),
)
@pytest.mark.parametrize("title", ["", "Returns of my agent\n\n"])
def test_a_table_without_a_header(tmp_path, line, title):
    rows = (line.format(10 * step, reward, str(reward).replace(".", ",")) for step, reward in enumerate(REWARDS[::-1]))
    (tmp_path / "run.csv").write_text(title + "\n".join(rows) + "\n")
    run = handrail.load_run(tmp_path / "run.csv")
    assert run.episodes["reward"].to_list() == REWARDS[::-1].tolist() and "taken for reward" in run.notes[0]


def test_a_bare_loss_is_not_taken_for_reward(tmp_path):
    np.savetxt(tmp_path / "critic_loss.csv", np.c_[np.arange(100), REWARDS[::-1]], delimiter=",")
    assert not handrail.audit(tmp_path).runs[0].assessment.has_verdict


@pytest.mark.parametrize(("array", "runs"), [(REWARDS, 1), (np.c_[np.arange(100), REWARDS], 1), ([REWARDS] * 3, 3)])
def test_an_array_of_returns(tmp_path, array, runs):
    np.save(tmp_path / "returns.npy", array)
    assert [run.episodes["reward"].to_list() for run in handrail.find_runs(tmp_path)] == [REWARDS.tolist()] * runs


def test_an_array_is_never_unpickled(tmp_path, refusal):
    np.save(tmp_path / "returns.npy", np.array([{}]))
    assert "not an array of numbers" in refusal("audit", tmp_path / "returns.npy")


def test_what_stable_baselines3_prints(tmp_path, capsys):
    model = PPO("MlpPolicy", "CartPole-v1", n_steps=64, n_epochs=1, verbose=1, seed=0).learn(256)
    (tmp_path / "slurm-1.out").write_text(capsys.readouterr().out)
    run = handrail.load_run(tmp_path)
    assert run.curve("reward")["step"].to_list() == [64, 128, 192, 256] and len(run.named("kl")) == 3
    assert run.curve("reward")["value"][-1] == pytest.approx(
        np.mean([each["r"] for each in model.ep_info_buffer]), 0.01
    )


def means(folder, steps, rewards, lengths):
    tags = {"Train/mean_reward": rewards, "Train/mean_episode_length": lengths}
    write_events(folder, [(tag, *point) for tag, values in tags.items() for point in zip(steps, values, strict=True)])


@pytest.mark.parametrize(("each_step", "kinds"), [(0.04, []), (0.01, ["regression"])])
def test_a_shorter_time_limit_is_no_regression_unless_steps_pay_less(tmp_path, each_step, kinds):
    lengths, noise = np.repeat([5000.0, 1000.0], 100), np.random.default_rng(0).normal(1, 0.01, 200)
    means(tmp_path, range(200), lengths * np.repeat([0.04, each_step], 100) * noise, lengths)
    assert [each.kind for each in handrail.audit(tmp_path).runs[0].alarms] == kinds


def test_the_dip_as_a_run_restarts_is_no_regression(tmp_path):
    lengths = np.minimum(np.arange(1, 201) * 24.0, 1000)
    means(tmp_path, range(200), 0.04 * lengths, lengths)
    means(tmp_path, range(200, 225), 0.04 * lengths[:25], lengths[:25])
    [audit] = handrail.audit(tmp_path).runs
    assert audit.findings == [] and "after a restart" in audit.notes[0]


def test_termination_reasons_and_saved_settings_name_causes(tmp_path):
    reasons = {"Episode_Termination/base_contact": 3.0, "Episode_Termination/time_out": 7.0, "Train/mean_reward": 1.0}
    write_events(tmp_path, [(tag, step, value) for tag, value in reasons.items() for step in range(100)])
    (tmp_path / "params").mkdir()
    settings = "algorithm:\n  learning_rate: 0.1\nsizes: !!python/tuple [8, 8]\nx: !!python/object/apply:os.abort []\n"
    (tmp_path / "params/agent.yaml").write_text(settings)
    lead, symptom = handrail.audit(tmp_path).runs[0].alarms
    assert "learning rate is 0.1" in lead.message and "30% of episodes" in symptom.message
    assert symptom.evidence["reason"] == "base_contact"


def test_settings_that_expand_without_end_are_cut_off(tmp_path):
    pl.DataFrame({"reward": REWARDS}).write_csv(tmp_path / "episodes.csv")
    levels = (f"k{n}: &k{n} {{{', '.join(f'a{each}: *k{n - 1}' for each in range(30))}}}" for n in range(1, 9))
    (tmp_path / "config.yaml").write_text("\n".join(["k0: &k0 {a: 1}", *levels]))
    assert len(handrail.load_run(tmp_path).hyperparameters) <= 2000


def test_an_unclear_reward_lists_the_likely_tags(tmp_path):
    lines = (json.dumps({"step": step, "stats/ep ret": 1, "stats/shaped_rew": 2, "loss": 3}) for step in range(30))
    (tmp_path / "metrics.jsonl").write_text("\n".join(lines))
    reason = handrail.audit(tmp_path).runs[0].assessment.not_checked["regression"]
    assert "stats/ep ret or stats/shaped_rew" in reason and "--column 'reward=stats/ep ret'" in reason


def test_side_files_of_bare_numbers_are_no_runs(tmp_path):
    for name, values in {"rewards.txt": REWARDS, "noise.csv": REWARDS[::-1], "returns_std.csv": REWARDS[::-1]}.items():
        np.savetxt(tmp_path / name, values)
    assert handrail.load_run(tmp_path).episodes["reward"].to_list() == REWARDS.tolist()


def test_lines_of_evaluation_are_kept_apart(tmp_path):
    lines = (
        {"step": step, "reward": reward, "split": split}
        for step in range(30)
        for split, reward in (("train", 1), ("eval", 5))
    )
    (tmp_path / "metrics.jsonl").write_text("\n".join(map(json.dumps, lines)))
    run = handrail.load_run(tmp_path)
    assert (set(run.curve("reward")["value"]), set(run.named("evaluation reward")["value"])) == ({1}, {5})


@pytest.mark.parametrize("bad", ["", "n/a", "#DIV/0!"])
def test_a_bad_cell_costs_a_headerless_table_only_its_row(tmp_path, bad):
    rows = (f"{step},{bad if step in (0, 7) else reward}" for step, reward in enumerate(REWARDS))
    (tmp_path / "run.csv").write_text("\n".join(["sep=,", *rows, ""]))
    assert handrail.load_run(tmp_path / "run.csv").episodes["reward"].to_list() == np.delete(REWARDS, [0, 7]).tolist()


@pytest.mark.parametrize("row", ["{step}000,1.5,{reward}.25", "{step}00,150,{reward}"])
def test_a_header_with_spaces_is_no_title_over_a_single_column(tmp_path, row):
    rows = (row.format(step=step, reward=100 + step) for step in range(1, 10))
    header = "Steps,Environment/Episode Length,Environment/Cumulative Reward"
    (tmp_path / "run.csv").write_text("\n".join([header, *rows, ""]))
    assert np.floor(handrail.load_run(tmp_path / "run.csv").curve("reward")["value"]).to_list() == [*range(101, 110)]
