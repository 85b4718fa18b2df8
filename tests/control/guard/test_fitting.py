import json

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TransformAction, TransformObservation
from toys import Road, straight, swerve

import handrail
from handrail.control.guard.learning import Experience, Learner, _targets
from handrail.control.guard.model import FALLBACK, POLICY
from handrail.control.guard.playing import Record
from handrail.control.guard.switch import Rule, Switch
from handrail.evaluation.reliability.episodes import Episode
from handrail.metrics.network import forward

QUICK = {"episodes": 300, "history": 1}


def drive(guard, env, episodes=400):
    """As a user would: the share of episodes that crash, of steps taken over, and of episodes stepped into."""
    crashes, taken = [], []
    for seed in range(episodes):
        (observation, _), is_over = env.reset(seed=seed), False
        guard.reset()
        taken.append([])
        while not is_over:
            observation, _, *ends, info = env.step(guard(observation))
            taken[-1].append(guard.took_over)
            is_over = any(ends)
        crashes.append(info["crashed"])
    return np.mean(crashes), np.concatenate(taken).mean(), list(map(any, taken))


def test_it_prevents_failures_within_its_budget_and_says_so(guard):
    crashes, share, _ = drive(guard, Road())
    assert crashes < 0.02
    assert 0.04 < share < 0.11
    rates = {row["who"]: row["failure_rate"] for row in guard.results["comparison"]}
    assert guard.verdict == "helps"
    assert rates["The guard"] < 0.02 < 0.25 < rates["At random"] < rates["The policy alone"]


def test_its_risk_is_a_calibrated_probability(guard):
    rows = guard.results["reliability"]
    assert (
        np.average([abs(row["predicted"] - row["observed"]) for row in rows], weights=[row["steps"] for row in rows])
        < 0.06
    )
    far, near = guard.risk([[0, 0.5], [7 / 8, 0.5]])
    assert far < 0.5 < 0.9 < near


def test_its_criticality_is_highest_where_the_last_swerve_is_possible(guard):
    assert guard.criticality([[each / 8, 0.5] for each in range(8)]).argmax() in (6, 7)


def test_a_tight_budget_holds_though_failures_remain():
    guard = handrail.fit_guard(straight, Road, fallback=swerve, budget=0.02, episodes=1500, history=1)
    assert drive(guard, Road(), 2000)[1] <= 0.022


def test_a_slow_fallback_is_called_early():
    guard = handrail.fit_guard(straight, Road, fallback=swerve, budget=0.1, delay=3, **QUICK)
    guard.reset()
    calls = [(guard([each / 8, 0.5]), guard.is_calling) for each in range(8)]
    assert [action for action, _ in calls].index(1) == [is_calling for _, is_calling in calls].index(True) + 3
    assert drive(guard, Road())[0] < 0.05


def test_a_budget_of_good_episodes_disturbed_holds():
    guard = handrail.fit_guard(straight, Road, fallback=swerve, disturb=0.2, **QUICK)
    crashes, _, stepped_in = drive(guard, Road(), 1000)
    is_good = [(env := Road()).reset(seed=seed) and env.rock == 99 for seed in range(1000)]
    assert crashes < 0.05
    assert np.mean(stepped_in, where=is_good) < 0.3


def continuous():
    return TransformAction(Road(), lambda action: action, spaces.Box(0, 1.2, (1,), np.float32))


def in_parts():
    space = spaces.Dict(near=spaces.Discrete(9), view=spaces.Box(0, 255, (40, 40, 3), np.uint8))

    def view(seen):
        return {"near": int(seen[0] * 8), "view": np.full((40, 40, 3), 255 * seen[1], np.uint8)}

    return TransformAction(
        TransformObservation(Road(), view, space), lambda action: action, spaces.MultiDiscrete([2, 3])
    )


@pytest.mark.parametrize(
    ("make", "action"),
    [
        (Road, 0),
        (continuous, np.zeros(1, np.float32)),
        pytest.param(in_parts, np.zeros(2, int), marks=pytest.mark.slow),
    ],
)
def test_with_no_fallback_it_takes_a_safer_action_nearby(make, action, tmp_path):
    handrail.fit_guard(lambda _: action, make, **QUICK).save(tmp_path)
    crashes, share, _ = drive(handrail.load_guard(tmp_path, lambda _: action), make(), 200)
    assert crashes < 0.1
    assert share < 0.12


class Flash(Road):
    """The rock shows only on the step before the swerve that would miss it."""

    notice = 1

    def _observe(self):
        return np.array([self.rock - self.steps == 3, self.np_random.random()], np.float32)


@pytest.mark.slow
def test_it_reads_history_where_one_observation_does_not_tell():
    guard = handrail.fit_guard(straight, Flash, episodes=600)
    assert "3 observations at a time" in " ".join(guard.results["notes"])
    assert drive(guard, Flash())[0] < 0.05


class Hopeless(Road):
    notice = 0


class Abandoned(Road):
    """Whoever swerves never arrives."""

    def step(self, action):
        *step, info = super().step(action)
        self.has_swerved = action == 1 or (self.steps > 1 and self.has_swerved)
        return *step, info | {"goal": info["goal"] and not self.has_swerved}


def test_a_guard_that_gives_up_the_task_is_not_said_to_help():
    assert handrail.fit_guard(straight, Abandoned, fallback=swerve, budget=0.4, **QUICK).verdict == "stalls"


class Empty(Road):
    chance = 0


@pytest.mark.parametrize(
    ("env", "verdict", "code"), [("Hopeless", "no better than random", 1), ("Empty", "too few failures", 2)]
)
def test_a_guard_that_is_not_shown_to_help_says_so(env, verdict, code, handrail_cli, tmp_path, monkeypatch):
    monkeypatch.setattr("toys.Other", globals()[env], raising=False)
    flags = "--fallback", "toys:swerve", "--episodes", 200, "--history", 1, "--json"
    result = handrail_cli("guard", "toys:straight", "--env", "toys:Other", "--out", tmp_path, *flags)
    assert (result[0], json.loads(result[1])["verdict"]) == (code, verdict)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"env": "CartPole-v1"}, "no failure signal"),
        ({"delay": 2}, "stands in"),
        ({"budget": 10}, "less than 1"),
        ({"budget": 0.1, "disturb": 0.1}, "not both"),
        ({"default_action": 2}, "is not in Discrete"),
        ({"fallback": lambda _: 1 / 0}, "ZeroDivisionError"),
        ({"env": lambda: TransformObservation(Road(), str, spaces.Text(99))}, "fixed size"),
    ],
)
def test_what_cannot_be_fitted_is_refused(options, words):
    with pytest.raises(handrail.HandrailError, match=words):
        handrail.fit_guard(straight, **{"env": Road, "episodes": 50} | options)


def test_another_folder_is_never_written_into(refusal, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    assert "not a guard" in refusal("guard", "toys:straight", "--env", "toys:Road", "--out", tmp_path)


@pytest.mark.slow
def test_an_sb3_agent_is_compared_with_its_own_beliefs_and_workers_fit_the_same_guard():
    from stable_baselines3 import DQN

    model, options = (
        DQN("MlpPolicy", "CartPole-v1", seed=0),
        {"failure": "terminated", "max_steps": 15, "episodes": 50, "history": 1},
    )
    here, shared = (handrail.fit_guard(model, "CartPole-v1", workers=count, **options) for count in (1, 2))
    assert here.results == shared.results
    assert {"High entropy", "High Q variance", "Low value"} <= {row["who"] for row in here.results["comparison"]}
    assert isinstance(here(gymnasium.make("CartPole-v1").reset(seed=0)[0]), int)


def test_the_switch_waits_holds_and_does_not_flicker():
    switch, scores = Switch(Rule(threshold=0.4, delay=1, hold=2)), [0.3, 0.5, 0, 0, 0.3, 0.5, 0.3, 0.1, 0.3, np.inf]
    assert [int(switch(each, each, FALLBACK) != POLICY) for each in scores] == [0, 0, 1, 1, 1, 1, 1, 0, 0, 1]


def experience_of(*episodes):
    rng = np.random.default_rng(0)
    return Experience(
        [
            Record(
                Episode(0, length=len(actors), failure=fails),
                np.array(actors),
                None,
                None,
                None,
                rng.random((len(actors), 3), np.float32),
                [],
            )
            for actors, fails in episodes
        ]
    )


def test_true_risks_are_their_own_targets_and_a_rescue_does_not_lower_the_policys():
    experience = experience_of(([POLICY] * 5, True), ([POLICY] * 3, False))
    risks = np.repeat(experience.outcomes()[:, :, None], 5, axis=2)
    assert _targets(experience, risks) == pytest.approx(experience.outcomes(), abs=1e-6)
    rescued = _targets(experience_of(([POLICY, FALLBACK, FALLBACK], False)), np.full((3, 3, 5), 0.8))
    assert rescued[0, 0] == pytest.approx(0.75 * 0.8)


def test_the_gradients_and_the_folded_network_agree_with_the_loss(monkeypatch):
    monkeypatch.setattr("handrail.control.guard.learning._INPUT_NOISE", 0)
    experience = experience_of(([0, 1, FALLBACK, 2, 0, 0], True))
    learner, rows, targets = Learner(experience, 2, 3, 0), experience.rows, np.full((6, 3), 0.3)
    learner._layers[-1][0][:] = np.random.default_rng(0).normal(0, 0.1, learner._layers[-1][0].shape)
    learner._layers = [(weights.astype(float), biases.astype(float)) for weights, biases in learner._layers]

    def loss():
        logits = forward(learner._folded(), experience.windows(rows, 3)).reshape(6, 3, -1)
        taken = np.stack([logits[rows, :, experience.actors], logits[:, :, -1]])
        return (np.logaddexp(0, taken) - targets * taken).sum() / 6

    gradients = learner._gradients(experience, rows, targets, targets, np.ones(6, bool))
    for weight, gradient in zip([each for layer in learner._layers for each in layer], gradients, strict=True):
        before, largest = loss(), np.abs(gradient).argmax()
        weight.flat[largest] += 1e-6
        assert (loss() - before) / 1e-6 == pytest.approx(gradient.flat[largest], rel=1e-2)


class Dented(Road):
    """A crash leaves a dent, and the episode goes on."""

    def step(self, action):
        observation, reward, crashed, is_over, info = super().step(action)
        self.rock = -1 if crashed else self.rock
        return observation * (self.rock > 0) - 5 * (self.rock < 0), reward, False, is_over, info


def test_states_after_a_failure_are_familiar():
    guard = handrail.fit_guard(straight, Dented, fallback=swerve, **QUICK)
    guard(np.array([-5, -5]))
    assert guard.verdict == "helps"
    assert "unlike" not in (guard.reason or "")


def test_tuples_binary_actions_and_a_policy_that_knows_no_final_state():
    space = spaces.Tuple([spaces.Discrete(9), spaces.Box(0, 1, (1,))])

    def make():
        env = TransformObservation(Road(), lambda seen: (int(seen[0] * 8), seen[1:]), space)
        return TransformAction(env, lambda action: action, spaces.MultiBinary(2))

    table = dict.fromkeys(range(8), np.zeros(2, np.int8))
    guard = handrail.fit_guard(lambda seen: table[seen[0]], make, episodes=100, history=1)
    batch = gymnasium.vector.SyncVectorEnv([make] * 5).reset(seed=0)[0]
    assert (guard.risk(batch).shape, guard.act_batch(batch, True)[0].shape) == ((5,), (5, 2))
    assert handrail.evaluate(guard, make, episodes=50).failure_rate.value < 0.3
