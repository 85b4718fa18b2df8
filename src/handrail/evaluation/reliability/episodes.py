"""Play seeded episodes, several at a time, and say how each ended."""

import math
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from handrail.core.errors import HandrailError, first_line
from handrail.core.signals import SignalSource
from handrail.evaluation.environments import check_fit, is_real_highway
from handrail.evaluation.loop import Decision, run_policy
from handrail.evaluation.reliability.copies import EnvCopies, Step, open_copies
from handrail.evaluation.reliability.disturbances import Disturbance, features_of, with_parameter
from handrail.evaluation.reliability.outcomes import Outcome, Reading
from handrail.evaluation.reliability.settings import EvaluationSettings
from handrail.io.cases import Stress
from handrail.io.policies import Policy

ENDLESS_STEPS = 100_000
MAX_FEATURES = 1000
"""A larger observation is an image, whose single numbers say nothing."""

_CHECKED_STEPS = 100


class Setup(NamedTuple):
    """All that a worker needs."""

    policies: Sequence[Policy]
    env: Any
    success: SignalSource
    failure: SignalSource
    settings: EvaluationSettings


class Job(NamedTuple):
    policy: int
    seeds: Sequence[int]
    stress: Stress | None = None
    traces_failures: bool = False
    measures_spread: bool = False
    task: "Callable[[Player, Sequence[int]], Iterable[Any]] | None" = None
    """Plays the seeds in its own way, and gives something for each."""
    reseeds: Mapping[int, int] = {}
    """After this many steps, the environment's generators take this seed."""


@dataclass
class Trace:
    """An episode's steps, or its first `limit`."""

    limit: float = math.inf
    actions: list[Any] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    observation_means: list[float] = field(default_factory=list)

    def departure_from(self, other: "Trace") -> int | None:
        """The first step at which the two differ by more than rounding, 0 being the reset."""
        own, others = (list(zip(each.observation_means, [0, *each.rewards], strict=False)) for each in (self, other))
        shared = min(len(own), len(others))
        same = np.isclose(own[:shared], others[:shared], rtol=1e-4, atol=1e-6, equal_nan=True).all(axis=1)
        if not same.all():
            return int(same.argmin())
        return None if len(own) == len(others) else shared


@dataclass(slots=True)
class Episode:
    seed: int
    reward: float = 0.0
    length: int = 0
    success: bool = False
    failure: bool = False
    timeout: bool = False
    failed_at: int | None = None
    checksum: int = 0
    """Of its first and last observations."""
    last_features: np.ndarray | None = None
    """What a failure looked like."""
    trace: Trace | None = None
    moments: Any = 0
    """The sums of its features and of their squares, if they were asked for."""

    @property
    def fingerprint(self) -> tuple[float, ...]:
        return self.checksum, self.reward, self.length, self.success, self.failure


@dataclass
class Learned:
    """What playing has shown about the environment."""

    steps: int = 0
    signals: dict[str, str] = field(default_factory=dict)
    """Those of success and failure that it has reported, each with its words."""
    info_keys: set[str] = field(default_factory=set)
    draws_by_seed: bool = False
    """It takes random numbers from a generator that its seed sets."""

    def add(self, other: "Learned") -> None:
        self.steps += other.steps
        self.signals |= other.signals
        self.info_keys |= other.info_keys
        self.draws_by_seed |= other.draws_by_seed


class Player:
    """Plays jobs in this process."""

    def __init__(self, setup: Setup, copies: EnvCopies) -> None:
        self.copies, self.settings, self.learned = copies, setup.settings, Learned()
        self.policies = [each.without_normalisation() if copies.normalises else each for each in setup.policies]
        for policy in self.policies:
            check_fit(policy, copies.observation_space, copies.action_space)
        is_highway = any(map(is_real_highway, copies.singles(1)))  # It reports no success.
        self.success = Outcome("success", setup.success or ("truncated" if is_highway else None))
        self.failure = Outcome("failure", setup.failure)
        self._steps_to_check = _CHECKED_STEPS if self.settings.check_seeds else 0

    def play(self, job: Job) -> Iterator[Episode]:
        """In the order of their seeds, and not as they end: the shortest are often the failures."""
        if job.task:
            yield from job.task(self, job.seeds)
            return
        policy = self.policies[job.policy]
        width = self.width_for(policy)
        for start in range(0, len(job.seeds), width):
            traced = math.inf if job.traces_failures else self._steps_to_check
            episodes = self.play_together(policy, job._replace(seeds=job.seeds[start : start + width]), traced)
            for episode in episodes:
                self._check_seed(episode, job)
                if not (job.traces_failures and episode.failure):
                    episode.trace = None
            yield from episodes

    def width_for(self, policy: Policy) -> int:
        """A policy that samples plays alone, so that its draws depend on the episode's seed and on nothing else."""
        return (self.copies.width or self.settings.copies) if policy.takes_batches and not self.settings.sample else 1

    def play_together(
        self, policy: Policy, job: Job, traced: float = 0, override: Callable[[Decision], None] | None = None
    ) -> list[Episode]:
        rng = np.random.default_rng([job.seeds[0], 1]) if self.settings.sample else None
        with self._round(job, traced, policy.batch_of) as playing:
            memory = policy.blank_memory(len(job.seeds))
            for _ in run_policy(policy, playing, playing.observations, memory, rng, override, needs_scores=False):
                if not playing.live:
                    break
        return playing.episodes

    def repeat(self, job: Job, actions: Sequence[Any], on_step: Callable[[Any], None] | None = None) -> Episode:
        """Take these actions from the job's one seed. `on_step` gets each observation, the first included."""
        with self._round(job, math.inf, list) as playing:
            for action in [*actions, None]:
                if on_step:
                    on_step(playing.true_observations[0])
                if action is None or not playing.live:
                    break
                playing.step([action])
        return playing.episodes[0]

    @contextmanager
    def _round(self, job: Job, traced: float, batch_of: Callable[[list[Any]], Any]) -> Iterator["_Round"]:
        with with_parameter(job.stress, self.copies.singles(len(job.seeds))):
            try:
                yield _Round(self, job, traced, batch_of)
            finally:
                self.note_signals()

    def note_signals(self) -> None:
        seen = (outcome for outcome in (self.success, self.failure) if outcome.is_seen)
        self.learned.signals |= {outcome.name: outcome.words for outcome in seen}

    def _check_seed(self, episode: Episode, job: Job) -> None:
        if self._steps_to_check <= 0 or not episode.trace:
            return
        steps = min(self._steps_to_check, episode.length)
        first = episode.trace
        first = Trace(steps, first.actions[:steps], first.rewards[:steps], first.observation_means[: steps + 1])
        again = self.repeat(job._replace(seeds=[episode.seed]), first.actions)
        assert again.trace
        step = again.trace.departure_from(first)
        if step is None and steps == episode.length and again.failure != episode.failure:
            step = steps
        if step is not None:
            raise HandrailError(
                f"the environment ignores its seed: reset(seed={episode.seed}) and the same actions gave another "
                f"episode, from {f'step {step}' if step else 'the start'}. Call super().reset(seed=seed), and draw "
                "from self.np_random. If it cannot be repeated, add --no-check-seeds (check_seeds=False)"
            )
        self._steps_to_check -= steps
        self.learned.draws_by_seed |= _has_drawn(self.copies.get("np_random")[0], episode.seed)


def _has_drawn(generator: Any, seed: int) -> bool:
    if not isinstance(generator, np.random.Generator):
        return False
    state, fresh = generator.bit_generator.state["state"], np.random.default_rng(seed).bit_generator.state["state"]
    # A PCG64 keeps the increment that its seed gave it.
    return state.get("inc") == fresh["inc"] and state != fresh


class _Round:
    """Episodes that start together, as the vector environment that the episode loop steps."""

    def __init__(self, player: Player, job: Job, traced: float, batch_of: Callable[[list[Any]], Any]) -> None:
        copies, self._player, self._job, self._batch_of = player.copies, player, job, batch_of
        self.single_action_space, self._max_steps = copies.action_space, player.settings.max_steps
        self.episodes = [Episode(seed, trace=Trace(traced) if traced else None) for seed in job.seeds]
        self.live = list(range(len(job.seeds)))
        self._readings = [(Reading(), Reading()) for _ in job.seeds]
        self._reads_every_step = player.success.needs_every_step or player.failure.needs_every_step
        self._disturbances = job.stress and [
            Disturbance(job.stress, seed, copies.observation_space, copies.action_space) for seed in job.seeds
        ]
        self.true_observations = self._ask(copies.reset, job.seeds, "reset")
        self._seen = list(self.true_observations)
        self._steps = 0
        for copy, observation in enumerate(self.true_observations):
            self.episodes[copy].checksum = zlib.crc32(features_of(observation).tobytes())
            self._observe(copy, observation)
        self.observations = batch_of(self._seen)

    def call(self, name: str) -> list[Any]:
        """Action masks. A copy that has ended may allow nothing, and its choice does not matter."""
        masks = self._player.copies.get(name)[: len(self.episodes)]
        return [mask if copy in self.live else np.ones_like(mask) for copy, mask in enumerate(masks)]

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        if self._steps in self._job.reseeds:
            self._player.copies.reseed(self.live, self._job.reseeds[self._steps])
        self._steps += 1
        chosen = checked_actions(actions, self.single_action_space, f"at step {self._steps}")
        applied = {copy: chosen[copy] for copy in self.live}
        for copy in self.live:
            if (trace := self.episodes[copy].trace) and self._steps <= trace.limit:
                trace.actions.append(deepcopy(chosen[copy]))
            if self._disturbances:
                applied[copy] = self._disturbances[copy].act(chosen[copy])
        self._player.learned.steps += self._player.copies.steps_taken_by(len(applied))
        steps = self._ask(self._player.copies.step, applied, "step")
        self.live = [copy for copy, step in zip(self.live, steps, strict=True) if not self._ends(copy, step)]
        if self.live and self._steps == ENDLESS_STEPS and not self._max_steps:
            raise HandrailError(
                f"the episode with seed {self.episodes[self.live[0]].seed} has not ended after {ENDLESS_STEPS:,} "
                "steps: give it a time limit with --max-steps (max_steps=)"
            )
        never = np.zeros(len(self.episodes), bool)  # No copy restarts, so no memory is to be cleared.
        return self._batch_of(self._seen), never, never, never, {}

    def _ask(self, method: Callable[[Any], list[Any]], argument: Any, name: str) -> list[Any]:
        try:
            return method(argument)
        except HandrailError:
            raise
        except Exception as error:  # The user's code may raise anything.
            first, last = self._job.seeds[0], self._job.seeds[-1]
            where = (
                f"the episode with seed {first}" if first == last else f"an episode with a seed from {first} to {last}"
            )
            raise HandrailError(
                f"the environment's {name} raised {type(error).__name__}: {first_line(error)}, in {where}"
            ) from error

    def _observe(self, copy: int, observation: Any) -> None:
        episode, self.true_observations[copy] = self.episodes[copy], observation
        self._seen[copy] = self._disturbances[copy].observe(observation) if self._disturbances else observation
        if episode.trace and episode.length <= episode.trace.limit:
            features = features_of(observation)
            episode.trace.observation_means.append(float(features.sum()) / (len(features) or 1))
        if self._job.measures_spread:
            features = features_of(observation)
            episode.moments += np.array([features, features**2])

    def _ends(self, copy: int, step: Step) -> bool:
        if len(step) != 5:
            raise HandrailError(f"the environment's step gave {len(step)} values, where Gymnasium's gives 5")
        observation, reward, terminated, truncated, info = step
        episode, player = self.episodes[copy], self._player
        reward = float(reward) if type(reward) is not np.ndarray else _single(reward)
        episode.reward += reward
        episode.length += 1
        truncated = truncated or episode.length == self._max_steps
        last_seen = self._seen[copy]
        self._observe(copy, observation)
        if terminated or truncated:  # The policy is still asked about this copy, and may not know a final state.
            self._seen[copy] = last_seen
        if episode.trace and episode.length <= episode.trace.limit:
            episode.trace.rewards.append(reward)
        if info or terminated or truncated or self._reads_every_step:
            (success, failure), ends = self._readings[copy], (bool(terminated), bool(truncated))
            player.success.read(success, episode.length, observation, reward, ends, info)
            player.failure.read(failure, episode.length, observation, reward, ends, info)
            if failure.step == episode.length:
                episode.last_features = features_of(observation)
        if terminated or truncated:
            self._finish(episode, *self._readings[copy], observation, info, is_cut=not terminated)
        return bool(terminated or truncated)

    def _finish(
        self,
        episode: Episode,
        success: Reading,
        failure: Reading,
        observation: Any,
        info: Mapping[str, Any],
        is_cut: bool,
    ) -> None:
        if not math.isfinite(episode.reward):
            raise HandrailError(f"the reward is NaN or infinite in the episode with seed {episode.seed}")
        player, features = self._player, features_of(observation)
        player.learned.info_keys.update(map(str, info))
        episode.checksum = zlib.crc32(features.tobytes(), episode.checksum)
        episode.failure = player.failure.happened(failure, episode.reward, episode.length)
        episode.success = not episode.failure and player.success.happened(success, episode.reward, episode.length)
        episode.timeout = is_cut and not (episode.failure or episode.success)
        if episode.failure:
            episode.failed_at = failure.step or episode.length
        if not episode.failure or len(features) > MAX_FEATURES:
            episode.last_features = None
        elif episode.last_features is None:
            episode.last_features = features


def checked_actions(actions: Any, space: spaces.Space[Any], when: str) -> Any:
    """A policy's batch of actions, as an environment takes them."""
    if not isinstance(actions, np.ndarray):
        return actions
    if actions.dtype.kind == "f" and not np.isfinite(actions).all():
        raise HandrailError(f"the policy answered with NaN or infinity, {when}")
    if not isinstance(space, spaces.Discrete):
        return actions
    chosen = actions.tolist()
    for action in (min(chosen), max(chosen)):
        if not space.start <= action < space.start + space.n:
            raise HandrailError(f"the policy chose action {action}, which is not in the environment's {space}")
    return chosen


def _single(reward: np.ndarray) -> float:
    if reward.size != 1:
        raise HandrailError(f"the environment's reward has shape {list(reward.shape)}, and must be one number")
    return float(reward.item())


@contextmanager
def open_player(setup: Setup) -> Iterator[Player]:
    """Networks get one thread, so that their sums come out the same in every process."""
    with ExitStack() as cleanup:
        if torch := sys.modules.get("torch"):
            cleanup.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        yield Player(setup, cleanup.enter_context(open_copies(setup.env)))
