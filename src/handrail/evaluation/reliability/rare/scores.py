"""Two ways to rank states by how near they are to a failure: how unusual they are, and a learned risk."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import expit

from handrail.evaluation.reliability.rare.trees import GOES_ON, Trees
from handrail.metrics.network import AdamW, Layer, activations, backward, forward, initial_layers

Score = Callable[[np.ndarray], np.ndarray]

_PERIODS, _FEWEST_STATES = 48, 24
_HIDDEN, _BATCH, _UPDATES, _UPDATES_A_TARGET, _RATE, _TRACE_DECAY = 32, 256, 1200, 100, 0.01, 0.8
# A few dozen failures are easily learned by heart, through the step or through features that do not matter.
_WEIGHT_DECAY, _GROUP_LASSO, _WEIGHT_OF_STEP = 1, 0.003, 0.2
_CHUNK, _LEAST_RISK, _FIRST_LOGIT, _LARGEST_ERROR = 8192, 1e-5, -10, 0.1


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
        distances = np.abs(self.standardised(features))
        return distances.max(axis=1) + 0.1 * distances.mean(axis=1)

    def standardised(self, features: np.ndarray) -> np.ndarray:
        periods = np.searchsorted(self.edges, features[:, -1], "right") - 1
        return (features[:, :-1] - self.means[periods]) / self.deviations[periods]


@dataclass(frozen=True)
class Risk:
    """The logit of the chance that the episode fails from here on.

    It also reads how far each feature is from what is usual at that step, which may be tiny beside its whole range.
    """

    layers: list[Layer]
    centre: np.ndarray
    scale: np.ndarray
    novelty: Novelty

    @classmethod
    def untrained(cls, trees: Trees, novelty: Novelty, rng: np.random.Generator) -> Self:
        states = trees.features[trees.ends == GOES_ON]
        scale = np.maximum(states.std(axis=0), np.ptp(states, axis=0) / 8)
        scale[-1] /= _WEIGHT_OF_STEP
        layers = initial_layers((2 * states.shape[1] - 1, _HIDDEN, _HIDDEN, 1), rng, _FIRST_LOGIT)
        return cls(layers, states.mean(axis=0), np.where(scale < 1e-6, np.inf, scale).astype(np.float32), novelty)

    def trained_on(self, trees: Trees, rng: np.random.Generator) -> Self:
        """A copy. Whatever led the search to a state, what follows it is the policy's own, so every step counts."""
        rows, layers, inputs = np.flatnonzero(trees.children), deepcopy(self.layers), self._inputs(trees.features)
        optimiser, first = AdamW(layers, _UPDATES, _RATE, _WEIGHT_DECAY), layers[0][0]
        for update in range(0, _UPDATES, _UPDATES_A_TARGET):
            risks = expit(_logits(layers, inputs).astype(float))
            targets, risks = trees.returns(risks, _TRACE_DECAY)[rows], risks[rows]
            # A risk of 1 in 1,000 must be told from 1 in 10,000, so errors count for more where risk is low. Large
            # errors are drawn more often, and weighted down to make up for it.
            weights = (risks + _LEAST_RISK) ** -0.6
            sizes = weights * (targets + risks)
            chances = 0.8 * sizes / sizes.sum() + 0.2 / len(rows)
            weights /= chances * sizes.sum() * _BATCH
            shrinkage = _GROUP_LASSO * (1 - update / _UPDATES)
            for batch in rng.choice(len(rows), (_UPDATES_A_TARGET, _BATCH), p=chances):
                values = activations(layers, inputs[rows[batch]])
                errors = ((expit(values[-1][:, 0]) - targets[batch]) * weights[batch]).clip(
                    -_LARGEST_ERROR, _LARGEST_ERROR
                )
                optimiser.step(backward(layers, values, errors.astype(np.float32)[:, None]))
                first *= np.maximum(0, 1 - shrinkage / (np.linalg.norm(first, axis=1, keepdims=True) + 1e-6))
        return replace(self, layers=layers)

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return _logits(self.layers, self._inputs(features))

    def _inputs(self, features: np.ndarray) -> np.ndarray:
        unusual = np.arcsinh(self.novelty.standardised(features) / 2)
        return np.concatenate([(features - self.centre) / self.scale, unusual], axis=1)


def _logits(layers: list[Layer], inputs: np.ndarray) -> np.ndarray:
    return np.concatenate([forward(layers, inputs[first : first + _CHUNK]) for first in range(0, len(inputs), _CHUNK)])[
        :, 0
    ]
