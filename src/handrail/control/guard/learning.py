"""Learn the discounted chance of failure, for whoever acts, by tree backup (Precup et al., 2000)."""

import math
from collections.abc import Sequence

import numpy as np

from handrail.control.guard.model import DELAYED, FALLBACK, POLICY, Familiarity, RiskModel
from handrail.control.guard.playing import Record
from handrail.metrics.network import AdamW, Layer, activations, backward, forward, initial_layers, sigmoid

TIME_SCALES = (4, 12, 40)
"""Risk is learned at each, with a discount of 1 - 1 / scale."""

_HIDDEN, _BATCH, _LEARNING_RATE, _WEIGHT_DECAY, _INPUT_NOISE = 128, 256, 2e-3, 0.05, 0.05
_TRACE_DECAY, _UPDATES_A_TARGET, _MOST_EPOCHS, _CHUNK = 0.9, 250, 12, 4096
_DISCOUNTS = 1 - 1 / np.array(TIME_SCALES, np.float32)
_EDIT_STAYS, _FALLBACK_STAYS = 1 - 1 / np.array([[1, 3, 10], [3, 6, 12]], np.float32)
"""The chance that each acts for another step before the policy returns. One step changes little on a long scale."""


class Experience:
    """Episodes end to end, each cut at its failure."""

    def __init__(self, records: Sequence[Record]) -> None:
        lengths = np.array([each.episode.failed_at or each.episode.length for each in records])
        self.features = np.concatenate([each.features[:length] for each, length in zip(records, lengths, strict=True)])  # type: ignore[index]
        self.actors = np.concatenate([each.actors[:length] for each, length in zip(records, lengths, strict=True)])
        self.rows = np.arange(len(self.actors))
        self.first = np.repeat(lengths.cumsum() - lengths, lengths)
        self.steps_left = np.repeat(lengths.cumsum(), lengths) - self.rows - 1
        self.ends_in_failure = np.repeat([each.episode.failure for each in records], lengths)

    def windows(self, rows: np.ndarray, history: int) -> np.ndarray:
        return np.hstack([self.features[np.maximum(rows - back, self.first[rows])] for back in range(history)])

    def outcomes(self) -> np.ndarray:
        """[steps, time scales]: what each episode's own end was worth."""
        return self.ends_in_failure[:, None] * _DISCOUNTS ** self.steps_left[:, None]


class Learner:
    def __init__(self, experience: Experience, edits: int, history: int, seed: int) -> None:
        self.history, self._rng, self._actors = history, np.random.default_rng([seed, 5]), edits + 3
        sample = experience.windows(self._rng.integers(len(experience.rows), size=20_000), history)
        changes = self._with_changes(sample)
        # A rare feature has a tiny deviation, and a constant one has none.
        self._centre, self._scale = changes.mean(axis=0), np.maximum(changes.std(axis=0), np.ptp(changes, axis=0) / 8)
        self._scale[self._scale < 1e-6] = np.inf
        sizes = sample.shape[1], _HIDDEN, _HIDDEN, len(TIME_SCALES) * (self._actors + 1)
        self._layers = initial_layers(sizes, self._rng, output=-1.5)

    def train(self, experience: Experience, updates: int, delay: int = 0) -> None:
        """AdamW, at a rate that falls to 0. Risky states are drawn more often, which biases nothing."""
        updates = min(updates, max(updates // 4, _MOST_EPOCHS * len(experience.rows) // _BATCH))
        optimiser = AdamW(self._layers, updates, _LEARNING_RATE, _WEIGHT_DECAY)
        for update in range(updates):
            if update % _UPDATES_A_TARGET == 0:
                risks = self.risks(experience)
                targets, (delayed, is_known) = (
                    _targets(experience, risks),
                    _delayed_targets(experience, risks, delay),
                )
                chances = risks[:, 1, POLICY].astype(float) + risks[:, 1, POLICY].mean() + 1e-6
                batches = iter(self._rng.choice(len(chances), (_UPDATES_A_TARGET, _BATCH), p=chances / chances.sum()))
            rows = next(batches)
            optimiser.step(self._gradients(experience, rows, targets[rows], delayed[rows], is_known[rows]))

    def risks(self, experience: Experience) -> np.ndarray:
        """[steps, time scales, actors]."""
        layers, chunks = self._folded(), np.array_split(experience.rows, -(-len(experience.rows) // _CHUNK))
        logits = np.concatenate([forward(layers, experience.windows(rows, self.history)) for rows in chunks])
        return sigmoid(logits).reshape(len(logits), len(TIME_SCALES), -1)

    def loss(self, unhelped: Experience) -> float:
        """Cross-entropy, on episodes that the policy played alone."""
        risks, outcomes = self.risks(unhelped)[:, :, POLICY].clip(1e-4, 1 - 1e-4), unhelped.outcomes()
        return float(-(outcomes * np.log(risks) + (1 - outcomes) * np.log1p(-risks)).mean())

    def model(self, time_scale: int, familiarity: Familiarity) -> RiskModel:
        *hidden, (weights, biases) = self._folded()
        own = slice(start := TIME_SCALES.index(time_scale) * self._actors, start + self._actors)
        return RiskModel(
            [*hidden, (weights[:, own].copy(), biases[own].copy())], familiarity, np.array([1, 0], np.float32)
        )

    def _with_changes(self, windows: np.ndarray) -> np.ndarray:
        """The newest features, and then the change over each step."""
        size = windows.shape[1] // self.history
        return np.hstack([windows[:, :size], windows[:, :-size] - windows[:, size:]])

    def _folded(self) -> list[Layer]:
        """The same network, taking plain windows and giving one logit for each actor."""
        (first, first_biases), middle, last = self._layers
        scaled = first / self._scale[:, None]
        parts = scaled.reshape(self.history, -1, _HIDDEN)
        unchanged = np.concatenate([parts[:1], -parts[1:]])
        unchanged[:-1] += parts[1:]
        weights, biases = (_add_shared(each).reshape(*each.shape[:-1], -1) for each in last)
        return [
            (unchanged.reshape(-1, _HIDDEN), first_biases - self._centre @ scaled),
            (middle[0].copy(), middle[1].copy()),
            (weights, biases),
        ]

    def _gradients(
        self, experience: Experience, rows: np.ndarray, targets: np.ndarray, delayed: np.ndarray, is_known: np.ndarray
    ) -> list[np.ndarray]:
        inputs = (self._with_changes(experience.windows(rows, self.history)) - self._centre) / self._scale
        inputs += _INPUT_NOISE * (self._rng.random(inputs.shape, np.float32) - 0.5) * math.sqrt(12)
        values = activations(self._layers, inputs)
        logits = _add_shared(values[-1])
        errors, taken = np.zeros_like(logits), (np.arange(len(rows)), slice(None), experience.actors[rows])
        errors[taken] = sigmoid(logits[taken]) - targets
        errors[:, :, DELAYED] = (sigmoid(logits[:, :, DELAYED]) - delayed) * is_known[:, None]
        errors = np.concatenate([errors, errors.sum(axis=2, keepdims=True)], axis=2).reshape(len(rows), -1) / len(rows)
        return backward(self._layers, values, errors)


def _add_shared(outputs: np.ndarray) -> np.ndarray:
    """Actors share most of a state's risk, as in a duelling network, so that little data can tell them apart."""
    outputs = outputs.reshape(*outputs.shape[:-1], len(TIME_SCALES), -1)
    return outputs[..., :-1] + outputs[..., -1:]


def _targets(experience: Experience, risks: np.ndarray) -> np.ndarray:
    """For whoever acted. The policy goes on for good. Any other acts for a while, and then hands back."""
    actors, following = experience.actors, np.minimum(experience.rows + 1, len(risks) - 1)
    stays = np.where(
        (actors == POLICY)[:, None],
        np.float32(1),
        np.where((actors == FALLBACK)[:, None], _FALLBACK_STAYS, _EDIT_STAYS),
    )
    expected = stays * risks[following, :, actors] + (1 - stays) * risks[following, :, POLICY]
    next_actors = actors[following]
    traces = _TRACE_DECAY * (stays * (next_actors == actors)[:, None] + (1 - stays) * (next_actors == POLICY)[:, None])
    targets, carried = _DISCOUNTS * (expected - traces * risks[following, :, next_actors]), _DISCOUNTS * traces
    is_last = experience.steps_left == 0
    targets[is_last], carried[is_last] = experience.ends_in_failure[is_last, None], 0
    for reach in 2 ** np.arange(6):  # Solves target[t] += carried[t] * target[t + 1], doubling the reach each time.
        targets[:-reach] += carried[:-reach] * targets[reach:]
        carried[:-reach] *= carried[reach:].copy()
    return targets.clip(0, 1).astype(np.float32)


def _delayed_targets(experience: Experience, risks: np.ndarray, delay: int) -> tuple[np.ndarray, np.ndarray]:
    """For the fallback acting after `delay` more steps of the policy, and where the policy did take those steps."""
    rows, ends_first = experience.rows, experience.steps_left < delay
    later = rows + np.minimum(delay, experience.steps_left + 1)
    helped = np.concatenate([[0], np.cumsum(experience.actors != POLICY)])
    targets = np.where(
        ends_first[:, None],
        experience.outcomes(),
        _DISCOUNTS**delay * risks[np.minimum(later, len(rows) - 1), :, FALLBACK],
    )
    return targets.astype(np.float32), helped[later] == helped[rows]
