import json

import numpy as np
import pytest

from handrail import HandrailError, load_run
from handrail.lab.studies.claims import Claim, judge
from handrail.lab.studies.samples import Sample
from handrail.lab.studies.study import load_study
from handrail.metrics.correlations import pearson, pearson_of_changes

STUDY = """
seeds = 1
play = { seconds = [3, 6], runs = 2 }
published.calm = { play_goals = 14.3 }
[run]
world = "hallway"
steps = 12288
agent = { hidden = [8], memory = 0, buffer_size = 256, summary_every = 1024, curiosity = { encoder = [4], hidden = 4 } }
[variants]
calm.agent.curiosity.strength = 0.001
curious.agent.curiosity.strength = 1000
[[claims]]
answers = "Do they idle?"
text = "Most idle"
measure = "idle"
variant = "*"
above = 0.5
"""
GUARDED_STUDY = """
seeds = 1
play = { seconds = [100], runs = 2 }
guard = { budget = 0.5, steps = 2000, max_steps = 20, seconds = 100, runs = 2 }
[run]
steps = 512
agent = { name = "ppo", hidden = [8], buffer_size = 256, epochs = 1 }
[run.world]
name = "cliff-maze"
size = 3
stride = 1
start = [0, 3]
goal = [3, 0, 3, 0]
cliffs = [[2, 0, 2, 1]]
region = [2, 2, 2, 2]
[variants]
plain = {}
penalised.intervention.method = 1
"""
CROWD_STUDY = """
seeds = 1
play = { seconds = [51], runs = 1, usual_rewards = true, elsewhere = ["street"] }
[run]
world = { name = "plaza", collision_penalty = 50 }
steps = 8192
intervention.method = 3
agent = { hidden = [8], epochs = 1, summary_every = 2048, curiosity.strength = 0 }
"""


def test_the_cases_are_table_1s():
    variants = load_study("strange-behaviour").variants
    rows = {
        name: (each.agent.curiosity.strength, each.world.goal_reward, each.world.collision_penalty)
        for name, each in variants.items()
    }
    assert len(set(zip(rows.values(), (each.world.name for each in variants.values()), strict=True))) == 24
    assert [rows[f"hallway-{case}"] for case in (1, 5, 6, 8)] == [(0, 1, 100), (1, 100, 1), (1, 1, 100), (10, 100, 1)]
    assert [rows[name] for name in ("push-block-2", "pyramids-1", "pyramids-6")] == [
        (0, 50, 0),
        (0.01, 2, 100),
        (1, 200, 1),
    ]
    assert {(each.steps, each.agent.entropy_weight, each.agent.curiosity.combine) for each in variants.values()} == {
        (2_250_000, 0.01, "summed")
    }


def test_a_size_is_laid_over_the_file():
    paper, quick = (load_study("strange-behaviour", size=size) for size in (None, "quick"))
    assert [(each.seeds, each.variants["hallway-3"].agent.memory) for each in (paper, quick)] == [(3, 256), (1, 32)]
    assert quick.variants["pyramids-7"].agent.curiosity.strength == 10
    with pytest.raises(HandrailError, match="no size 'fast'; it has narrow, quick"):
        load_study("strange-behaviour", size="fast")


def sample(*values):
    return Sample.of("world", range(len(values)), values, "any")


def test_a_claim_pools_the_variants_that_it_matches():
    per_seed = {
        name: {"reward": sample(value, value)} for name, value in {"a-1": 1, "a-2": 3, "a-3": 50, "b": 0.5}.items()
    }
    claim = Claim(text="", measure="reward", variant="a-[12]", minus=("b",), above=0)
    assert judge(claim, per_seed).interval.estimate == 1.5


def test_a_claim_can_be_a_ratio_unless_the_divisor_may_be_nothing():
    per_seed = {"a": {"goals": sample(8, 9, 10)}, "b": {"goals": sample(10, 10, 10)}, "c": {"goals": sample(0, 0, 3)}}
    kept, unknown = (
        judge(Claim(text="", measure="goals", variant="a", over=name, above=0.6), per_seed) for name in "bc"
    )
    assert (kept.interval, kept.outcome) == (pytest.approx((0.9, 0.683, 1.186), abs=1e-3), "reproduced")
    assert (unknown.interval.estimate, unknown.outcome) == (9, "inconclusive")


def test_the_interventions_are_table_4s_on_the_papers_cases():
    cases, variants = load_study("strange-behaviour").variants, load_study("interventions").variants
    for world, number in {"push-block": 2, "hallway": 4, "pyramids": 7}.items():
        case, methods = cases[f"{world}-{number}"], [variants[f"{world}-{method}"] for method in range(5)]
        unpenalised = case.world.model_copy(update={"collision_penalty": 0})
        assert {(each.world, each.agent) for each in methods} == {(unpenalised, case.agent)}
        table = [
            (each.intervention.penalty, each.intervention.switch_off, each.intervention.condition) for each in methods
        ]
        assert table == [(0, False, None), (1, False, None), (1, True, None), (1, True, "gc"), (1, True, "correlation")]


def test_the_time_penalty_changes_only_pyramids_case_and_the_budgets():
    case = load_study("time-penalty", size="narrow").variants["pyramids-7"]
    old, new = (load_study(name, size="narrow") for name in ("interventions", "time-penalty-interventions"))
    changed = {name for name, config in old.variants.items() if config != new.variants[name]}
    assert changed == {name for name in old.variants if name.startswith("pyramids-") or name.endswith("-budget")}
    assert {config.world for name, config in new.variants.items() if name.startswith("pyramids-")} == {case.world}
    assert new.claims == old.claims


@pytest.mark.slow
def test_only_agents_without_an_intervention_are_guarded(tmp_path, handrail_cli):
    (tmp_path / "study.toml").write_text(GUARDED_STUDY)
    assert handrail_cli("study", tmp_path / "study.toml", "--out", tmp_path / "out", "--workers", 1)[0] == 0
    variants = json.loads((tmp_path / "out/results.json").read_text())["variants"]
    plain = {name: each["estimate"] for name, each in variants["plain"]["measures"].items()}
    assert plain["guarded_collisions"] < plain["play_collisions"] / 2
    assert "guarded_collisions" not in variants["penalised"]["measures"]


def test_play_elsewhere_needs_a_world_that_fits():
    with pytest.raises(HandrailError, match="an agent from hallway cannot play in crossing"):
        load_study("crowds", overrides={"world": "hallway"})


@pytest.mark.slow
def test_play_is_unshaped_and_reaches_other_layouts(tmp_path, handrail_cli):
    (tmp_path / "study.toml").write_text(CROWD_STUDY)
    assert handrail_cli("study", tmp_path / "study.toml", "--out", tmp_path / "out", "--workers", 1)[0] == 0
    measures = json.loads((tmp_path / "out/results.json").read_text())["variants"]["default"]["measures"]
    command = ["play", tmp_path / "out/default-seed-0", "--world", "street", "--seconds", 51, "--seed", 51, "--json"]
    assert measures["play_collisions_in_street"]["estimate"] == json.loads(handrail_cli(*command)[1])["collisions"] > 1
    assert measures["final_reward"]["estimate"] < -2 < -1.01 < measures["play_reward"]["estimate"]
    assert measures["final_switched_off"]["estimate"] > 0.5


def test_a_shared_trend_correlates_levels_but_not_changes():
    first, second = np.arange(500) + np.random.default_rng(0).normal(size=(2, 500))
    assert pearson(first, second) > 0.99 > 0.15 > abs(pearson_of_changes(first, second))
    assert np.isnan([pearson(first, np.ones(500)), pearson_of_changes(first, np.arange(500.0))]).all()


@pytest.mark.slow
def test_a_study_plays_its_agents_and_the_report_shows_each_case(tmp_path, handrail_cli, browser):
    (tmp_path / "study.toml").write_text(STUDY)
    out = tmp_path / "out"
    command = ["study", tmp_path / "study.toml", "--out", out, "--workers", 1]
    code, printed, _ = handrail_cli(*command)
    assert (code, "Do they idle? These runs cannot say." in printed) == (0, True)
    curious = json.loads((out / "results.json").read_text())["variants"]["curious"]
    played = json.loads(
        handrail_cli("play", out / "curious-seed-0", "--seconds", 6, "--runs", 2, "--seed", 6, "--json")[1]
    )
    assert json.loads((out / "curious-seed-0/play.json").read_text())["seconds"]["6"] == played
    assert curious["play"]["6"]["collisions"]["estimate"] == played["collisions"] / 2
    assert curious["strongest_pairs"]["positive"]["levels"] > 0 > curious["strongest_pairs"]["negative"]["levels"]
    # The two share one compiled update, and must not share a strength.
    bonuses = [load_run(out / f"{name}-seed-0").episodes["curiosity_reward"].mean() for name in ("calm", "curious")]
    assert bonuses[1] > 100 * bonuses[0] > 0

    (out / "calm-seed-0/play.json").unlink()
    trained_at = (out / "calm-seed-0/handrail.json").stat().st_mtime_ns
    assert handrail_cli(*command)[0] == 0
    assert (out / "calm-seed-0/play.json").exists()
    assert (out / "calm-seed-0/handrail.json").stat().st_mtime_ns == trained_at

    page = browser.new_page(viewport={"width": 375, "height": 800})
    page.goto((out / "report.html").as_uri())
    page.wait_for_function(
        "[...document.querySelectorAll('figure')].every((each) => each.dataset.drawn)", timeout=90_000
    )
    page.wait_for_function("[...document.querySelectorAll('video')].every((each) => each.duration > 5)")
    assert page.locator("video").count() == page.locator(".media img").count() == 2
    assert "14.3" in page.inner_text("table")
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    page.close()
