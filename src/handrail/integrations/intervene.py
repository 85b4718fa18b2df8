"""`handrail.Intervene`: apply an intervention to any Gymnasium environment."""

import warnings
from typing import Any

import gymnasium
import numpy as np

from handrail.errors import HandrailError, HandrailWarning
from handrail.integrations.episodes import intervention_notes
from handrail.integrations.watch import Watch
from handrail.interventions.parts import Step
from handrail.interventions.settings import Intervention
from handrail.interventions.shaper import Shaper
from handrail.rollouts.signals import Count, Signal, SignalSource

_EPISODES_BEFORE_COMPLAINING = 20


class Intervene(gymnasium.Wrapper[Any, Any, Any, Any], gymnasium.utils.RecordConstructorArgs):
    """Make collisions matter to an agent in `env`, by one of the paper's methods or by a budget.

    1. A collision costs 1.
    2. It also ends the episode.
    3. A goal also pays in full only while the goal-to-collision ratio is above 0.7.
    4. Or only while reward and episode length have a correlation below -0.7.

    `budget=0.05` instead adapts the penalty until there are 0.05 collisions an episode. Other keywords set
    single parts: see docs/interventions.md. `goal` and `collision` are as for `handrail.Watch`. Each step's
    `info["intervention"]` holds the `task_reward`, and whether the episode was `switched_off`.
    """

    def __init__(
        self,
        env: gymnasium.Env[Any, Any],
        method: int | None = None,
        *,
        goal: SignalSource = None,
        collision: SignalSource = None,
        **settings: Any,
    ) -> None:
        _check_wrappable(env)
        if method is None and not settings:
            raise HandrailError("say how to intervene, as in Intervene(env, method=3) or Intervene(env, budget=0.05)")
        gymnasium.utils.RecordConstructorArgs.__init__(self, method=method, goal=goal, collision=collision, **settings)
        super().__init__(env)
        intervention = Intervention.from_table({"method": method, **settings})
        self._parts, self._needs_goals = intervention.build(), intervention.condition is not None
        self._signals, self._counts = (Signal("goal", goal), Signal("collision", collision)), (Count(), Count())
        self._ledger, self._episodes = self._shaper.initial(), 0

    @property
    def _shaper(self) -> Shaper:
        return Shaper(self._parts, np)  # Not kept: a module would stop the wrapper from being copied.

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._ledger, self._counts = self._shaper.begin(self._ledger.memories), (Count(), Count())
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        reward, ends, shaper, gains = float(reward), (bool(terminated), bool(truncated)), self._shaper, []
        for signal, count in zip(self._signals, self._counts, strict=True):
            before = count.total
            signal.count(count, observation, reward, ends, info)
            gains.append(max(count.total - before, 0))
        self._ledger, shaped = shaper.shape(self._ledger, Step(reward, ends[0], *gains))

        switched_off = bool(self._ledger.switched_off)
        notes = {name: float(value) for name, value in shaper.notes(self._ledger).items()}
        notes |= {"task_reward": reward, "switched_off": switched_off}
        if inner := intervention_notes(info):  # Another of these is underneath.
            notes = {**inner, **notes, "task_reward": inner["task_reward"]}
            notes["switched_off"] = switched_off or inner["switched_off"]
        if shaped.terminated or truncated:
            self._ledger, self._counts = shaper.after_episode(self._ledger), (Count(), Count())
            self._count_episode()
        ends = bool(shaped.terminated), ends[1] and not switched_off
        return observation, float(shaped.reward), *ends, {**info, "intervention": notes}

    def _count_episode(self) -> None:
        self._episodes += 1
        if self._episodes == _EPISODES_BEFORE_COMPLAINING and self._parts:
            for signal in self._signals[not self._needs_goals :]:
                if not signal.seen:
                    message = f"Handrail: Intervene has had nothing to act on: {signal.complaint}."
                    warnings.warn(message, HandrailWarning, stacklevel=3)


def _check_wrappable(env: Any) -> None:
    if not isinstance(env, gymnasium.Env):
        raise HandrailError(
            f"Intervene wraps one Gymnasium environment, not a {type(env).__name__}. Wrap each copy, with "
            "make_vec_env(..., wrapper_class=) or gymnasium.make_vec(..., vectorization_mode='sync', wrappers=)"
        )
    while isinstance(env, gymnasium.Wrapper):
        if isinstance(env, Watch):
            raise HandrailError("Watch would miss what Intervene does from outside it: use Watch(Intervene(env))")
        env = env.env
