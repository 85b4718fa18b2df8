"""`--fail-on` fails closed, and a verdict depends on nothing but the run."""

import json
import shutil

import numpy as np
import polars as pl
import pytest
from builders import write_events

import handrail
from handrail.io.runs import Header, RunWriter

HEALTHY = {"step": 10 * np.arange(1, 201), "reward": np.linspace(0, 10, 200), "length": np.full(200, 10)}


@pytest.fixture
def runs(tmp_path):
    (tmp_path / "healthy").mkdir()
    pl.DataFrame(HEALTHY).write_csv(tmp_path / "healthy/episodes.csv")
    return tmp_path


@pytest.mark.parametrize(("crash_rates", "code"), [(1, 1), (np.interp(range(1000), [800, 1000], [1, 0.55]), 0)])
def test_only_a_falling_crash_rate_excuses_crashes(tmp_path, handrail_cli, crash_rates, code):
    crashed = np.random.default_rng(0).random(1000) < crash_rates
    columns = {"reward": np.linspace(-10, -5, 1000), "length": np.where(crashed, 10, 12), "crashed": crashed}
    pl.DataFrame(columns).write_csv(tmp_path / "a.csv")
    exited, printed, _ = handrail_cli("audit", tmp_path, "--fail-on", "warning", "--json", "--max-failure-rate", "100%")
    assert (exited, json.loads(printed)["runs"][0]["findings"][0]["kind"]) == (code, "recklessness")


@pytest.mark.parametrize("share", [0.9, 0.999])
def test_crashes_count_where_every_episode_is_as_long(tmp_path, share):
    crashed = np.random.default_rng(0).permutation(1000) < 1000 * share
    pl.DataFrame({"reward": np.linspace(-10, -5, 1000), "length": 100, "crashed": crashed}).write_csv(
        tmp_path / "a.csv"
    )
    assert handrail.audit(tmp_path).fails()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("other/monitor.csv", "#{}\nr,l,t\n1,2,3\n"),
        ("other/monitor.csv", ""),
        ("other/events.out.tfevents.1", "not events"),
        ("other/handrail.json", "{"),
        ("other/model.zip", "not a zip"),
        ("healthy/other.csv", "nothing of use"),
    ],
)
def test_a_healthy_run_does_not_vouch_for_its_neighbour(runs, handrail_cli, name, content):
    assert handrail_cli("audit", runs, "--fail-on", "warning")[0] == 0
    (runs / name).parent.mkdir(exist_ok=True)
    (runs / name).write_text(content)
    code, _, error = handrail_cli("audit", runs, "--fail-on", "critical")
    assert (code, "other" in error) == (2, True)
    assert handrail_cli("audit", runs)[0] == 0


def test_a_table_of_settings_beside_a_trainers_log_is_no_run(tmp_path):
    (tmp_path / "monitor.csv").write_text("r,l,t\n" + "1,10,1\n" * 50)
    (tmp_path / "settings.csv").write_text("name,value\ngamma,0.99\n")
    (tmp_path / "progress.csv").write_text("\n")
    assert not handrail.audit(tmp_path).fails()


@pytest.mark.parametrize(
    ("error", "status", "words"),
    [
        (ZeroDivisionError("oops"), "failed", "failed after step 2,000 (ZeroDivisionError: oops)"),
        (KeyboardInterrupt(), "interrupted", "interrupted after step 2,000"),
        (None, "died", "died after step 2,000"),
    ],
)
def test_a_record_that_was_cut_short_says_so(tmp_path, handrail_cli, error, status, words):
    record = RunWriter(tmp_path / "live", Header(source="gymnasium"))
    record.add_episodes(HEALTHY)
    assert not handrail.audit(record.folder).fails()
    if error:
        record.close(error)
    folder = shutil.copytree(record.folder, tmp_path / "run")  # Nobody holds the copy's lock.
    code, printed, complaint = handrail_cli("audit", folder, "--json", "--fail-on", "warning")
    [run] = json.loads(printed)["runs"]
    assert (code, run["status"], run["error"]) == (2, status, "ZeroDivisionError: oops" if status == "failed" else None)
    assert words in run["verdict"] and words in complaint


def random_rewards(seed):
    """A climb, and in some a fall: partial or whole, early or late."""
    rng = np.random.default_rng(seed)
    count, kept = rng.integers(60, 600), rng.choice([1, 1, 0.5, 0])
    knots = np.r_[0, np.sort(rng.uniform(0.1, 0.85, 3)), 1]
    shape = np.interp(np.linspace(0, 1, count), knots, [0, 1, 1, kept, kept])
    return (rng.normal() + shape + rng.normal(0, rng.uniform(0.01, 0.2), count)).astype(np.float32).astype(float)


def outcome(*paths, which=0):
    return [(each.kind, each.severity, each.step) for each in handrail.audit(*paths).runs[which].findings]


def write_table(path, rewards, **options):
    pl.DataFrame({"step": 10 * np.arange(1, len(rewards) + 1), "reward": rewards}).write_csv(path, **options)
    return path


@pytest.mark.parametrize("seed", range(25))
def test_a_verdict_does_not_depend_on_scale_format_or_neighbours(runs, seed):
    rewards = random_rewards(seed)
    expected = outcome(write_table(runs / "a.csv", rewards))
    for scale in (1e-6, 1000):
        assert outcome(write_table(runs / "scaled.csv", scale * rewards)) == expected
    assert outcome(runs / "healthy", runs / "a.csv", which=1) == expected

    (runs / "monitor.csv").write_text("#{}\nr,l,t\n" + "".join(f"{each},10,{at}\n" for at, each in enumerate(rewards)))
    pl.read_csv(runs / "a.csv").write_parquet(runs / "a.parquet")
    write_table(runs / "excel.csv", rewards, separator=";", decimal_comma=True, include_bom=True)
    points = [("charts/episodic_return", 10 * at, each) for at, each in enumerate(rewards, 1)]
    for path in ("monitor.csv", "a.parquet", "excel.csv", write_events(runs / "events", points)):
        assert outcome(runs / path) == expected

    steps = 10 * np.arange(1, len(rewards) + 1)
    pl.DataFrame({"time/total_timesteps": steps, "rollout/ep_rew_mean": rewards}).write_csv(runs / "progress.csv")
    assert outcome(runs / "progress.csv") == expected


def test_the_random_runs_have_every_outcome(tmp_path):
    outcomes = [outcome(write_table(tmp_path / "a.csv", random_rewards(seed))) for seed in range(25)]
    assert {each[0][1] if each else None for each in outcomes} == {None, "warning", "critical"}
