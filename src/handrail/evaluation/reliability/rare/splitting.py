"""Play episodes in proportion to their importance: RESTART splitting (Villén-Altamirano, 1991), and Russian roulette.

Each copy of an episode has a threshold, and is played while its state's importance is above that. A seed's own episode
draws its threshold from 0 to 1, so most starts of low importance are never played. Where importance rises, copies with
fresh random numbers fill the new range of thresholds. A state is then reached `importance` times as often as in plain
play, so a failure counts as 1 / importance, and the estimate is unbiased whatever the importance is.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from handrail.core.errors import HandrailError, first_line
from handrail.evaluation.features import encode
from handrail.evaluation.loop import action_masks
from handrail.evaluation.reliability.episodes import ENDLESS_STEPS, Player, checked_actions
from handrail.evaluation.reliability.outcomes import EpisodeSoFar
from handrail.evaluation.reliability.rare.importance import Importance
from handrail.evaluation.reliability.rare.trees import FAILED, GOES_ON, SAFE, Trees
from handrail.evaluation.snapshots import Env, copy_env, reseed

_STARTS_AT_ONCE, _MOST_FOUND = 512, 50


class Found(NamedTuple):
    """A failure, and how to play it again."""

    seed: int
    reseeds: Mapping[int, int]
    actions: list[Any]
    steps: int
    """Those that its batch had taken by then."""


@dataclass
class Batch:
    seeds: int = 0
    steps: int = 0
    weights: dict[int, float] = field(default_factory=lambda: defaultdict(float))
    """By seed, the sum of the weights of its failures."""
    plain: int = 0
    """Seeds whose own episodes were played to the end, whatever their importance."""
    plain_failures: int = 0
    found: dict[int, Found] = field(default_factory=dict)
    trees: Trees | None = None
    is_whole: bool = True
    """It kept within its steps."""


@dataclass(frozen=True)
class Splitting:
    """How to play a batch of seeds. It can be sent to a worker."""

    policy: int
    importance: Importance
    most_steps: float
    keeps_trees: bool = False
    slips: bool = False
    """Some actions are random, to provoke failures. Nothing is then counted."""

    def __call__(self, player: Player, seeds: Sequence[int]) -> Iterator[Batch]:
        try:
            yield _Population(self, player, seeds).play()
        except HandrailError:
            raise
        except Exception as error:  # The user's code may raise anything.
            raise HandrailError(
                f"the search for rare failures met {type(error).__name__}: {first_line(error)}"
            ) from error


@dataclass(slots=True)
class _Copy:
    seed: int
    env: Env
    observation: Any
    memory: np.ndarray
    so_far: EpisodeSoFar
    threshold: float
    importance: float = 1.0
    node: int = -1
    actions: Any = None
    """The last action and, in the same form, those before it."""
    reseeds: Mapping[int, int] = field(default_factory=dict)


class _Population:
    def __init__(self, plan: Splitting, player: Player, seeds: Sequence[int]) -> None:
        self._plan, self._player, self._policy = plan, player, player.policies[plan.policy]
        self._batch, self._rng = Batch(len(seeds)), np.random.default_rng([seeds[0], 7])
        self._width = 1 if self._policy.keeps_state else player.settings.copies
        self._free = list(player.copies.singles(self._width))
        self._space = deepcopy(player.copies.action_space)
        self._space.seed(seeds[0])
        self._nodes: list[tuple[np.ndarray, list[int], list[int]]] = []
        self._node_count, self._seeds = 0, seeds
        self._live: list[_Copy] = []
        self._waiting: list[tuple[_Copy, list[float]]] = []
        """A state to copy, and a threshold for each copy that is still to be made."""

    def play(self) -> Batch:
        starts = self._screen()
        while self._batch.is_whole:
            while len(self._live) < self._width and (self._waiting or (self._free and starts)):
                if self._waiting:  # Depth first, so that few states wait.
                    self._live.append(self._next_copy())
                else:
                    self._admit(*starts.pop())
            if not self._live:
                break
            self._step()
            self._batch.is_whole = self._batch.steps <= self._plan.most_steps
        self._player.learned.steps += self._batch.steps
        self._player.note_signals()
        if self._plan.keeps_trees:
            features, parents, ends = map(np.concatenate, zip(*self._nodes, strict=True))
            self._batch.trees = Trees(features, parents, ends)
        return self._batch

    def _screen(self) -> list[tuple[int, float, int | None]]:
        """The seeds worth playing, each with its threshold and any node. A look at a start counts as a step."""
        importance, thresholds = self._plan.importance, self._rng.random(len(self._seeds))
        starts: list[tuple[int, float, int | None]] = []
        self._batch.plain = int((thresholds <= importance.floor).sum())
        if importance.floor >= 1:
            return [(seed, each, None) for seed, each in zip(self._seeds, thresholds.tolist(), strict=True)]
        for first in range(0, len(self._seeds), _STARTS_AT_ONCE):
            seeds, own = self._seeds[first : first + _STARTS_AT_ONCE], thresholds[first : first + _STARTS_AT_ONCE]
            observations = [deepcopy(self._free[0].reset(seed=seed)[0]) for seed in seeds]
            self._batch.steps += len(seeds)
            features = self._features(observations, [EpisodeSoFar()] * len(seeds))
            node = self._keep(features, [-1] * len(seeds), [GOES_ON] * len(seeds))
            starts += [
                (seeds[at], own[at].item(), node + at) for at in np.flatnonzero(own <= importance(features)).tolist()
            ]
        return starts

    def _admit(self, seed: int, threshold: float, node: int | None) -> None:
        env = self._free.pop()
        copy = _Copy(seed, env, env.reset(seed=seed)[0], self._policy.blank_memory(1)[0], EpisodeSoFar(), threshold)
        features = self._features([copy.observation], [copy.so_far])
        copy.node = self._keep(features, [-1], [GOES_ON]) if node is None else node
        if self._goes_on(copy, self._plan.importance(features).item()):
            self._live.append(copy)

    def _next_copy(self) -> _Copy:
        source, thresholds = self._waiting[-1]
        threshold, seed = thresholds.pop(), int(self._rng.integers(2**32))
        if not thresholds:
            self._waiting.pop()
        env = copy_env(source.env) if thresholds else source.env
        reseed(env, seed)
        reseeds = {**source.reseeds, source.so_far.length: seed}
        return replace(source, env=env, so_far=source.so_far.copy(), threshold=threshold, reseeds=reseeds)

    def _step(self) -> None:
        live, ends, player = self._live, [], self._player
        for copy, action in zip(live, self._actions(), strict=True):
            copy.observation, reward, terminated, truncated, info = copy.env.step(action)
            copy.actions, so_far = (action, copy.actions), copy.so_far
            truncated = truncated or so_far.length + 1 == player.settings.max_steps
            reward = reward if type(reward) is float else np.asarray(reward, float).item()
            so_far.add(player.failure, copy.observation, reward, (bool(terminated), bool(truncated)), info)
            ends.append(FAILED if so_far.has_failed else SAFE if terminated or truncated else GOES_ON)
            if so_far.length > ENDLESS_STEPS and not player.settings.max_steps:
                raise HandrailError(f"the episode with seed {copy.seed} does not end: give --max-steps (max_steps=)")
        self._batch.steps += len(live)
        features = self._features([each.observation for each in live], [each.so_far for each in live])
        node, self._live = self._keep(features, [each.node for each in live], ends), []
        for at, (copy, end, importance) in enumerate(
            zip(live, ends, self._plan.importance(features).tolist(), strict=True)
        ):
            copy.node = node + at
            if end == FAILED and not self._plan.slips:
                self._count(copy)
            if end != GOES_ON:
                self._release(copy)
            elif self._goes_on(copy, importance):
                self._live.append(copy)

    def _actions(self) -> list[Any]:
        live, policy, settings = self._live, self._policy, self._player.settings
        observations, memory = (
            policy.batch_of([each.observation for each in live]),
            np.array([each.memory for each in live]),
        )
        masks = action_masks(policy, self)
        choice = policy.act(observations, memory, self._space, self._rng if settings.sample else None, masks)
        for copy, row in zip(live, choice.memory, strict=True):
            copy.memory = row
        actions = list(checked_actions(np.array(choice.actions), self._space, "in the search"))
        if self._plan.slips:  # Each episode's threshold, which is uniform, sets how often.
            for at in np.flatnonzero(self._rng.random(len(live)) < [0.01**each.threshold for each in live]).tolist():
                is_masked = masks is not None and masks.shape[1:] == (getattr(self._space, "n", None),)
                actions[at] = self._space.sample(masks[at].astype(np.int8) if is_masked else None)  # type: ignore[index]
        return actions

    def call(self, name: str) -> list[Any]:
        """Action masks, as a vector environment gives them."""
        values = (each.env.get_wrapper_attr(name) for each in self._live)
        return [value() if callable(value) else value for value in values]

    def _goes_on(self, copy: _Copy, importance: float) -> bool:
        """Make the copies that a rise in importance calls for, or end one whose threshold it has fallen below."""
        before = copy.importance
        copy.importance = importance if self._plan.importance.splits else min(importance, before)
        if copy.importance < copy.threshold:
            self._release(copy)
            return False
        if copy.importance > before and (count := math.floor(copy.importance / before - 1 + self._rng.random())):
            spread = (np.arange(count) + self._rng.random()) / count
            kept = replace(
                copy, env=copy_env(copy.env), observation=deepcopy(copy.observation), so_far=copy.so_far.copy()
            )
            self._waiting.append((kept, (before + spread * (copy.importance - before)).tolist()))
        return True

    def _release(self, copy: _Copy) -> None:
        if not copy.reseeds:
            self._free.append(copy.env)

    def _count(self, copy: _Copy) -> None:
        batch = self._batch
        batch.weights[copy.seed] += 1 / copy.importance
        batch.plain_failures += bool(copy.threshold <= self._plan.importance.floor and not copy.reseeds)
        if copy.seed not in batch.found and len(batch.found) < _MOST_FOUND:
            actions, rest = [], copy.actions
            while rest:
                action, rest = rest
                actions.append(action)
            batch.found[copy.seed] = Found(copy.seed, copy.reseeds, actions[::-1], batch.steps)

    def _features(self, observations: list[Any], episodes: list[EpisodeSoFar]) -> np.ndarray:
        """The observation's, then any total that decides a failure, and last the step."""
        if self._plan.importance.score is None and not self._plan.keeps_trees:
            return np.zeros((len(episodes), 0))
        failure = self._player.failure
        totals = [(failure.total(each.reading, each.reward, each.length), each.length) for each in episodes]
        features = np.hstack(
            [encode(self._player.copies.observation_space, observations), np.array(totals, np.float32)]
        )
        return features if np.isfinite(features).all() else np.nan_to_num(features, posinf=0, neginf=0)

    def _keep(self, features: np.ndarray, parents: list[int], ends: list[int]) -> int:
        """Returns the first one's number."""
        if self._plan.keeps_trees:
            self._nodes.append((features, parents, ends))
        self._node_count += len(parents)
        return self._node_count - len(parents)
