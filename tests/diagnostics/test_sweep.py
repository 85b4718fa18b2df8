import json
from dataclasses import replace
from pathlib import Path

import altair as alt
import numpy as np
import pytest
from builders import write_events
from stable_baselines3 import PPO

import handrail
from handrail.io.runs import Run
from handrail.io.runs.tables import EPISODES, conform
from handrail.metrics.ranking import chance_of_being_better, interquartile_mean, mean_over_tasks, seeds_needed


def run_of(name, score, **settings):
    episodes = conform({"step": np.arange(1, 41), "reward": np.minimum(np.arange(40) / 10, 1) * score}, EPISODES)
    return Run(name, Path(name), "table", episodes, hyperparameters={"gamma": 0.99, **settings})


def sweep(scores, **settings):
    named = [(rate, seed, score) for rate, each in scores.items() for seed, score in enumerate(each)]
    return [
        run_of(f"{'abcdefghijkl'[at]}{settings}", score, lr=rate, seed=seed, **settings)
        for at, (rate, seed, score) in enumerate(named)
    ]


def ranking(runs, index=0):
    return handrail.audit(runs).to_json()["rankings"][index]


def test_runs_are_grouped_by_their_settings_and_a_clear_leader_is_named():
    ranked = ranking(sweep({1e-4: [10, 11, 12], 1e-3: [20, 21, 22], 3e-3: [14, 15, 16]}))
    assert [(each["settings"], each["seeds"]) for each in ranked["entries"]] == [
        ({"lr": lr}, 3) for lr in (1e-3, 3e-3, 1e-4)
    ]
    assert ranked["is_established"] and "(lr=0.001) is best" in ranked["decision"]


def test_a_lead_within_the_noise_asks_for_more_seeds():
    ranked = ranking(sweep({1e-4: [10, 14, 18], 1e-3: [14, 18, 22]}))
    assert "not established; about 14 more seeds" in ranked["decision"]
    assert 0.8 < ranked["entries"][1]["chance_that_the_leader_is_better"] < 0.9


def test_a_seed_that_died_counts_against_its_setting():
    runs = sweep({1e-4: [15, 16, 17], 1e-3: [20, 21, 22]})
    runs[-1] = replace(runs[-1], episodes=runs[-1].episodes.clear(), status="died")
    second = ranking(runs)["entries"][1]
    assert (second["failed"], second["mean"]["estimate"]) == ([runs[-1].name], pytest.approx((20 + 21) / 3, abs=1))


def test_tasks_are_ranked_apart_and_then_together():
    runs = sweep({1e-4: [1, 2, 3], 1e-3: [7, 8, 9]}, env="A-v0") + sweep(
        {1e-4: [100, 200, 300], 1e-3: [700, 800, 900]}, env="B-v0"
    )
    assert [ranking(runs, index)["tasks"] for index in range(3)] == [["A-v0", "B-v0"], ["A-v0"], ["B-v0"]]
    assert ranking(runs)["entries"][0]["interquartile_mean"]["estimate"] == pytest.approx(7 / 8)


def test_the_same_seed_twice_is_not_pooled():
    runs = [run_of(name, 1, lr=1e-3, seed=0) for name in ("before", "after")]
    assert len(handrail.audit(runs).groups_frame()) == 2


def test_numbered_folders_with_other_rates_are_not_seeds(tmp_path, handrail_cli):
    for number, rate in enumerate((1e-4, 3e-4, 1e-3), 1):
        points = [
            (tag, step, value)
            for step in range(30)
            for tag, value in (("rollout/ep_rew_mean", step * number), ("train/learning_rate", rate))
        ]
        write_events(tmp_path / f"PPO_{number}", points)
    printed = " ".join(handrail_cli("audit", tmp_path)[1].split())
    assert printed.startswith("PPO_3 (learning_rate=0.001) leads, but that is not established; about 2 more seeds")


def test_with_an_environment_the_policies_are_played(tmp_path, handrail_cli):
    for name, bias in (("left", 1), ("right", -1)):
        model = PPO("MlpPolicy", "CartPole-v1", seed=0, learning_rate=2e-3 + bias * 1e-3)
        model.policy.action_net.bias.data[0] = 100 * bias  # It always pushes one way, and soon falls.
        (tmp_path / name).mkdir()
        model.save(tmp_path / name / "model")
    [ranked] = json.loads(handrail_cli("audit", tmp_path, "--env", "CartPole-v1", "--json")[1])["rankings"]
    assert "greedy reward" in ranked["basis"] and 8 < ranked["entries"][0]["mean"]["estimate"] < 11


def test_frames_and_figures():
    audit = handrail.audit(sweep({1e-4: [10, 11], 0.1: [20, 21]}))
    assert audit.runs_frame()["lr"].to_list() == [1e-4, 1e-4, 0.1, 0.1]
    assert audit.groups_frame()["reward"].to_list() == [20.5, 10.5]
    assert audit.findings_frame()["kind"].to_list() == ["bad-updates"] * 2
    assert isinstance(chart := audit.figures()["comparison"], alt.TopLevelMixin) and "concat" in chart.to_dict()


@pytest.mark.parametrize(("tasks", "seeds"), [(1, 3), (1, 10), (4, 3)])
def test_the_intervals_cover(tasks, seeds):
    samples = np.random.default_rng(0).normal(size=(300, tasks, seeds))
    for estimate in (mean_over_tasks, interquartile_mean):
        assert np.mean([(each := estimate(list(scores))).low <= 0 <= each.high for scores in samples]) >= 0.92


@pytest.mark.parametrize("settings", [2, 6])
def test_among_equal_settings_a_leader_is_seldom_established(settings):
    def is_established(scores):
        leader, *others = sorted(scores, key=lambda each: -each.mean())
        return all(chance_of_being_better([leader], [each]) >= 0.975 for each in others)

    assert np.mean(list(map(is_established, np.random.default_rng(0).normal(size=(1000, settings, 4))))) <= 0.06


def test_the_seeds_asked_for_usually_decide():
    spread = np.array([-1, 0, 1.0])
    samples = np.random.default_rng(0).normal(size=(500, 2, int(seeds_needed([spread + 1], [spread]))))
    assert 0.73 < np.mean([chance_of_being_better([a + 1], [b]) >= 0.975 for a, b in samples]) < 0.9


def test_names_keep_runs_apart_where_only_they_have_the_seed():
    names = [f"{variant}/seed{seed}" for variant in ("base", "size/64", "size/256") for seed in range(2)]
    runs = [run_of(name, 1, ent=[0, 0.0][at % 2], savedir=name) for at, name in enumerate(names)]
    assert sorted(handrail.audit(runs).groups_frame()["group"]) == ["base/*", "size/256/*", "size/64/*"]
