import json

import gymnasium
import numpy as np
import pytest
from faulty import Line

import handrail

FAULTS = [
    ({"offset": 1e4}, "bad-observations", r"observation[1] has a size of about 10,000"),
    ({"blind": True}, "bad-observations", "never changed"),
    ({"sensor": np.nan, "at": 7}, "bad-observations", "observation[1] was nan at step 7"),
    ({"one_array": True}, "bad-observations", "overwrites the array"),
    ({"narrow_space": True}, "bad-observations", "outside its space"),
    ({"bounds": (5, 35)}, "bad-actions", "runs from 5 to 35"),
    ({"ignores_actions": True}, "bad-actions", "Actions do nothing"),
    ({"spare_action": True}, "bad-actions", "action[1] did nothing"),
    ({"keeps_clock": True}, "bad-episodes", "survives reset"),
    ({"chance": "global"}, "bad-episodes", "global random generator"),
    ({"chance": "own"}, "bad-episodes", "seed does not decide"),
    ({"limit_terminates": True}, "bad-episodes", "terminated at exactly step 20"),
    ({"endless": True}, "bad-episodes", "No episode ended"),
    ({"pay_near": 0.5}, "reward-hacking", "The term near pays"),
    ({"step_cost": 1}, "reward-hacking", "An episode that fails"),
    ({"term": -np.inf, "at": 3}, "divergence", "The term smoothness"),
    ({"raises_at": 5}, "bad-interface", "KeyError at step 5"),
]


@pytest.mark.parametrize(("faults", "kind", "words"), FAULTS, ids=[" ".join(each[0]) for each in FAULTS])
def test_each_fault_is_named(faults, kind, words):
    findings = handrail.check(lambda: Line(**faults)).findings
    assert any(each.kind == kind and words in each.message for each in findings), findings


@pytest.mark.parametrize("faults", [{}, {"limit_terminates": True, "clock": True}])
def test_a_sound_environment_passes(faults):
    result = handrail.check(Line(**faults))
    assert (result.findings, result.not_checked, result.fails()) == ([], {}, False)


@pytest.mark.parametrize("name", ["CartPole-v1", "MountainCar-v0", "Pendulum-v1", "FrozenLake-v1", "highway-fast-v0"])
def test_it_is_quiet_on_other_peoples_tasks(name):
    assert handrail.check(name, seconds=3).findings == []


def test_dying_early_is_found_where_failure_is_not_reported():
    flipped = gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), lambda reward: -reward)
    [finding] = handrail.check(flipped).findings
    assert (finding.kind, finding.severity) == ("reward-hacking", "warning")


def test_what_could_not_be_checked_does_not_pass_a_gate():
    result = handrail.check("MountainCar-v0", seconds=1e-6)
    assert "could not be checked" in result.verdict
    with pytest.raises(handrail.HandrailError, match="the gate cannot pass"):
        result.fails()


def test_it_leaves_a_record_and_the_global_generator_alone(tmp_path):
    with handrail.RecordRun(Line(keeps_clock=True), tmp_path) as env:
        before = np.random.get_state()[1].copy()  # noqa: NPY002
        handrail.check(env)
        assert (np.random.get_state()[1] == before).all()  # noqa: NPY002
    assert handrail.load_run(tmp_path).episodes.is_empty()


def test_the_command(handrail_cli, refusal):
    code, printed, _ = handrail_cli("check", "faulty:blind", "--json", "--fail-on", "warning")
    assert (code, json.loads(printed)["findings"][0]["kind"]) == (1, "bad-observations")
    code, printed, _ = handrail_cli("check", "faulty:Line")
    assert code == 0 and "No fault in" in printed
    assert "cannot make the environment" in refusal("check", "Nothing-v0")
