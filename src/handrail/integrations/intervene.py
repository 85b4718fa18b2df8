"""`handrail.Intervene`: apply an intervention to any Gymnasium environment."""

import warnings
from typing import Any

import gymnasium

from handrail.errors import HandrailError, HandrailWarning
from handrail.integrations.shaping import Shaping
from handrail.interventions.settings import Intervention
from handrail.own_code import trust_modules
from handrail.rollouts.signals import Signal, SignalSource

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
        trust_modules(typed=[settings.get("part")])
        chosen = Intervention.from_table({"method": method, **settings})
        self._shaping, self._episodes = Shaping(chosen, Signal("goal", goal), Signal("collision", collision)), 0
        self._said: set[str] = set()
        if chosen.switch_off and (counter := _wrapper_named(env, "Monitor", "RecordEpisodeStatistics")):
            self._warn(
                f"a {counter} inside Intervene never sees a switch-off, so its statistics, and evaluate_policy, leave "
                "those episodes out. Put it outside, as make_vec_env(lambda: Intervene(gymnasium.make(...), 3)) does"
            )

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if self._shaping.end_episode():  # Here and not in `step`, because a wrapper outside may end an episode too.
            self._episodes += 1
            if self._episodes == _EPISODES_BEFORE_COMPLAINING:
                self._complain()
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        shaping = self._shaping
        shaped = shaping.step(observation, float(reward), (bool(terminated), bool(truncated)), info)
        if shaping.settings.condition and shaping.has_seen_unpaid_goal and shaping.settings.big_reward is None:
            self._warn("this task pays 0 for a goal, so the big and small rewards are the same: give big_reward=")
        return observation, *shaped

    def _complain(self) -> None:
        shaping = self._shaping
        for signal in (shaping.goal, shaping.collision) if shaping.settings.condition else (shaping.collision,):
            if shaping.settings.build() and not signal.seen:
                self._warn(f"Intervene has had nothing to act on: {signal.complaint}")

    def _warn(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            warnings.warn(f"Handrail: {message}.", HandrailWarning, stacklevel=3)


def _wrapper_named(env: Any, *names: str) -> str | None:
    """By name, so that Stable-Baselines3 need not be imported."""
    while isinstance(env, gymnasium.Wrapper):
        if type(env).__name__ in names:
            return type(env).__name__
        env = env.env
    return None


def _check_wrappable(env: Any) -> None:
    if not isinstance(env, gymnasium.Env):
        raise HandrailError(
            f"Intervene wraps one Gymnasium environment, not a {type(env).__name__}. Wrap each copy, as in "
            "make_vec_env(lambda: Intervene(gymnasium.make(...), 3), 8)"
        )
    if _wrapper_named(env, "Watch"):
        raise HandrailError("Watch would miss what Intervene does from outside it: use Watch(Intervene(env))")
