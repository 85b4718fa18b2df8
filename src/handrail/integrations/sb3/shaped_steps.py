"""An intervention on a vector environment that is already in use."""

from typing import Any

from stable_baselines3.common.vec_env import VecEnvWrapper

from handrail.control.shaping.settings import Intervention
from handrail.core.signals import Signal, copy_of
from handrail.integrations.shaping import Shaping


class ShapedSteps:
    """Stands in for `step_wait` of the innermost environments.

    A wrapper would not do: a rollout under way holds the unwrapped ones, and a switch-off has to restart a
    copy underneath any frame stack or normaliser.
    """

    def __init__(self, settings: Intervention, goal: Signal, collision: Signal, copies: int) -> None:
        self.settings = settings
        self._copies = [Shaping(settings, goal, collision) for _ in range(copies)]

    def take_over(self, before: "ShapedSteps") -> None:
        for shaping, earlier in zip(self._copies, before._copies, strict=False):  # A later `learn` may have more.
            shaping.take_over(earlier)

    def attach(self, environments: Any) -> None:
        self._environments = _innermost(environments)
        self._environments.step_wait = self

    def __call__(self) -> Any:
        environments = self._environments
        observations, rewards, dones, infos = type(environments).step_wait(environments)
        infos, rewards = list(infos), rewards.astype("float32")
        for copy, (shaping, info) in enumerate(zip(self._copies, infos, strict=True)):
            was_done, timed_out = bool(dones[copy]), bool(dones[copy] and info.get("TimeLimit.truncated"))
            reached = info.get("terminal_observation", copy_of(observations, copy))
            rewards[copy], terminated, truncated, infos[copy] = shaping.step(
                reached, float(rewards[copy]), (was_done and not timed_out, timed_out), info
            )
            dones[copy], infos[copy]["TimeLimit.truncated"] = terminated or truncated, truncated
            if dones[copy]:
                shaping.end_episode()
            if terminated and not was_done:
                infos[copy]["terminal_observation"] = _swap(observations, copy, self._restart(copy))
        return observations, rewards, dones, infos

    def _restart(self, copy: int) -> Any:
        ((observation, _),) = self._environments.env_method("reset", indices=copy)
        return observation


def detach_shaping(environments: Any) -> None:
    innermost = _innermost(environments)
    if isinstance(vars(innermost).get("step_wait"), ShapedSteps):
        del innermost.step_wait


def _innermost(environments: Any) -> Any:
    while isinstance(environments, VecEnvWrapper):
        environments = environments.venv
    return environments


def _swap(observations: Any, copy: int, new: Any) -> Any:
    """Put `new` in one copy's place, and return what was there."""
    if isinstance(observations, dict):
        return {key: _swap(part, copy, new[key]) for key, part in observations.items()}
    old, observations[copy] = observations[copy].copy(), new
    return old
