"""The risk model: a small network, run with NumPy."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from handrail.metrics.network import Layer, forward, sigmoid

POLICY, FIRST_EDIT, FALLBACK, DELAYED = 0, 1, -2, -1
"""The network's outputs: the risk if the policy acts, if an edit does, if the fallback does, and if it does late."""

_RANGE_MARGIN, _DISTANCE_MARGIN, _MOST_CORRELATED = 0.5, 4, 128


@dataclass(frozen=True)
class Familiarity:
    """A state is familiar if each feature is near the range that was seen, and their combination is no stranger."""

    middle: np.ndarray
    reach: np.ndarray
    mean: np.ndarray
    whitening: np.ndarray
    """Scaled so that the furthest familiar state has a length of 1."""

    @classmethod
    def of(cls, features: np.ndarray) -> Self:
        low, high, mean = features.min(axis=0), features.max(axis=0), features.mean(axis=0)
        reach = (high - low) * (0.5 + _RANGE_MARGIN) + 1e-3 * np.maximum(1, np.abs(mean))
        whitening = np.zeros((len(mean), 1))
        if len(mean) <= _MOST_CORRELATED:
            scaled = (features - mean) / reach
            variances, axes = np.linalg.eigh(scaled.T @ scaled / len(scaled))
            whitening = axes / np.sqrt(variances.clip(0) + 1e-4) / reach[:, None]
            whitening /= np.sqrt(_DISTANCE_MARGIN * np.square((features - mean) @ whitening).sum(axis=1).max() + 1)
        return cls((low + high) / 2, reach, mean, whitening.astype(np.float32))

    def strangeness(self, features: np.ndarray) -> np.ndarray:
        """Above 1, or NaN, where a state is unfamiliar."""
        whitened = (features - self.mean).dot(self.whitening)
        outside = np.abs(features - self.middle) / self.reach
        return np.maximum(outside.max(axis=1), (whitened * whitened).sum(axis=1))


@dataclass(frozen=True)
class RiskModel:
    """Its input is the last `history` observations' features, the newest first. Its outputs are logits."""

    layers: Sequence[Layer]
    familiarity: Familiarity
    calibration: np.ndarray
    """The slope and the offset that turn the policy's logit into that of a failure within the horizon."""

    @cached_property
    def history(self) -> int:
        return len(self.layers[0][0]) // len(self.familiarity.mean)

    def chance_of_failure(self, logits: np.ndarray) -> np.ndarray:
        return sigmoid(self.calibration[0] * logits[:, POLICY] + self.calibration[1])

    def logits_of(self, features: np.ndarray) -> np.ndarray:
        """Each state as the start of an episode."""
        return forward(self.layers, np.tile(features, self.history))

    def criticality(self, features: np.ndarray) -> np.ndarray:
        risks = sigmoid(self.logits_of(features)[:, FIRST_EDIT:FALLBACK])
        return risks.mean(axis=1) - risks.min(axis=1)

    def arrays(self) -> dict[str, np.ndarray]:
        layers = {
            f"{name}{index}": each
            for index, layer in enumerate(self.layers)
            for name, each in zip("wb", layer, strict=True)
        }
        return layers | vars(self.familiarity) | {"calibration": self.calibration}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Self:
        layers = [(arrays[f"w{index}"], arrays[f"b{index}"]) for index in range(3)]
        return cls(layers, Familiarity(*(arrays[name] for name in Familiarity.__annotations__)), arrays["calibration"])
