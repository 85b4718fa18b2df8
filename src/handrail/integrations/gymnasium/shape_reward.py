"""`handrail.ShapeReward`: shape the rewards of any Gymnasium environment."""

import warnings
from typing import Any, Literal

import gymnasium

from handrail.control.shaping.settings import Intervention
from handrail.core.errors import HandrailError, HandrailWarning
from handrail.core.signals import Signal, SignalSource, signal_sources
from handrail.core.user_code import trust_modules
from handrail.evaluation.environments import wrappers_of
from handrail.integrations.shaping import Shaping

_EPISODES_BEFORE_COMPLAINING = 20


class ShapeReward(gymnasium.Wrapper[Any, Any, Any, Any], gymnasium.utils.RecordConstructorArgs):
    """Make failures matter to an agent, by a penalty that adapts to a budget or by a method of Rosser et al. (2022).

    Each step's `info["intervention"]` holds the `task_reward`, and whether the episode was `switched_off`.

    Args:
        env: One environment. Wrap each copy of a vector one.
        method: 1: a collision costs 1. 2: it also ends the episode. 3: a goal also pays in full only while the
            GC ratio is above 0.7. 4: or only while reward and episode length correlate below -0.7. A method fills
            in the settings below.
        success: What counts as a goal, as for `RecordRun`.
        failure: What counts as a collision, likewise.
        budget: The mean collisions an episode that you accept. The penalty adapts until it is met.
        budget_rate: The most that one episode moves the log of that penalty. 0.02 by default.
        budget_start: Where that penalty starts. 0.01 by default.
        budget_ceiling: The most that it may be, in steps' worth of the task's reward. Try a good episode's length.
        penalty: A fixed cost for each collision.
        switch_off: Whether a collision terminates the episode.
        condition: `"gc"` or `"correlation"`: what decides the reward for a goal.
        threshold: The level of the condition that earns the big reward.
        direction: `"above"` or `"below"` that level.
        window: The episodes that the condition looks back over.
        big_reward: By default, what the task pays for the step.
        small_reward: By default, a hundredth of the big one.
        part: Your own `module:Class`, a `handrail.extend.Part`, applied after the others.
        goal: Another name for `success`.
        collision: Another name for `failure`.

    Example:
        >>> env = handrail.ShapeReward(gymnasium.make("CartPole-v1"), penalty=5, failure=lambda *step: True)
        >>> _ = env.reset(seed=0)
        >>> _, reward, _, _, info = env.step(0)
        >>> reward, info["intervention"]["task_reward"]
        (-4.0, 1.0)
    """

    def __init__(
        self,
        env: gymnasium.Env[Any, Any],
        method: int | None = None,
        *,
        success: SignalSource = None,
        failure: SignalSource = None,
        budget: float | None = None,
        budget_rate: float | None = None,
        budget_start: float | None = None,
        budget_ceiling: float | None = None,
        penalty: float | None = None,
        switch_off: bool | None = None,
        condition: Literal["gc", "correlation"] | None = None,
        threshold: float | None = None,
        direction: Literal["above", "below"] | None = None,
        window: int | None = None,
        big_reward: float | None = None,
        small_reward: float | None = None,
        part: str | None = None,
        goal: SignalSource = None,
        collision: SignalSource = None,
    ) -> None:
        settings = Intervention.given_in(locals())
        _check_wrappable(env)
        if not settings:
            raise HandrailError("say how to shape, as in ShapeReward(env, method=3) or ShapeReward(env, budget=0.05)")
        success, failure = signal_sources(success, failure, goal, collision)
        gymnasium.utils.RecordConstructorArgs.__init__(self, success=success, failure=failure, **settings)
        super().__init__(env)
        trust_modules(typed=[part])
        chosen = Intervention.from_table(settings)
        self._shaping, self._episodes = Shaping(chosen, Signal("goal", success), Signal("collision", failure)), 0
        self._said: set[str] = set()
        if chosen.switch_off and (counter := _wrapper_named(env, "Monitor", "RecordEpisodeStatistics")):
            self._warn(
                f"a {counter} inside ShapeReward never sees a switch-off, so its statistics, and evaluate_policy, "
                "leave those episodes out. Put it outside, as "
                "make_vec_env(lambda: ShapeReward(gymnasium.make(...), 3)) does"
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
                self._warn(f"ShapeReward has had nothing to act on: {signal.complaint}")

    def _warn(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            warnings.warn(f"Handrail: {message}.", HandrailWarning, stacklevel=3)


def _wrapper_named(env: Any, *names: str) -> str | None:
    """By name, so that Stable-Baselines3 need not be imported."""
    return next((type(each).__name__ for each in wrappers_of(env) if type(each).__name__ in names), None)


def _check_wrappable(env: Any) -> None:
    if not isinstance(env, gymnasium.Env):
        raise HandrailError(
            f"ShapeReward wraps one Gymnasium environment, not a {type(env).__name__}. Wrap each copy, as in "
            "make_vec_env(lambda: ShapeReward(gymnasium.make(...), 3), 8)"
        )
    if _wrapper_named(env, "RecordRun"):
        raise HandrailError(
            "RecordRun would miss what ShapeReward does from outside it: use RecordRun(ShapeReward(env))"
        )


Intervene = ShapeReward  # A saved EnvSpec may name it so.
