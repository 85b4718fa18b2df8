"""An agent's own estimates of criticality, set against those of rollouts: blind spots, and safety margins."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Discrete
from scipy.special import softmax

from handrail.core.errors import HandrailError
from handrail.core.finding import Finding
from handrail.core.text import counted, short_number
from handrail.evaluation.counterfactuals.monte_carlo import (
    MonteCarloQ,
    branches_for_each,
    estimate_burst_returns,
    estimate_q,
    half_width,
)
from handrail.evaluation.counterfactuals.rollouts import RolloutRunner, Visit
from handrail.evaluation.counterfactuals.settings import WhatIfSettings
from handrail.evaluation.counterfactuals.simulator import Simulator
from handrail.evaluation.environments import check_fit
from handrail.io.policies import Policy
from handrail.io.policies.mlp import ActorCritic
from handrail.metrics import action_gap, advantage_gap, decisiveness, proportion, q_variance
from handrail.metrics.correlations import auroc, rank_correlation

TITLES = {
    "advantage_gap": "Best minus mean Q",
    "q_variance": "Q variance",
    "action_gap": "Best minus worst Q",
    "decisiveness": "Decisiveness (from entropy)",
}
"""The first that a policy has is the one that verdicts rest on. They rank true criticality about equally well."""

_TOLERATED_SHARE_OF_RANGE, _LEAST_STATES, _WARNING_SHARE = 0.1, 10, 0.05
_MARGIN_BANDS, _MARGIN_CONFIDENCE = 5, 0.95


def own_estimates(runner: RolloutRunner, visits: Sequence[Visit]) -> dict[str, np.ndarray]:
    """Each measure that the policy's scores allow."""
    policy, (_, seen, memory, *_) = runner.policy, zip(*visits, strict=True)
    if policy.why_no_scores:
        return {}
    observations = np.array(seen)
    scores = policy.choose(observations, np.array(memory), runner.simulator.single_action_space, None).scores
    scores = policy.scores(observations) if scores is None else scores
    if policy.output == "probabilities":
        return {"decisiveness": decisiveness(scores)}
    chances = policy.action_probabilities(observations) if isinstance(policy, ActorCritic) else softmax(scores, axis=-1)
    of_values = {measure.__name__: measure(scores) for measure in (advantage_gap, q_variance, action_gap)}
    return of_values | {"decisiveness": decisiveness(chances)}


def unseen(estimate: np.ndarray, is_critical: np.ndarray) -> np.ndarray:
    """The critical states rated no higher than the median other. A rank, so that the values' scale does not matter."""
    return np.flatnonzero(is_critical & (estimate <= np.median(estimate[~is_critical])))


class MarginBand(NamedTuple):
    """Of the states rated up to `top`, and above the band before, 95% can afford `margin` random actions."""

    top: float
    states: int
    margin: int


@dataclass(frozen=True)
class Analysis:
    settings: WhatIfSettings
    simulator: Simulator
    visits: list[Visit]
    monte_carlo: MonteCarloQ
    burst_returns: np.ndarray
    estimates: dict[str, np.ndarray]
    assumptions: tuple[str, ...]

    @cached_property
    def tolerance(self) -> float:
        """The range takes in zero, or where all values are nearly equal their rounding would count as critical."""
        return self.settings.tolerance or _TOLERATED_SHARE_OF_RANGE * float(
            np.ptp(np.append(self.monte_carlo.values, 0))
        )

    @cached_property
    def is_critical(self) -> np.ndarray:
        """With its whole interval above the tolerance."""
        return self.monte_carlo.criticality - self.monte_carlo.criticality_half_width > self.tolerance

    @property
    def basis(self) -> str | None:
        return next(iter(self.estimates), None)

    @property
    def why_unchecked(self) -> str | None:
        if not self.basis:
            return "this policy does not rate its actions, so it has no estimate of criticality to check"
        critical, others = int(self.is_critical.sum()), int((~self.is_critical).sum())
        if min(critical, others) < _LEAST_STATES:
            return (
                f"it takes {_LEAST_STATES} critical states and {_LEAST_STATES} others, and there are {critical:,} and "
                f"{others:,}. Raise --states or --wander, or change the tolerance"
            )
        return None

    @cached_property
    def blind_spots(self) -> np.ndarray:
        """The critical states that the agent rates as harmless, worst first."""
        if self.why_unchecked or not self.basis:
            return np.array([], int)
        spots = unseen(self.estimates[self.basis], self.is_critical)
        return spots[np.argsort(-self.monte_carlo.criticality[spots], kind="stable")]

    @property
    def blind_share(self) -> float:
        return self.agreement[self.basis]["blind_share"] if self.basis else np.nan

    @cached_property
    def margins(self) -> np.ndarray:
        """The most random actions in a row that each state can afford (Grushin et al., 2024)."""
        is_affordable = self.monte_carlo.own_values[:, None] - self.burst_returns <= self.tolerance
        return np.array([0, *self.settings.bursts])[is_affordable.cumprod(axis=1).sum(axis=1)]

    @cached_property
    def margin_bands(self) -> list[MarginBand]:
        """A margin to look up by the agent's own estimate. It never rises with the estimate."""
        if not self.basis:
            return []
        estimate, bands, most = self.estimates[self.basis], [], self.settings.bursts[-1]
        tops = np.unique(np.quantile(estimate, np.linspace(0, 1, _MARGIN_BANDS + 1)[1:], method="lower"))
        for band, top in enumerate(tops):
            margins = self.margins[np.searchsorted(tops, estimate) == band]
            most = min(most, int(np.quantile(margins, 1 - _MARGIN_CONFIDENCE, method="lower")))
            bands.append(MarginBand(float(top), len(margins), most))
        return bands

    @cached_property
    def agreement(self) -> dict[str, dict[str, float]]:
        critical = int(self.is_critical.sum())
        return {
            name: {
                "correlation": rank_correlation(estimate, self.monte_carlo.criticality),
                "separation": auroc(estimate, self.is_critical),
                "blind_share": np.nan if self.why_unchecked else len(unseen(estimate, self.is_critical)) / critical,
            }
            for name, estimate in self.estimates.items()
        }

    @cached_property
    def findings(self) -> list[Finding]:
        if not len(self.blind_spots):
            return []
        blind, critical = len(self.blind_spots), int(self.is_critical.sum())
        # A state that was visited again weighs more, but is no new evidence.
        distinct = len({self.visits[index].observation.tobytes() for index in np.flatnonzero(self.is_critical)})
        share = proportion(distinct * blind / critical, distinct)
        worst = float(self.monte_carlo.criticality[self.blind_spots[0]])
        repeats = f" ({distinct:,} without repeats)" if distinct < critical else ""
        message = (
            f"The agent rates {blind:,} of {counted(critical, 'critical state')}{repeats} as harmless: no higher than "
            f"half of the others. In the worst, a random action returns {short_number(worst)} less than the best."
        )
        evidence = {"blind_spots": blind, "critical_states": critical, "share": str(share), "worst_loss": worst}
        next_step = (
            "Do not let its own criticality decide when to step in. Check that the observation shows the danger, and "
            "rehearse rare mistakes: handrail.sb3.retain(model), or agent.rehearsal=0.125 in our trainers."
            if self.basis != "decisiveness"
            else "Do not let its entropy decide when to step in. Check that the observation shows the danger."
        )
        return [
            Finding("blind-spot", "warning" if share.low > _WARNING_SHARE else "info", message, evidence, next_step)
        ]

    @property
    def verdict(self) -> str:
        if self.why_unchecked:
            return "Blind spots could not be checked."
        found, critical = len(self.blind_spots), counted(int(self.is_critical.sum()), "critical state")
        return f"{counted(found, 'blind spot') if found else 'No blind spots'} among {critical}."

    def summary(self) -> dict[str, Any]:
        return {
            "settings": self.settings.model_dump() | {"horizon": self.settings.steps, "discount": self.settings.gamma},
            "method": self.simulator.method,
            "is_exact": self.monte_carlo.is_exact,
            "tolerance": self.tolerance,
            "critical_share": float(self.is_critical.mean()),
            "blind_share": self.blind_share,
            "blind_spots": self.blind_spots.tolist(),
            "agreement": self.agreement,
            "median_margin": float(np.median(self.margins)),
            "margin_bands": [band._asdict() for band in self.margin_bands],
            "findings": [finding.to_json() for finding in self.findings],
            "not_checked": self.why_unchecked,
        }

    def describe_state(self, index: int) -> dict[str, Any]:
        monte_carlo, rollouts = self.monte_carlo, self.monte_carlo.returns.shape[2]
        losses = monte_carlo.returns[index, monte_carlo.own[index]] - monte_carlo.returns[index]
        chances = [
            (hits,) * 3 if monte_carlo.is_exact else proportion(hits, rollouts)
            for hits in monte_carlo.collided[index].sum(axis=1).tolist()
        ]
        return {
            "episode": self.visits[index].episode,
            "step": self.visits[index].step,
            "criticality": _bounded(monte_carlo.criticality[index], monte_carlo.criticality_half_width[index]),
            "margin": int(self.margins[index]),
            "ratings": {name: float(estimate[index]) for name, estimate in self.estimates.items()},
            "actions": monte_carlo.actions[index].tolist(),
            "own": int(monte_carlo.own[index]),
            "losses": list(map(_bounded, losses.mean(axis=1), half_width(losses))),
            "collision_chances": chances if self.simulator.reports_collisions else None,
        }


def analyse(
    policy: Policy,
    simulator: Simulator,
    settings: WhatIfSettings,
    on_progress: Callable[[float], None] = lambda fraction: None,
) -> Analysis:
    check_fit(policy, simulator.single_observation_space, simulator.single_action_space)
    if policy.takes_masks:
        raise HandrailError("this policy cannot be rolled out: rollouts do not carry the action masks of MaskablePPO")
    if policy.keeps_state:
        raise HandrailError(
            "this policy cannot be rolled out: it has a reset(), so it has a state that cannot be saved"
        )
    if isinstance(space := simulator.single_action_space, Discrete) and policy.first_action(space) != space.start:
        raise HandrailError(
            f"this policy cannot be rolled out: its actions count from 0, and the space's from {space.start}"
        )
    if not policy.has_finite_weights:
        raise HandrailError("this policy's weights are NaN or infinite: choose a checkpoint from before it diverged")
    samples = policy.is_stochastic and not settings.greedy
    runner = RolloutRunner(policy, simulator, np.random.default_rng(settings.seed), samples, settings.epsilon)
    done, total = 0, settings.states * branches_for_each(runner, settings)

    def on_batch(branches: int) -> None:
        nonlocal done
        done += branches
        on_progress(done / total)

    visits = replace(runner, epsilon=settings.wander).gather(settings.states)
    estimates = own_estimates(runner, visits)
    _check_finite("the policy's scores", *estimates.values())
    monte_carlo = estimate_q(runner, visits, settings, on_batch)
    burst_returns = estimate_burst_returns(runner, visits, monte_carlo, settings, on_batch)
    _check_finite("the environment's rewards", monte_carlo.returns, burst_returns)
    return Analysis(settings, simulator, visits, monte_carlo, burst_returns, estimates, policy.assumptions)


def _check_finite(what: str, *arrays: np.ndarray) -> None:
    if not all(np.isfinite(each).all() for each in arrays):
        raise HandrailError(f"some of {what} are NaN or infinite, so states cannot be compared")


def _bounded(estimate: Any, half_width: Any) -> tuple[float, float, float]:
    return float(estimate), float(estimate - half_width), float(estimate + half_width)
