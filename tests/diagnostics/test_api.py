"""`handrail.audit`: regression, the checkpoint to keep, comparison and the notebook view."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import handrail
from handrail.io.runs import Checkpoint, Run, Task
from handrail.io.runs.tables import EPISODES, conform

STEPS = np.arange(1, 1001) * 10
CLIMB = np.minimum(STEPS / 2000, 1) * 10


def run_of(rewards, name="run", collisions=None, gaps=None):
    """A checkpoint every 1,000 steps, whose two actions' values differ by `gaps`."""
    episodes = conform({"step": STEPS, "reward": rewards, "length": 10, "collisions": collisions}, EPISODES)
    gaps = dict(zip(range(1000, 10_001, 1000), gaps or [5] * 10, strict=True))
    functions = {step: lambda batch, gap=gap: np.tile([10, 10 - gap], (len(batch), 1)) for step, gap in gaps.items()}
    checkpoints = [Checkpoint(step, Path(f"at-{step}")) for step in gaps]
    return Run(
        name, Path(name), "test", episodes, checkpoints=checkpoints, functions=functions, task=Task(discount=0.9)
    )


def audited(*runs):
    return handrail.audit(*runs, probes=[[0.0]])


@pytest.mark.parametrize(
    ("run", "step", "kinds", "words"),
    [
        (run_of(CLIMB), 10_000, [], "No earlier one is clearly better"),
        (run_of(np.where(STEPS > 6500, 5, CLIMB)), 6000, ["regression"], "The last has reward 5"),
        (
            run_of(CLIMB + 0.5 * (STEPS > 7500), collisions=(STEPS > 7500) * 1),
            7000,
            ["recklessness", "frequent-failures"],
            "a collision rate of 100%",
        ),
        (run_of(CLIMB, gaps=[5] * 5 + [4, 1, 1, 1, 1]), 5000, ["unlearning"], "4% of its criticality"),
        (run_of(CLIMB, gaps=[5] * 8 + [900, 900]), 8000, ["divergence"], "The last is diverged"),
    ],
    ids=["healthy", "reward falls", "collisions rise", "criticality falls", "values diverge"],
)
def test_the_checkpoint_to_keep(run, step, kinds, words):
    [result] = audited(run).runs
    assert (result.recommendation.step, [finding.kind for finding in result.alarms]) == (step, kinds)
    assert words in result.recommendation.reason


def test_nothing_is_recommended_without_rewards():
    assert audited(replace(run_of(CLIMB), episodes=conform({}, EPISODES))).runs[0].recommendation is None


@pytest.mark.parametrize("seed", range(20))
def test_noise_is_not_regression_but_a_fall_through_it_is(seed):
    noise = np.random.default_rng(seed).normal(0, 5, len(STEPS))
    assert not audited(run_of(noise), run_of(CLIMB + noise, "other")).fails()
    [finding] = audited(run_of(np.where(STEPS > 7000, 0, CLIMB) + noise)).runs[0].alarms
    assert (finding.kind, finding.severity, finding.step) == ("regression", "critical", pytest.approx(7010, abs=200))


def test_seeds_are_grouped_with_intervals_and_settings_are_not():
    names = {"lr_1/seed-0": 1, "lr_1/seed-1": 2, "lr_1/seed-2": 6, "lr_3/seed-0": 9, "lr_1": 4, "lr_3": 5}
    groups = audited(*(run_of(CLIMB * 0 + level, name) for name, level in names.items())).to_json()["groups"]
    assert [group["name"] for group in groups] == ["lr_1/*", "lr_3/seed-0", "lr_1", "lr_3"]
    # A deviation of sqrt(7), and t = 4.303: 4.303 * sqrt(7 / 3) either side.
    assert groups[0]["reward"] == pytest.approx({"estimate": 3, "low": 3 - 6.572, "high": 3 + 6.572}, abs=1e-3)
    assert (groups[1]["reward"]["low"], groups[0]["collisions"]["estimate"]) == (None, None)


def test_the_gate_goes_by_severity(tmp_path, handrail_cli):
    run_of(np.where(STEPS > 6500, 5, CLIMB)).episodes.write_csv(tmp_path / "episodes.csv")
    assert [handrail_cli("audit", tmp_path, "--fail-on", level)[0] for level in ("warning", "critical")] == [1, 0]


def test_a_notebook_gets_figures_and_names_stay_text(browser, tmp_path):
    hostile = "=cmd()<img src=x onerror=alert(1)>"
    audit = audited(run_of(CLIMB, hostile), run_of(CLIMB, "plain"))
    page = browser.new_page()
    page.set_content(audit._repr_html_())
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 300)") == [True] * 5
    assert hostile in page.inner_text("table")
    page.close()
    audit.export_figures(tmp_path)
    assert f"'{hostile}" in (tmp_path / "comparison.csv").read_text()
