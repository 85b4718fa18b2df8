"""Two ways to rank states by how near they are to a failure: how unusual they are, and a learned risk."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit

from handrail.evaluation.reliability.rare.trees import GOES_ON, Trees
from handrail.metrics.network import AdamW, Layer, activations, backward, forward, initial_layers

Score = Callable[[np.ndarray], np.ndarray]

_PERIODS, _FEWEST_STATES = 48, 24
_HIDDEN, _BATCH, _UPDATES, _UPDATES_A_TARGET, _RATE, _DECAY, _TRACE_DECAY = 64, 256, 1500, 250, 4e-3, 0.02, 0.8
_CHUNK, _LEAST_RISK = 8192, 1e-5


@dataclass(frozen=True)
class Novelty:
    """How many deviations a state's furthest feature is from what is usual at that step. It needs no failure."""

    edges: np.ndarray
    means: np.ndarray
    deviations: np.ndarray

    @classmethod
    def of(cls, plain: Trees) -> Self:
        states = plain.features[plain.ends == GOES_ON]
        steps, values = states[:, -1], states[:, :-1]
        count = max(1, min(_PERIODS, len(steps) // _FEWEST_STATES))
        edges = np.unique([0, *np.quantile(steps, np.arange(count) / count, method="lower"), min(1, steps.max())])
        periods = np.searchsorted(edges, steps, "right") - 1
        parts = [values[periods == each] for each in range(len(edges))]
        # A feature that is usually fixed must not drown the others when it does move.
        least = 0.05 * values.std(axis=0) + 1e-6 * (1 + np.abs(values).max(axis=0))
        return cls(
            edges,
            np.array([each.mean(axis=0) for each in parts]),
            np.array([each.std(axis=0) for each in parts]) + least,
        )

    def __call__(self, features: np.ndarray) -> np.ndarray:
        periods = np.searchsorted(self.edges, features[:, -1], "right") - 1
        distances = np.abs(features[:, :-1] - self.means[periods]) / self.deviations[periods]
        return distances.max(axis=1) + 0.1 * distances.mean(axis=1)


@dataclass(frozen=True)
class Risk:
    """The logit of the chance that the episode fails from here on."""

    layers: list[Layer]
    centre: np.ndarray
    scale: np.ndarray

    @classmethod
    def learned_from(cls, trees: Trees, earlier: "Risk | None", rng: np.random.Generator) -> "Risk":
        rows = np.flatnonzero(trees.children)
        risk = deepcopy(earlier) or cls._untrained(trees.features[rows], rng)
        optimiser = AdamW(risk.layers, _UPDATES, _RATE, _DECAY)
        for update in range(0, _UPDATES, _UPDATES_A_TARGET):
            risks = expit(risk(trees.features).astype(float))
            targets = trees.returns(risks, _TRACE_DECAY if earlier or update else 1)[rows]
            # A risk of 1 in 1,000 must be told from 1 in 10,000, so errors count for more where risk is low. Large
            # errors are drawn more often, and weighted down to make up for it.
            weights = (risks[rows] + _LEAST_RISK) ** -0.5
            sizes = weights * (targets + risks[rows])
            chances = sizes / sizes.sum() * 0.8 + 0.2 / len(rows)
            weights /= chances
            weights /= (weights * chances * (targets + risks[rows])).sum() * _BATCH
            for batch in rng.choice(len(rows), (_UPDATES_A_TARGET, _BATCH), p=chances):
                values = activations(risk.layers, risk._inputs(trees.features[rows[batch]]))
                errors = (expit(values[-1][:, 0]) - targets[batch]) * weights[batch]
                optimiser.step(backward(risk.layers, values, errors.clip(-0.1, 0.1).astype(np.float32)[:, None]))
        return risk

    @classmethod
    def _untrained(cls, states: np.ndarray, rng: np.random.Generator) -> Self:
        scale = np.maximum(states.std(axis=0), np.ptp(states, axis=0) / 8)
        layers = initial_layers((states.shape[1], _HIDDEN, _HIDDEN, 1), rng, output=-6)
        return cls(layers, states.mean(axis=0), np.where(scale < 1e-6, np.inf, scale).astype(np.float32))

    def __call__(self, features: np.ndarray) -> np.ndarray:
        if len(features) <= _CHUNK:
            return forward(self.layers, self._inputs(features))[:, 0]
        return np.concatenate([self(features[first : first + _CHUNK]) for first in range(0, len(features), _CHUNK)])

    def _inputs(self, features: np.ndarray) -> np.ndarray:
        return (features - self.centre) / self.scale
