"""Failures as files: saving, grouping, replaying and rerunning them."""

import json

import av
import gymnasium
import numpy as np
import pytest
from PIL import Image
from toys import Ledge, stop_in_time, stop_on_the_left, walk_on, wobble

import handrail
from handrail.evaluation.reliability.episodes import Episode
from handrail.evaluation.reliability.grouping import group_failures


@pytest.fixture(autouse=True)
def trusting_toys(monkeypatch):
    monkeypatch.setenv("HANDRAIL_TRUST", "toys")


@pytest.fixture
def cases(tmp_path):
    handrail.evaluate(walk_on, Ledge, episodes=9, save_failures=tmp_path / "cases")
    return sorted((tmp_path / "cases").iterdir())


def test_a_case_is_plain_json_that_anyone_can_play(tmp_path):
    result = handrail.evaluate(wobble, "CartPole-v1", episodes=3, failure="terminated", save_failures=tmp_path)
    saved = [json.loads(path.read_text()) for path in sorted(tmp_path.iterdir())]
    assert [case["seed"] for case in saved] == result.episodes["seed"].to_list()
    for case in saved:
        env = gymnasium.make(case["env"])
        env.reset(seed=case["seed"])
        assert [env.step(action)[2] for action in case["actions"]].index(True) + 1 == case["failed_at"]


@pytest.mark.parametrize("policy", [None, walk_on, stop_in_time])
def test_the_last_chance_is_the_step_onto_the_ice(cases, policy):
    result = handrail.replay(cases[0], policy, env=Ledge())
    assert (result.repeats, result.failed_at, result.last_avoidable_step, result.action) == (True, 8, 5, 0)


def test_a_failure_that_is_only_put_off_is_not_avoided(tmp_path):
    handrail.evaluate(lambda _: 0, "CartPole-v1", episodes=1, failure="terminated", save_failures=tmp_path)
    assert handrail.replay(next(tmp_path.iterdir())).last_avoidable_step is None


def test_a_search_that_ran_out_says_how_far_it_looked(cases):
    assert "at the last 2 steps" in repr(handrail.replay(cases[0], search_steps=10))


@pytest.mark.parametrize("stress", ["observation_noise", "action_noise", "action_slip", "action_delay", "g"])
def test_a_failure_under_stress_repeats_under_it(tmp_path, stress):
    options = {"episodes": 1, "max_steps": 10, "failure": "reward<0", "save_failures": tmp_path}
    handrail.evaluate(lambda observation: observation[1:2], "Pendulum-v1", stress={stress: 1}, **options)
    assert [handrail.replay(path, search_steps=1).repeats for path in tmp_path.iterdir()] == [True, True]


def test_a_changed_environment_is_said_to_differ_and_fixes_nothing(cases, monkeypatch, handrail_cli):
    monkeypatch.setattr(Ledge, "ice", 4)
    code, out, _ = handrail_cli("replay", cases[0], "--json")
    assert (code, json.loads(out)["repeats"], json.loads(out)["departs_at"]) == (1, False, 8)
    result = handrail.evaluate(lambda _: 0, cases=cases[0].parent)
    assert (result.verdict, set(result.cases["outcome"])) == ("undecided", {"out of date"})


def test_cases_are_rerun_on_a_new_policy(cases, handrail_cli):
    on_the_left = sum(Ledge().reset(seed=json.loads(path.read_text())["seed"])[0][1] < 0 for path in cases)
    code, out, _ = handrail_cli("evaluate", "toys:stop_on_the_left", "--cases", cases[0].parent)
    assert code == 1
    assert f"{on_the_left} of 9 fixed" in out
    assert handrail.evaluate(stop_in_time, Ledge, cases=cases[0].parent, max_failure_rate=0.2)
    assert "9 of them by lasting to the time limit" in repr(handrail.evaluate(lambda _: 0, cases=cases[0].parent))


def test_a_sampling_policy_does_not_fix_its_own_cases(tmp_path):
    from stable_baselines3 import PPO

    model = PPO("MlpPolicy", "CartPole-v1", seed=0)
    handrail.evaluate(model, "CartPole-v1", episodes=20, failure="reward<20", sample=True, save_failures=tmp_path)
    assert set(handrail.evaluate(model, cases=tmp_path).cases["outcome"]) == {"still fails"}


def test_a_case_does_not_name_an_environment_that_its_id_would_not_make(tmp_path):
    env = gymnasium.make("FrozenLake-v1", map_name="8x8")
    handrail.evaluate(walk_on, env, episodes=1, failure="reward<1", save_failures=tmp_path)
    with pytest.raises(handrail.HandrailError, match="give it with --env"):
        handrail.replay(next(tmp_path.iterdir()))


def test_actions_in_parts_are_saved_and_searched(tmp_path):
    space = gymnasium.spaces.Dict(walk=gymnasium.spaces.Discrete(2), wave=gymnasium.spaces.Box(0, 1, (2,)))
    env = gymnasium.wrappers.TransformAction(Ledge(), lambda action: action["walk"], space)
    handrail.evaluate(lambda _: {"walk": 1, "wave": np.ones(2, np.float32)}, env, episodes=1, save_failures=tmp_path)
    assert handrail.replay(next(tmp_path.iterdir()), env=env).last_avoidable_step == 5


def test_saving_again_loses_nothing(cases):
    before = {path: path.read_bytes() for path in cases}
    handrail.evaluate(stop_on_the_left, Ledge, episodes=9, save_failures=cases[0].parent)
    assert all(path.read_bytes() == content for path, content in before.items())


@pytest.mark.parametrize(
    "change", [{"env": "evil:make"}, {"env": "evil:Env-v0"}, {"failure": "evil:f"}, {"policy": "evil:f"}]
)
def test_a_case_runs_no_code_unasked(cases, tmp_path, monkeypatch, handrail_cli, change):
    (tmp_path / "evil.py").write_text("open('ran', 'w')")
    monkeypatch.chdir(tmp_path)
    cases[0].write_text(json.dumps(json.loads(cases[0].read_text()) | change))
    assert "--trust evil" in " ".join("".join(handrail_cli("replay", cases[0])[1:]).split())
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"handrail_case": 3}, "later Handrail"),
        ({"seed": "one"}, "seed"),
        ({"actions": [7] * 8}, "not those of this environment"),
        ({"actions": "left"}, "cannot be read"),
        ({"failed_at": 99}, "failed_at"),
        ({"env": {"size": 3}}, "env"),
        ({"env": None}, "--env"),
        ({"stress": {"kind": "observation_noise", "level": 1}}, "does not fit"),
    ],
)
def test_a_damaged_case_is_refused(cases, refusal, change, words):
    cases[0].write_text(json.dumps(json.loads(cases[0].read_text()) | change))
    assert words in refusal("replay", cases[0])


def test_a_video_ends_on_the_failure(cases, tmp_path):
    result = handrail.replay(cases[0])
    result.write_video(tmp_path / "case.mp4")
    result.write_video(tmp_path / "case.gif")
    with av.open(tmp_path / "case.mp4") as video, Image.open(tmp_path / "case.gif") as gif:
        gif.seek(gif.n_frames - 1)
        for last in (list(video.decode(video=0))[-1].to_image(), gif):
            row = np.array(last.convert("L"))[-5]
            assert np.flatnonzero(row < 128).mean() / len(row) == pytest.approx(0.84, abs=0.02)


def failures(features, steps):
    return [
        Episode(seed, failed_at=int(step), last_features=row)
        for seed, (row, step) in enumerate(zip(features, steps, strict=True))
    ]


def test_a_hundred_failures_read_as_three_kinds():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(100, 5))
    features[:50, 1] += 20
    features[80:, 3] -= 20
    kinds = group_failures(failures(features, rng.integers(5, 50, 100)), list("abcde"))
    assert [sorted(kind.seeds) for kind in kinds] == [list(range(50)), list(range(50, 80)), list(range(80, 100))]
    assert "b from" in kinds[0].words


@pytest.mark.parametrize("count", [1, 8, 30, 1000])
def test_failures_that_are_alike_are_one_kind(count):
    rng = np.random.default_rng(0)
    found = [
        group_failures(failures(rng.lognormal(size=(count, 8)), rng.integers(3, 6, count)), list("abcdefgh"))
        for _ in range(20)
    ]
    assert sum(len(kinds) > 1 for kinds in found) <= 1
