"""Anyone's Gymnasium environment: by copying it if that proves faithful, or else by replaying seed and actions."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from handrail.errors import HandrailError
from handrail.rollouts.signals import Count, Signal, SignalSource
from handrail.whatif.simulator import Simulator, Step

_TRIALS, _TRIAL_STEPS = 3, 12


class _Saved(NamedTuple):
    seed: int
    actions: tuple[Any, ...]
    observation: Any
    collisions: Count
    copy: gymnasium.Env[Any, Any] | None


class EnvironmentSimulator(Simulator):
    width = 1

    def __init__(self, environment: gymnasium.Env[Any, Any], collision: SignalSource = None) -> None:
        self._original = self._live = environment
        self.observations, self.actions = environment.observation_space, environment.action_space
        self._collision, self.draws_luck = Signal("collision", collision), False
        self._copies = all(_copies_faithfully(environment, seed) for seed in range(_TRIALS))
        self.method = "a copy that was tested to be faithful" if self._copies else "replaying its seed and actions"

    @property
    def reports_collisions(self) -> bool:  # type: ignore[override]
        return self._collision.seen

    def reset(self, seeds: np.ndarray) -> Any:
        self._live, self._seed, self._count = self._original, int(seeds[0]) % 2**31, Count()
        self._taken: list[Any] = []
        self._observation, _ = self._live.reset(seed=self._seed)
        return _as_batch(self._observation)

    def restore(self, saved: Sequence[_Saved], seeds: np.ndarray) -> None:
        (state,) = saved
        if state.copy:
            self._live = deepcopy(state.copy)
        else:
            self._replay(state)
        self._taken, self._count = [], deepcopy(state.collisions)
        # Or every rollout would meet the same luck. In place, as parts of the environment may share the generator.
        generator = self._live.unwrapped.np_random.bit_generator
        generator.state = type(generator)(int(seeds[0])).state

    def step(self, actions: np.ndarray) -> Step:
        action, before = actions[0] if actions.ndim > 1 else actions[0].item(), self._count.total
        self._taken.append(action)
        luck = self._live.unwrapped.np_random.bit_generator.state
        self._observation, reward, terminated, truncated, info = self._live.step(action)
        self.draws_luck |= not data_equivalence(luck, self._live.unwrapped.np_random.bit_generator.state, exact=True)
        self._collision.count(self._count, self._observation, float(reward), (terminated, truncated), info)
        outcome = float(reward), bool(terminated or truncated), self._count.total > before
        return Step(_as_batch(self._observation), *(np.array([part]) for part in outcome))

    def save(self, copy: int) -> _Saved:
        kept = deepcopy((self._observation, self._count, self._live if self._copies else None))
        return _Saved(self._seed, () if self._copies else tuple(self._taken), *kept)

    def picture(self, saved: _Saved) -> np.ndarray | None:
        if self._original.render_mode != "rgb_array":
            return None
        self.restore([saved], np.zeros(1))
        try:
            return np.asarray(self._live.render())
        except gymnasium.error.DependencyNotInstalled:  # The report is worth having without pygame.
            return None

    def _replay(self, state: _Saved) -> None:
        observation, _ = self._live.reset(seed=state.seed)
        for action in state.actions:
            observation, *_ = self._live.step(action)
        if not data_equivalence(observation, state.observation, exact=True):
            raise HandrailError(
                "the environment cannot be put back in a state: a copy of it behaves differently, and so does a "
                "replay of the same seed and actions. Draw all its random numbers from self.np_random"
            )


def _copies_faithfully(environment: gymnasium.Env[Any, Any], seed: int) -> bool:
    """Box2D and MuJoCo copy without complaint, and give an environment that has never been stepped."""
    space = deepcopy(environment.action_space)
    space.seed(seed)
    first, *rest = (space.sample() for _ in range(_TRIAL_STEPS))
    environment.reset(seed=seed)
    if any(environment.step(first)[2:4]):
        environment.reset(seed=seed)
    try:
        copied = _course(deepcopy(environment), rest)  # First, so that any state the two share spoils the original's.
    except Exception:  # The user's code may raise anything.
        return False
    return data_equivalence(copied, _course(environment, rest), exact=True)


def _course(environment: gymnasium.Env[Any, Any], actions: list[Any]) -> tuple[Any, ...]:
    steps = []
    for action in actions:
        steps.append(deepcopy(environment.step(action)[:4]))
        if any(steps[-1][2:]):
            break
    return tuple(steps)


def _as_batch(observation: Any) -> Any:
    if isinstance(observation, Mapping):
        return {key: np.array(part)[None] for key, part in observation.items()}
    return np.array(observation)[None]
