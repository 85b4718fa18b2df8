"""The cheap measures: how critical the agent itself takes a state to be, and how well that ranks the truth."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from handrail.measures import action_gap, advantage_gap, decisiveness, q_variance
from handrail.measures.criticality import softmax
from handrail.policies.mlp import ActorCritic
from handrail.whatif.driving import Driver, Visit

TITLES = {
    "advantage_gap": "Best minus mean Q",
    "q_variance": "Q variance",
    "action_gap": "Best minus worst Q",
    "decisiveness": "Decisiveness (from entropy)",
}
"""The first that a policy has is the one that verdicts rest on. docs/trust.md shows how well each ranks the truth."""


def rate(driver: Driver, visits: Sequence[Visit]) -> dict[str, np.ndarray]:
    """Each measure that the policy's scores allow."""
    policy, (_, seen, memory) = driver.policy, zip(*visits, strict=True)
    if policy.why_no_scores:
        return {}
    observations = np.array(seen)
    scores = policy.choose(observations, np.array(memory), driver.simulator.actions, None).scores
    scores = policy.scores(observations) if scores is None else scores
    if policy.output == "probabilities":
        return {"decisiveness": decisiveness(scores)}
    chances = policy.action_probabilities(observations) if isinstance(policy, ActorCritic) else softmax(scores)
    of_values = {measure.__name__: measure(scores) for measure in (advantage_gap, q_variance, action_gap)}
    return of_values | {"decisiveness": decisiveness(chances)}


def rank_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Spearman's. NaN if either never varies."""
    return float(stats.spearmanr(first, second).statistic) if np.ptp(first) > 0 and np.ptp(second) > 0 else np.nan


def unseen(rating: np.ndarray, is_critical: np.ndarray) -> np.ndarray:
    """The critical states rated no higher than the median other. A rank, so that the values' scale does not matter."""
    return np.flatnonzero(is_critical & (rating <= np.median(rating[~is_critical])))


def separation(rating: np.ndarray, is_critical: np.ndarray) -> float:
    """The chance that a critical state is rated above another: the area under the ROC curve."""
    critical, others = int(is_critical.sum()), int((~is_critical).sum())
    if not critical or not others:
        return np.nan
    return float((stats.rankdata(rating)[is_critical].mean() - (critical + 1) / 2) / others)
