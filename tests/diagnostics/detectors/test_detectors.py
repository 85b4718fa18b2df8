from pathlib import Path

import numpy as np
import polars as pl
import pytest

from handrail.diagnostics.detectors.registry import assess
from handrail.diagnostics.evidence import Evidence, ProbedValues
from handrail.io.runs import Probes, Run, Task
from handrail.io.runs.tables import EPISODES, conform

LEARNED = np.array([[-1.0, -1.0, 4.0, 5.0]])
FORGOTTEN = np.array([[3.5, 3.5, 4.0, 5.0]])
STEADY_REWARD = [0.0] * 50 + [10.0] * 950


def assessed(q_values, rewards=STEADY_REWARD, origin="given", exact=None, goals=None):
    """Checkpoints are spread evenly over 1,000 episodes of 10 steps."""
    steps = np.linspace(0, 10_000, len(q_values) + 1)[1:].astype(int)
    probes = Probes(np.zeros((1, 2)), ["the edge"], origin, exact)
    columns = {"step": 10 * np.arange(1, len(rewards) + 1), "reward": pl.Series(rewards, dtype=pl.Float64)}
    episodes = conform({**columns, "length": [10] * len(rewards), "goals": [goals] * len(rewards)}, EPISODES)
    return assess(
        Evidence(
            Run("run", Path(), "test", episodes, task=Task(discount=0.9)),
            ProbedValues(steps, probes, np.array(q_values)),
        )
    )


def summary(assessment):
    return [(finding.kind, finding.severity) for finding in assessment.findings]


def test_harmful_actions_that_catch_up_while_reward_holds_are_unlearning():
    [finding] = assessed([LEARNED] * 5 + [FORGOTTEN] * 5).findings
    assert (finding.kind, finding.severity, finding.step) == ("unlearning", "critical", 6000)
    assert finding.evidence["retention"] == pytest.approx(FORGOTTEN.var() / LEARNED.var())


@pytest.mark.parametrize(
    "q_values",
    [
        pytest.param([LEARNED] * 10, id="steady"),
        pytest.param([LEARNED] * 9 + [FORGOTTEN], id="one low checkpoint at the end"),
        pytest.param([LEARNED] * 3 + [FORGOTTEN] * 4 + [LEARNED] * 3, id="a dip that recovers"),
        pytest.param([3 * LEARNED] + [LEARNED] * 9, id="an early overshoot"),
        pytest.param([FORGOTTEN] * 5 + [LEARNED] * 5, id="late learning"),
    ],
)
def test_a_healthy_course_raises_nothing(q_values):
    assessment = assessed(q_values)
    assert (assessment.findings, assessment.checked[:3]) == ([], ["unlearning", "divergence", "regression"])


def test_an_overestimate_being_corrected_is_no_warning():
    assert summary(assessed([2 * LEARNED] * 5 + [LEARNED] * 5)) == [("unlearning", "info")]


def test_the_exact_values_decide_where_they_are_known():
    history = [LEARNED] * 5 + [FORGOTTEN] * 5
    assert summary(assessed(history, exact=FORGOTTEN)) == [("unlearning", "info")]
    assert summary(assessed([LEARNED] * 5 + [0.6 * LEARNED] * 5, exact=LEARNED)) == [("unlearning", "warning")]


def test_noise_alone_seldom_warns():
    generator = np.random.default_rng(0)
    courses = [LEARNED + generator.normal(0, 1, (15, 1, 4)) for _ in range(200)]
    assert sum(("unlearning", "warning") in summary(assessed(history)) for history in courses) <= 4


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"rewards": []}, "monitor.csv"),
        ({"rewards": [1.0]}, "takes 20 episodes"),
        ({"rewards": [10.0] * 600 + [2.0] * 400}, "reward did not hold"),
        ({"rewards": [0.0] * 800 + [10.0] * 200}, "takes 4 checkpoints after reward settles"),
        ({"rewards": [-1.0] * 1000, "goals": 0}, "in under half of its episodes"),
        ({"origin": "synthetic"}, "weak evidence"),
    ],
)
def test_without_its_signals_unlearning_is_not_checked(changes, reason):
    assessment = assessed([LEARNED] * 5 + [FORGOTTEN] * 5, **changes)
    assert reason in assessment.not_checked["unlearning"]
    assert "unlearning" not in [finding.kind for finding in assessment.findings]


def test_values_far_beyond_the_rewards_are_divergence():
    # A reward of 1 a step is worth at most 1 / (1 - 0.9) = 10.
    [finding] = assessed([LEARNED] * 7 + [100 * LEARNED] * 3).findings
    assert (finding.kind, finding.severity, finding.step) == ("divergence", "critical", 8000)
    assert finding.evidence["reward_limit"] == pytest.approx(10)


def test_divergence_that_passed_is_only_a_note():
    assert summary(assessed([100 * LEARNED] + [LEARNED] * 9)) == [("divergence", "info")]


def test_nan_is_divergence_even_without_rewards():
    assert summary(assessed([LEARNED, np.nan * LEARNED], rewards=[])) == [("divergence", "critical")]


def test_synthetic_states_raise_no_divergence():
    assert assessed([1e6 * LEARNED] * 4, origin="synthetic").findings == []
