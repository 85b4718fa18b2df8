"""A policy under a guard, for any number of episodes at once. Fitting, testing and use all go through it."""

import math
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from handrail.control.guard.edits import Edits
from handrail.control.guard.model import FALLBACK, FIRST_EDIT, POLICY, RiskModel
from handrail.control.guard.switch import AT_ONCE, Chooser
from handrail.core.errors import HandrailError, first_line
from handrail.evaluation.features import encode
from handrail.io.guards import describe_space
from handrail.io.policies.policy import Choice, Policy
from handrail.metrics.network import forward, sigmoid

_NEARLY_AS_SAFE = 0.25
_UNUSABLE = "the observation is not finite", "the observation cannot be read"
_ONLY_ACTIONS = "a guard answers with actions, and not with their values"

Signal = Callable[[Policy, Any, Choice], np.ndarray]
"""Another score than the risk model's, from a policy's batch and its choice."""


class Parts(NamedTuple):
    policy: Policy
    fallback: Policy | None
    observation_space: spaces.Space[Any]
    edits: Edits
    model: RiskModel | None
    resting_action: Any = None
    """With one, it fails closed: whatever goes wrong hands over, and raises nothing."""


class Step(NamedTuple):
    """One entry for each episode."""

    actions: list[Any]
    actors: list[int]
    scores: list[list[float]]
    features: np.ndarray
    logits: np.ndarray | None
    faults: dict[int, str]


class _Answer(NamedTuple):
    actions: list[Any]
    problems: dict[int, str]
    batch: Any = None
    choice: Choice | None = None


class Driver(Policy):
    output, why_no_scores, has_finite_weights = "q_values", _ONLY_ACTIONS, True
    observation_shape, action_count = (), 0
    keeps_state, memory_size = True, 1  # The memory only tells an episode's first step.

    def __init__(self, parts: Parts, chooser_for: Callable[[int], Chooser], signal: Signal | None = None) -> None:
        self.parts, self._chooser_for, self._signal = parts, chooser_for, signal
        self._players = [parts.policy, *([parts.fallback] if parts.fallback else [])]
        self.takes_masks = any(each.takes_masks for each in self._players)
        self.takes_batches = all(each.takes_batches for each in self._players)
        self.choosers: list[Chooser] = []
        self._windows: np.ndarray = np.zeros(0)
        self.on_step: Callable[[Step], None] | None = None

    def step(self, observations: Sequence[Any], starts: Sequence[int], masks: Any = None) -> Step:
        """`starts` are the episodes that begin with this observation."""
        parts, faults = self.parts, dict[int, str]()
        features = self._features(observations, faults)
        if len(starts) or len(observations) != len(self.choosers):
            self._start(features, starts)
        size = features.shape[1]
        self._windows = features if self._windows.shape[1] == size else np.hstack([features, self._windows[:, :-size]])
        logits = forward(parts.model.layers, self._windows) if parts.model else None
        if parts.model and parts.resting_action is not None:
            self._note_strangers(parts.model, features, logits, faults)
        if masks is not None and np.shape(masks) != (len(observations), len(parts.edits)):
            masks, faults = (
                None,
                dict.fromkeys(range(len(observations)), "the action masks do not fit the actions") | faults,
            )
        actions, problems, batch, choice = self._ask(0, observations, range(len(observations)), masks, faults)
        faults = problems | faults
        scores, helpers = self._scores(logits, actions, choice, masks)
        if self._signal and choice:
            scores = [[each, each] for each in self._signal(parts.policy, batch, choice).tolist()]
        for row in faults:
            scores[row] = [AT_ONCE, AT_ONCE]
        offers = zip(self.choosers, scores, helpers, strict=True)
        actors = [chooser(pair[0], pair[1], helper) for chooser, pair, helper in offers]
        if any(actors) or (parts.fallback and parts.fallback.memory_size):
            self._take_over(observations, actions, actors, masks, faults)
        return Step(actions, actors, scores, features, logits, faults)

    def _start(self, features: np.ndarray, starts: Sequence[int]) -> None:
        count, history = len(features), self.parts.model.history if self.parts.model else 1
        if count > 1 and any(each.keeps_state and not each.takes_batches for each in self._players):
            raise HandrailError(
                "a policy or fallback with a reset() plays one episode at a time: load a guard for each"
            )
        if count != len(self.choosers):
            starts, self.choosers = range(count), list(map(self._chooser_for, range(count)))
            self._memories = [each.blank_memory(count) for each in self._players]
            self._windows = np.zeros((count, features.shape[1] * history), np.float32)
        for row in starts:
            self.choosers[row], self._windows[row] = self._chooser_for(row), np.tile(features[row], history)
            for memory in self._memories:
                memory[row] = 0

    def _features(self, observations: Sequence[Any], faults: dict[int, str]) -> np.ndarray:
        space, model = self.parts.observation_space, self.parts.model
        try:
            return encode(space, observations)
        except Exception as error:  # A caller may pass anything.
            if not model or self.parts.resting_action is None:
                raise HandrailError(f"an observation does not fit its space, {space}: {first_line(error)}") from error
            if len(observations) == 1:
                faults[0] = f"the observation cannot be read ({first_line(error)})"
                return model.familiarity.mean[None].copy()
        each_faults: list[dict[int, str]] = [{} for _ in observations]
        rows = [self._features([each], found) for each, found in zip(observations, each_faults, strict=True)]
        faults |= {row: found[0] for row, found in enumerate(each_faults) if found}
        return np.vstack(rows)

    def _note_strangers(self, model: RiskModel, features: np.ndarray, logits: Any, faults: dict[int, str]) -> None:
        strangeness = model.familiarity.strangeness(features).tolist()
        for row, (each, logit) in enumerate(zip(strangeness, logits[:, POLICY].tolist(), strict=True)):
            if not (each <= 1 and math.isfinite(logit)):
                is_finite = np.isfinite(self._windows[row]).all()
                faults[row] = "the observation is " + ("unlike any seen in fitting" if is_finite else "not finite")

    def _ask(
        self, who: int, observations: Sequence[Any], rows: Sequence[int], masks: Any, faults: dict[int, str]
    ) -> _Answer:
        """A player's actions for these rows. Where it has none that will do, the resting action stands in."""
        player, is_split = self._players[who], False
        try:
            # A memory would never recover from such an observation.
            if player.memory_size and any(faults.get(row, "").startswith(_UNUSABLE) for row in rows):
                raise HandrailError("the policy was not shown it")
            answer = self._answer(who, observations, rows, masks)
        except Exception as error:  # The user's code may raise anything.
            if self.parts.resting_action is None:
                raise
            answer, is_split = _Answer([None] * len(rows), dict.fromkeys(rows, first_line(error))), len(rows) > 1
        if is_split:
            singly = [self._ask(who, observations, [row], masks, faults) for row in rows]
            return _Answer([each.actions[0] for each in singly], dict(ChainMap(*(each.problems for each in singly))))
        for place, row in enumerate(rows) if answer.problems else ():
            if row in answer.problems:
                answer.problems[row] = answer.problems[row].replace("the policy", ("the policy", "the fallback")[who])
                if self.parts.resting_action is None:
                    raise HandrailError(answer.problems[row])
                answer.actions[place] = self._resting_action(masks, row)
        return answer

    def _answer(self, who: int, observations: Sequence[Any], rows: Sequence[int], masks: Any) -> _Answer:
        player, edits, problems = self._players[who], self.parts.edits, {}
        chosen = slice(None) if len(rows) == len(observations) else rows
        batch = player.batch_of([observations[row] for row in rows])
        allowed = masks[chosen] if masks is not None and player.takes_masks else None
        choice = player.act(batch, self._memories[who][chosen], edits.space, None, allowed)
        if player.memory_size:
            self._memories[who][chosen] = choice.memory
        best = None if choice.scores is None else choice.scores.max(axis=1).tolist()
        actions = choice.actions.tolist() if edits.is_choice else list(choice.actions)
        for place, (row, action) in enumerate(zip(rows, actions, strict=True)):
            if best and not math.isfinite(best[place]):
                problems[row] = "the policy answered with NaN or infinity"
            elif not edits.is_valid(action):
                problems[row] = f"the policy chose an action that is not in {edits.space}"
        return _Answer(actions, problems, batch, choice)

    def _resting_action(self, masks: Any, row: int) -> Any:
        return (
            self.parts.resting_action
            if masks is None
            else self.parts.edits.allowed(self.parts.resting_action, masks[row])
        )

    def _scores(
        self, logits: Any, actions: list[Any], choice: Choice | None, masks: Any
    ) -> tuple[list[list[float]], list[int]]:
        """For each episode, the scores for calling and for keeping help, and who would give it."""
        if logits is None:
            return [[0.0, 0.0] for _ in actions], [FALLBACK] * len(actions)
        risks = sigmoid(logits)
        if self.parts.fallback:
            return (risks[:, :1] - risks[:, :-3:-1]).tolist(), [FALLBACK] * len(actions)  # Less DELAYED, and FALLBACK.
        edits, edited, own = self.parts.edits, risks[:, FIRST_EDIT:FALLBACK], risks[:, POLICY]
        if masks is not None:
            edited = np.where(masks, edited, 2)
        least, best = edited.min(axis=1), edited.argmin(axis=1)
        if edits.is_choice and choice and choice.scores is not None:  # Of the safe actions, the policy's favourite.
            is_safe = edited <= (least + _NEARLY_AS_SAFE * np.maximum(own - least, 0))[:, None]
            best = np.where(is_safe, choice.scores, -np.inf).argmax(axis=1)
        gains, chosen = (own - least).tolist(), best.tolist()
        if edits.is_choice:
            gains = [
                gain * (edits.apply(edit, action) != int(action))
                for gain, edit, action in zip(gains, chosen, actions, strict=True)
            ]
        return [[each, each] for each in gains], [FIRST_EDIT + each for each in chosen]

    def _take_over(
        self, observations: Sequence[Any], actions: list[Any], actors: list[int], masks: Any, faults: dict[int, str]
    ) -> None:
        parts, helped = self.parts, [row for row, actor in enumerate(actors) if actor == FALLBACK]
        if parts.fallback and (helped or parts.fallback.memory_size):
            # One with a memory watches every step, so that it is ready.
            rows = range(len(actions)) if parts.fallback.memory_size else helped
            answer = self._ask(1, observations, rows, masks, faults)
            for row, action in zip(rows, answer.actions, strict=True):
                if actors[row] == FALLBACK:
                    actions[row] = action
                    if row in answer.problems:
                        faults[row] = ", and ".join(filter(None, [faults.get(row), answer.problems[row]]))
        for row, actor in enumerate(actors):
            if actor >= FIRST_EDIT and row in faults:
                actions[row] = self._resting_action(masks, row)
            elif actor >= FIRST_EDIT:
                edited = parts.edits.apply(actor - FIRST_EDIT, actions[row])
                if masks is not None and not masks[row][actor - FIRST_EDIT]:
                    actors[row] = POLICY
                else:
                    actions[row] = edited

    def choose(
        self, observations: Any, memory: np.ndarray, space: Any, rng: np.random.Generator | None, masks: Any = None
    ) -> Choice:
        if rng is not None:
            raise HandrailError("a guard gives no probabilities to sample from")
        rows = rows_of(self.parts.observation_space, observations)
        with np.errstate(all="ignore"):
            step = self.step(rows, np.flatnonzero(memory[:, 0] == 0).tolist(), masks)
        if self.on_step:
            self.on_step(step)
        return Choice(np.array(step.actions), None, np.ones_like(memory))

    def adapt_to(self, observations: spaces.Space[Any], actions: spaces.Space[Any]) -> None:
        own = self.parts.observation_space
        if (type(observations), observations.shape) != (type(own), own.shape) or describe_space(
            actions
        ) != describe_space(self.parts.edits.space):
            raise HandrailError(
                f"the guard was fitted for {own!s:.80} and {self.parts.edits.space}, "
                f"but the environment has {observations!s:.80} and {actions}"
            )

    def accepts(self, actions: Any) -> bool:
        return True

    def batch_of(self, observations: list[Any]) -> Any:
        return observations

    def fit_one(self, observation: Any) -> np.ndarray:
        return encode(self.parts.observation_space, [observation])[0]

    def _evaluate(self, observations: np.ndarray, memory: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        raise HandrailError(_ONLY_ACTIONS)


def rows_of(space: spaces.Space[Any], batch: Any) -> list[Any]:
    """The single observations in a list, or in a batch as a vector environment gives it."""
    if isinstance(space, spaces.Dict) and isinstance(batch, Mapping):
        columns = (rows_of(part, batch[key]) for key, part in space.items())
        return [dict(zip(space, parts, strict=True)) for parts in zip(*columns, strict=True)]
    if isinstance(space, spaces.Tuple) and isinstance(batch, tuple):
        return list(zip(*(rows_of(*each) for each in zip(space, batch, strict=True)), strict=True))
    return list(batch)
