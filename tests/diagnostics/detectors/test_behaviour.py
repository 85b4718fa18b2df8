"""The behaviour detectors, on a world that Handrail has never seen and on written-out episodes."""

import json
from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import handrail
from handrail.diagnostics.causes import SET_UP
from handrail.diagnostics.detectors.registry import BEHAVIOURS, DETECTORS, assess
from handrail.diagnostics.evidence import Evidence
from handrail.io.runs import Plan, Run
from handrail.io.runs.tables import EPISODES, SCALARS, conform

WAIT, LEFT, RIGHT = range(3)


class Ledge(gymnasium.Env):
    """From 10 on a line: a fall at 0, the goal at 20, and 40 steps."""

    observation_space, action_space = gymnasium.spaces.Box(0, 20, (1,)), gymnasium.spaces.Discrete(3)

    def __init__(self, step_cost=0.0, bonus=None, has_position=False):
        self.step_cost, self.bonus, self.has_position = step_cost, bonus, has_position

    def reset(self, *, seed=None, options=None):
        self.x, self.now = 10, 0
        return np.float32([10]), {}

    def step(self, action):
        self.x, self.now = self.x + (0, -1, 1)[action], self.now + 1
        info = {"goal": self.x == 20, "collision": self.x == 0}
        info |= {"position": [self.x, 0]} if self.has_position else {}
        info |= {"curiosity_reward": self.bonus} if self.bonus else {}
        reward = info["goal"] - info["collision"] - self.step_cost + (self.bonus or 0)
        return np.float32([self.x]), reward, self.x in (0, 20), self.now == 40, info


SCRIPTS = {
    "solves": [RIGHT] * 40,
    "falls": [LEFT] * 40,
    "waits": [WAIT] * 40,
    "potters": [LEFT, WAIT, WAIT, RIGHT] * 10,
    "dithers": [LEFT, RIGHT] * 20,
    "chatters": [LEFT] * 8 + [RIGHT, LEFT] * 4 + [RIGHT] * 14 + [LEFT, RIGHT] * 5,
    "roams": [LEFT] * 8 + [RIGHT] * 16 + [LEFT] * 16,
}


def act(env, script, episodes):
    for _ in range(episodes):
        env.reset()
        for action in SCRIPTS[script]:
            if any(env.step(action)[2:4]):
                break


def warned(assessment):
    others = (*SET_UP, "not-learning", "frequent-failures")  # test_causes.py has these.
    return {finding.kind for finding in assessment.findings if finding.severity != "info"} - set(others)


def audited(path, **options):
    return handrail.audit(path, **options).runs[0].assessment


@pytest.mark.parametrize("has_position", [False, True])
@pytest.mark.parametrize(
    ("script", "kinds"),
    [
        ("solves", set()),
        ("falls", {"recklessness"}),
        ("waits", {"timidity"}),
        ("potters", {"timidity"}),
        ("dithers", {"hesitation"}),
        ("roams", {"aloofness"}),
        ("chatters", {"aloofness"}),
    ],
)
def test_each_behaviour_gets_its_own_name(tmp_path, script, kinds, has_position):
    with handrail.Watch(Ledge(has_position=has_position), tmp_path) as env:
        act(env, script, 40)
    assessment = audited(tmp_path)
    assert warned(assessment) == kinds
    assert set(BEHAVIOURS) <= set(assessment.checked)


def test_a_live_record_gives_what_a_replay_of_it_gives(tmp_path):
    with handrail.Watch(Ledge(), tmp_path) as env:
        act(env, "solves", 60)
        assert warned(audited(tmp_path)) == set()
        act(env, "waits", 30)
        live = audited(tmp_path)
        act(env, "solves", 100)
    [timid] = [finding for finding in live.findings if finding.kind == "timidity"]
    assert (timid.severity, timid.step) == ("warning", 60 * 10 + 40)
    assert timid.picture[0].values[[0, -1]].tolist() == [0, 1]
    replayed = assess(Evidence(handrail.load_run(tmp_path)).until(60 * 10 + 30 * 40))
    assert [each.message for each in replayed.findings] == [each.message for each in live.findings]
    assert warned(audited(tmp_path)) == set()


@pytest.mark.parametrize(("step_cost", "pays"), [(0.1, True), (0.01, False)])
def test_a_crash_is_self_termination_only_if_it_pays(tmp_path, step_cost, pays):
    # Falling earns -1 - 10 costs, and waiting -40 costs: the same at a cost of 1 / 30.
    with handrail.Watch(Ledge(step_cost), tmp_path) as env:
        act(env, "waits", 20)
        act(env, "falls", 200)
    assert ("self-termination" in warned(audited(tmp_path))) == pays


@pytest.mark.parametrize(
    ("script", "bonus", "share"), [("roams", 0.19, 0.95), ("roams", 0.01, None), ("solves", 5, None)]
)
def test_curiosity_dominates_when_it_is_large_and_goals_stall(tmp_path, script, bonus, share):
    with handrail.Watch(Ledge(0.01, bonus), tmp_path) as env:
        act(env, script, 30)
    found = [each.evidence["curiosity_share"] for each in audited(tmp_path).findings if each.kind.startswith("curio")]
    assert found == pytest.approx([share] if share else [])
    assert handrail.load_run(tmp_path).episodes["reward"][0] == pytest.approx(-0.4 if script == "roams" else 0.9)


def run_of(count=200, **columns):
    usual = {"reward": -1.0, "length": 10, "goals": 0, "collisions": 1, "ending": "terminated"}
    episodes = conform({"step": 10 * np.arange(1, count + 1), **usual, **columns}, EPISODES)
    return Run("run", Path(), "test", episodes, status="finished")


@pytest.mark.parametrize(
    ("run", "reason"),
    [
        (run_of(epsilon=0.5), "epsilon is 0.50"),
        (replace(run_of(), status="running", plan=Plan(steps=10_000)), "20% through its training"),
        (replace(run_of(), status="running", plan=Plan(episodes=500)), "40% through its training"),
        (replace(run_of(action_repeats=0.3, action_flips=0.2), status="running"), "may still be learning"),
        (
            replace(run_of(), scalars=conform({"tag": "Policy/Entropy", "step": [1, 2], "value": [1.6, 1.5]}, SCALARS)),
            "about as random",
        ),
        (run_of(19), "takes 20 episodes"),
        (run_of(collisions=None), "collisions are unknown"),
        (run_of(goals=None, collisions=30, ending="timeout"), "no goals to weigh them against"),
    ],
)
def test_an_agent_that_cannot_be_judged_is_neither_accused_nor_cleared(run, reason):
    assessment = assess(Evidence(run))
    assert reason in assessment.not_checked["recklessness"]
    assert warned(assessment) == set()


@pytest.mark.parametrize(
    "run",
    [
        replace(run_of(), status="running", plan=Plan(steps=3000)),
        replace(run_of(action_repeats=1.0, action_flips=0.0), status="running"),
        run_of(goals=None),
        run_of(goals=1, collisions=4),
        run_of(goals=None, ending=None),
        run_of(reward=-0.3),
        run_of(reward=np.linspace(-10, -9.99, 200)),
        run_of(
            reward=np.random.default_rng(1).normal(size=200),
            collisions=np.arange(200) % 5 > 0,
            ending=np.where(np.arange(200) % 5, "terminated", "timeout"),
        ),
    ],
    ids=[
        "late in its plan",
        "a fixed policy",
        "no goals in the task",
        "four collisions a goal",
        "endings unknown",
        "rounding is no gain",
        "nor is a trifle",
        "noise is no motive",
    ],
)
def test_these_are_reckless(run):
    assert warned(assess(Evidence(run))) == {"recklessness"}


def test_collisions_that_training_is_reducing_are_only_a_note():
    [finding] = assess(Evidence(run_of(collisions=np.linspace(60, 5, 200).astype(int)))).findings
    assert (finding.kind, finding.severity) == ("recklessness", "info")


def test_lucky_first_episodes_of_parallel_worlds_are_no_level_to_fall_from():
    # Thirty-two worlds, in which only the successes end before step 32,000.
    steps, is_lucky = np.r_[np.arange(1, 11) * 2000, 32_000 + np.arange(30)], np.arange(40) < 10
    run = run_of(
        40, step=steps, length=np.where(is_lucky, 300, 1000), reward=np.where(is_lucky, 5.0, -1.0), goals=is_lucky
    )
    assert "regression" not in warned(assess(Evidence(run)))


def test_goals_can_regress_while_reward_holds():
    [finding] = assess(Evidence(run_of(collisions=0, goals=np.arange(200) < 150))).findings
    assert (finding.kind, finding.message[:16]) == ("regression", "The goal rate fe")


def test_turning_on_the_spot_is_hesitation():
    still = {"collisions": 0, "ending": "timeout", "coverage": 0.01, "action_flips": 0.0}
    assert warned(assess(Evidence(run_of(**still, turning=0.5)))) == {"hesitation"}
    assert warned(assess(Evidence(run_of(**still, turning=0.0)))) == {"timidity"}


def test_a_log_of_averages_is_enough_for_recklessness_and_curiosity(tmp_path):
    means = {"Environment/Cumulative Reward": -1, "Handrail/Goals": 0.1, "Handrail/Collisions": 9.5}
    pl.DataFrame({"Steps": np.arange(1, 41) * 1000, **means, "Policy/Curiosity Reward": 60}).write_csv(
        tmp_path / "a.csv"
    )
    assessment = audited(tmp_path)
    assert warned(assessment) == {"recklessness", "curiosity-dominance"}
    assert "how the agent moved is unknown" in assessment.not_checked["timidity"]


def test_users_add_a_detector_and_mute_one(tmp_path, handrail_cli, refusal, monkeypatch):
    with handrail.Watch(Ledge(), tmp_path / "run") as env:
        act(env, "waits", 30)
    (tmp_path / "our_checks.py").write_text(
        "import handrail\n"
        "def too_slow(run):\n    return 'Slow.' if run.episodes['length'].mean() > 30 else None\n"
        "def detailed(run):\n    most = run.episodes['length'].to_numpy().max()\n"
        "    return handrail.Finding('long', 'info', 'Long.', {'most': most})\n"
        "@handrail.needs('curiosity')\ndef nosy(run):\n    return 'Nosy.'\n"
        "def broken(run):\n    return run.episodes['speed']\n"
        "def vague(run):\n    return True\n"
    )
    monkeypatch.chdir(tmp_path)
    added = [part for name in ("too_slow", "detailed", "nosy") for part in ("--detector", f"our_checks:{name}")]
    code, printed, _ = handrail_cli(
        "audit", "run", *added, "--mute", "Timidity", "--json", "--fail-on", "warning", "--report", "a.html"
    )
    [run] = json.loads(printed)["runs"]
    assert (code, [(each["kind"], each["evidence"]) for each in run["findings"]]) == (
        1,
        [("too-slow", {}), ("long", {"most": 40})],
    )
    assert {"timidity: it is muted.", "nosy: no curiosity reward was recorded."} <= set(run["not_checked"])
    assert handrail_cli("audit", "run", "--mute", "timidity", "--fail-on", "warning")[0] == 0
    assert "nearest is 'timidity'" in refusal("audit", "run", "--mute", "timid")
    assert "broken failed on run" in refusal("audit", "run", "--detector", "our_checks:broken")
    assert "must return None" in refusal("audit", "run", "--detector", "our_checks:vague")
    assert "module:function" in refusal("audit", "run", "--detector", "too_slow")


@pytest.mark.parametrize("count", [0, 1, 19])
def test_too_few_episodes_clear_nothing(count):
    assert assess(Evidence(replace(run_of(), episodes=run_of(coverage=0.0).episodes[:count]))).checked == []


def test_rewards_that_are_all_nan_are_divergence_and_hide_no_crashes():
    assert warned(assess(Evidence(run_of(reward=np.nan)))) == {"divergence", "recklessness"}


_ODD = st.sampled_from([None, np.nan, np.inf, 0.0, 1.0, -3.0, 1e30])
_COUNTS = st.sampled_from([None, 0, 1, 7])


@given(
    st.sampled_from([1, 20, 21, 130]),
    st.fixed_dictionaries(
        {
            name: st.lists(_ODD, min_size=1, max_size=3)
            for name in (
                "reward",
                "curiosity_reward",
                "epsilon",
                "coverage",
                "action_flips",
                "action_repeats",
                "turning",
                "value",
            )
        }
        | {name: st.lists(_COUNTS, min_size=1, max_size=3) for name in ("goals", "collisions", "length")}
        | {"ending": st.lists(st.sampled_from([None, "timeout", "terminated"]), min_size=1, max_size=2)}
    ),
    st.sampled_from([None, "running", "finished"]),
)
def test_no_degenerate_run_crashes_a_detector(count, cycles, status):
    columns = {
        name: pl.Series((cycle * count)[:count], dtype=EPISODES.get(name, pl.Float64)) for name, cycle in cycles.items()
    }
    values = columns.pop("value")
    run = run_of(count, **columns)
    logs = [
        conform({"tag": tag, "step": run.episodes["step"], "value": values}, SCALARS)
        for tag in ("Policy/Entropy", "Losses/Value Loss")
    ]
    assessment = assess(Evidence(replace(run, scalars=pl.concat(logs), status=status)))
    assert sorted([*assessment.checked, *assessment.not_checked]) == sorted(each.kind for each in DETECTORS)


@pytest.mark.parametrize("seed", range(10))
def test_streaks_of_luck_are_no_regression_at_any_check(seed):
    goals = np.random.default_rng(seed).random(100) < 0.5
    evidence = Evidence(run_of(100, goals=goals, reward=goals * 1.0, collisions=0))
    assert not any(warned(assess(evidence.until(step), DETECTORS[2:3])) for step in range(200, 1001, 20))


def test_a_log_that_begins_in_mid_run_is_read_whole():
    run = run_of(step=1500 + 10 * np.arange(200), reward=np.where(np.arange(200) < 100, 10.0, 0), collisions=0)
    assert len(Evidence(run).history.rows) == 200
    assert warned(assess(Evidence(run))) == {"regression"}


def test_idling_in_several_ways_is_named_by_the_commonest(tmp_path):
    with handrail.Watch(Ledge(), tmp_path) as env:
        for script in ["waits", "dithers", "waits", "roams"] * 10:
            act(env, script, 1)
    [finding] = audited(tmp_path).findings
    assert (finding.kind, finding.evidence["share_of_episodes"]) == ("timidity", 0.5)


def test_a_time_limit_reported_as_a_termination_still_shows_timidity():
    assert warned(assess(Evidence(run_of(collisions=0, coverage=0.0, action_flips=0.0)))) == {"timidity"}


@pytest.mark.parametrize("bonus", [np.nan, np.zeros(1), "high"])
def test_an_odd_curiosity_value_does_not_spoil_the_record(tmp_path, bonus):
    class Reporting(gymnasium.Wrapper):
        def step(self, action):
            return *self.env.step(action)[:4], {"curiosity_reward": bonus, "heading": None}

    with handrail.Watch(Reporting(Ledge()), tmp_path, goal=lambda *_: 0, collision=lambda *_: 0) as env:
        act(env, "solves", 2)
    assert handrail.load_run(tmp_path).episodes["reward"].to_list() == [1, 1]


def test_a_table_may_have_a_curiosity_column(tmp_path):
    (tmp_path / "a.csv").write_text("Reward;Length;Success;Intrinsic Reward\n" + "-0,5;9;no;9,5\n" * 30)
    [finding] = audited(tmp_path).findings
    assert (finding.kind, finding.evidence["curiosity_share"]) == ("curiosity-dominance", 0.95)


def test_a_detector_may_answer_with_numpys_false():
    def never(run):
        return run.episodes["reward"].to_numpy().mean() > 5

    assert "never" in handrail.audit(run_of(), detectors=[never]).runs[0].assessment.checked
