"""Ordinary mistakes, really made with Stable-Baselines3, and written-out logs for what takes too long to train."""

from contextlib import suppress
from pathlib import Path

import gymnasium
import numpy as np
import polars as pl
import pytest
from faulty import Line
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import handrail
from handrail.control.supervision.alerts import news
from handrail.io.runs import Run
from handrail.io.runs.journal import Alarm
from handrail.io.runs.tables import EPISODES, SCALARS, conform
from handrail.sb3 import HandrailCallback

QUICK = {
    PPO: {"n_steps": 32, "batch_size": 256, "n_epochs": 4, "learning_rate": 3e-3},
    SAC: {"learning_starts": 100, "train_freq": 4, "batch_size": 32},
}


def model_of(faults, algorithm=PPO, normalised=False, **settings):
    envs = make_vec_env(lambda: Line(**faults), 8)
    envs = VecNormalize(envs) if normalised else envs
    return algorithm("MlpPolicy", envs, seed=0, policy_kwargs={"net_arch": [16]}, **QUICK[algorithm] | settings)


def trained(out, faults, steps=4000, algorithm=PPO, **settings):
    model_of(faults, algorithm, **settings).learn(steps, HandrailCallback(out))
    return handrail.audit(out).runs[0]


def test_an_agent_that_solves_its_task_raises_nothing(tmp_path):
    audit = trained(tmp_path, {}, 8000, learning_rate=8e-3)
    assert audit.findings == []
    assert {"bad-observations", "bad-actions", "bad-updates", "not-learning"} <= set(audit.assessment.checked)
    assert audit.run.hyperparameters["learning_rate"] == 8e-3


MISTAKES = {
    "pay near the goal": ({"pay_near": 0.5}, {"steps": 12_000}, "reward-hacking", "The term near pays"),
    "rate too high": ({}, {"learning_rate": 1.0, "steps": 1000}, "bad-updates", "Lower the learning rate from 1"),
    "rate too low": ({}, {"learning_rate": 1e-7}, "bad-updates", "Raise the learning rate from 1e-07"),
    "no update": ({}, {"algorithm": SAC, "learning_starts": 5000, "steps": 1000}, "bad-updates", "No update"),
    "scale": ({"offset": 1e4}, {"steps": 500}, "bad-observations", "observation[1] is far out of scale"),
    "blind": ({"blind": True}, {"steps": 500}, "bad-observations", "never changed"),
    "bounds": ({"bounds": (5, 35)}, {"steps": 1000}, "bad-actions", "clipped to 5 in 100%"),
    "entropy": ({}, {"ent_coef": 2, "n_epochs": 30, "learning_rate": 8e-3}, "bad-actions", "Lower the entropy bonus"),
    "clock": ({"keeps_clock": True}, {"steps": 500}, "bad-episodes", "has lasted one step"),
    "limit": ({"limit_terminates": True}, {"steps": 750}, "bad-episodes", "terminated at exactly step 20"),
    "endless": ({"endless": True}, {"steps": 8000, "n_epochs": 1}, "bad-episodes", "No episode has ended"),
}


@pytest.mark.parametrize(("faults", "settings", "kind", "words"), MISTAKES.values(), ids=MISTAKES)
def test_the_cause_leads_the_verdict(tmp_path, faults, settings, kind, words):
    audit = trained(tmp_path, faults, **settings)
    lead, *symptoms = audit.alarms
    assert lead.kind == kind and words in f"{lead.message} {lead.next_step}", lead
    assert audit.verdict.startswith(f"Step in: this run shows {kind}")
    assert all(f"Put {kind} right first" in each.next_step for each in symptoms if each.cause)
    assert (audit.recommendation is None) or words != "No update"


def test_a_normalised_feature_is_not_out_of_scale(tmp_path):
    assert trained(tmp_path, {"offset": 1e4}, 2000, normalised=True).findings == []


def test_a_model_that_goes_on_without_its_normaliser(tmp_path):
    model_of({}, normalised=True).learn(256).save(tmp_path / "model")
    PPO.load(tmp_path / "model", make_vec_env(Line, 8)).learn(512, HandrailCallback(tmp_path / "run"))
    assert "without the normalisation" in handrail.audit(tmp_path / "run").runs[0].alarms[0].message


BLOW_UPS = [({"sensor": np.inf}, "observation[1] was infinite"), ({"term": -1e30}, "term smoothness spiked")]


@pytest.mark.parametrize(("fault", "words"), BLOW_UPS)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_blow_up_is_traced_to_what_went_first(tmp_path, fault, words):
    with suppress(ValueError):  # Torch refuses a distribution of NaN.
        model_of({**fault, "at": 100}).learn(1200, HandrailCallback(tmp_path, checkpoint_every=256))
    findings = handrail.audit(tmp_path).runs[0].findings
    traced = next(each for each in findings if each.kind == "divergence")
    assert words in findings[0].message and "at step 800" in findings[0].message
    assert traced.evidence["last_sound_step"] == 768


@pytest.mark.parametrize("command", ["stop", "rollback"])
@pytest.mark.parametrize(("algorithm", "normalised"), [(PPO, True), (SAC, True)])
@pytest.mark.parametrize("fault", [{"sensor": np.nan}, {"term": np.inf}], ids=["sensor", "term"])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_rule_acts_before_the_nan_reaches_the_weights(tmp_path, fault, algorithm, normalised, command):
    model = model_of({**fault, "at": 50}, algorithm, normalised)
    model.learn(700, HandrailCallback(tmp_path, checkpoint_every=128, rules={"divergence": command}))
    assert all(weight.isfinite().all() for weight in model.policy.parameters())
    assert (model.num_timesteps == 400) == (command == "stop")
    if command == "rollback":
        assert "divergence" not in [each.kind for each in handrail.audit(tmp_path).runs[0].findings]
        assert algorithm is PPO or np.isfinite(model.replay_buffer.rewards).all()


def test_the_wrapper_sees_a_reused_array_and_a_nan(tmp_path):
    for name, faults, words in (("a", {"one_array": True}, "one array"), ("b", {"sensor": np.nan, "at": 9}, "step 9")):
        with handrail.RecordRun(Line(**faults), tmp_path / name) as env:
            env.reset(seed=0)
            for _ in range(500):
                if any(env.step(env.action_space.sample())[2:4]):
                    env.reset()
        assert words in handrail.audit(tmp_path / name).runs[0].alarms[0].message


def test_an_old_record_says_what_it_lacks():
    [audit] = handrail.audit(Path(__file__).parents[2] / "released/format-1-ppo").runs
    assert "no statistics of its observations" in audit.assessment.not_checked["bad-observations"]


def test_the_greedy_policy_is_tried_against_the_sampled_one(tmp_path):
    model = PPO("MlpPolicy", "FrozenLake-v1", n_steps=64, learning_rate=0, seed=0)
    model.learn(512, HandrailCallback(tmp_path))
    trials = handrail.audit(tmp_path, env="FrozenLake-v1").runs[0].evidence.trials
    assert [len(each) for each in trials[:3]] == [20, 20, 20]


def logged(count=600, evaluations=None, scalars=(), **columns):
    def rows(columns):
        return conform(pl.DataFrame({"step": 1000 * np.arange(1, count + 1)}).with_columns(**columns), EPISODES)

    lengths = np.random.default_rng(1).integers(900, 1100, count)
    series = {
        name: pl.Series(np.broadcast_to(values, count)) for name, values in {"length": lengths, **columns}.items()
    }
    evaluated = conform(evaluations or {}, EPISODES)
    return Run(
        "run", Path(), "table", rows(series), evaluated, conform(pl.DataFrame(scalars, SCALARS, orient="row"), SCALARS)
    )


def kinds(run, **options):
    return [each.kind for each in handrail.audit(run, **options).runs[0].alarms]


NOISE = np.random.default_rng(0).normal(size=600)
CLIMB = np.minimum(np.arange(600) / 200, 1)


def test_a_run_that_starts_good_is_not_accused():
    assert kinds(logged(reward=26 + 5 * NOISE)) == ["not-learning"]
    assert kinds(logged(reward=26 + 5 * NOISE, goals=1)) == []
    [audit] = handrail.audit(logged(reward=500 + 5 * NOISE)).runs
    assert "already good" in audit.assessment.not_checked["not-learning"]


def test_published_runs_that_do_and_do_not_learn(shared_data):
    folder = shared_data / "other-trainers/drq"
    assert (kinds(folder / "dead/train.csv"), kinds(folder / "learns/train.csv")) == (["not-learning"], [])


@pytest.mark.parametrize(("score", "found"), [(-60, ["evaluation-gap"]), (-16, [])])
def test_evaluation_far_below_training(score, found):
    evaluations = {"step": np.repeat([200_000, 400_000, 600_000], 5), "reward": score + NOISE[:15]}
    assert kinds(logged(reward=-80 + 65 * CLIMB + 3 * NOISE, evaluations=evaluations)) == found


def test_frequent_failures_have_a_limit_that_can_be_set():
    crashed = np.arange(600) % 11 < 3
    run = logged(reward=20 * CLIMB + NOISE, collisions=crashed.astype(int))
    assert (kinds(run), kinds(run, max_failure_rate=0.3)) == (["frequent-failures"], [])


class Bumping(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(1)

    def __init__(self, reward, collisions):
        self.reward, self.collisions = reward, iter(collisions)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, self.reward, False, True, {"collision": next(self.collisions)}


@pytest.mark.parametrize(
    ("reward", "collisions", "settings", "words"),
    [
        (1, [1] * 60, {}, "With a budget_ceiling"),
        (1, [1] * 60, {"budget_ceiling": 22, "budget_start": 5}, "still rising"),
        (1, [1] * 60, {"budget_ceiling": 10, "budget_start": 6, "budget_rate": 0.001}, "still rising"),
        (100, [1] * 60, {"budget_ceiling": 30, "budget_start": 900}, "cannot pass 1,000"),
        (100, [1] * 60, {"budget_start": 900}, "cannot pass 1,000"),
        (0, [1] * 60, {"budget_ceiling": 1e6}, "pays next to nothing"),
        (1, [9 - each // 8 for each in range(60)], {"budget_ceiling": 2, "budget_start": 2}, "may still be falling"),
        (1, [1] * 60, {"budget_ceiling": 2, "budget_start": 2}, "A budget of 1 is within reach"),
    ],
)
def test_a_missed_budget_is_said_and_whether_it_is_out_of_reach(tmp_path, reward, collisions, settings, words):
    with handrail.RecordRun(handrail.ShapeReward(Bumping(reward, collisions), budget=0.1, **settings), tmp_path) as env:
        for _ in collisions:
            env.reset()
            env.step(0)
    audit = handrail.audit(tmp_path, mute=["recklessness", "not-learning"])
    [missed] = [each for each in audit.runs[0].alarms if "budget is missed" in each.message]
    assert words in missed.message + missed.next_step
    assert ("It looks out of reach" in missed.message) == ("within reach" in words)


def test_an_alarm_is_not_cleared_while_the_agent_is_still_bad():
    told = [Alarm(step=1, kind="recklessness", severity="warning", message="")]
    for share, is_cleared in ((5, False), (0, True)):
        run = logged(reward=20 * CLIMB + NOISE, collisions=(np.arange(600) % 10 < share).astype(int))
        alarms = news(handrail.audit(run).runs[0].assessment, 2, told)
        assert any(alarm.severity == "clear" for alarm, _ in alarms) == is_cleared


def test_a_logged_reward_term_that_spikes_before_the_loss_breaks():
    terms = [(f"Episode_Reward/{name}", step, -0.01) for name in ("torques", "action_rate") for step in range(90)]
    losses = [("Loss/value_function", step, np.inf if step > 90 else 1.0) for step in range(95)]
    run = logged(20, scalars=[*terms, ("Episode_Reward/action_rate", 90, -900.0), *losses])
    assert handrail.audit(run).runs[0].alarms[0].message.startswith("The reward term action_rate spiked")


@pytest.mark.parametrize(("algorithm", "words"), [(SAC, "learning rate."), (DQN, "target network less often.")])
def test_advice_fits_the_algorithm(algorithm, words):
    run = logged(scalars=[("train/loss", 1, 1.0), ("train/loss", 2, np.nan)])
    run.hyperparameters["algorithm"] = algorithm.__name__
    assert handrail.audit(run).runs[0].alarms[0].next_step.endswith(words)


@pytest.mark.parametrize(("score", "severity"), [(200, "info"), (160, "warning")])
def test_crashes_that_only_exploration_causes_are_a_note(score, severity):
    crashed = np.arange(600) % 10 < 3
    run = logged(
        reward=np.where(crashed, 60, 200) * CLIMB,
        collisions=crashed.astype(int),
        scalars=[("eval/mean_reward", 600_000, score)],
    )
    assert [(each.kind, each.severity) for each in handrail.audit(run).runs[0].findings] == [
        ("frequent-failures", severity)
    ]


def test_crashes_that_cost_nothing_cannot_be_seen_in_an_evaluations_reward():
    run = logged(
        reward=0.0, collisions=(np.arange(600) % 10 < 3).astype(int), scalars=[("eval/mean_reward", 600_000, 0.0)]
    )
    assert "frequent-failures" in kinds(run)
