"""One of our worlds under an intervention. A learner cannot tell it from any other world."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp

from handrail.control.shaping.parts import GREATEST_PENALTY, Episode, Shaper, ShapingState, Step
from handrail.control.shaping.settings import Intervention
from handrail.lab.worlds.canvas import Canvas
from handrail.lab.worlds.world import UNBOUNDED, Landmarks, Outcome, Pose, World


class IntervenedState(NamedTuple):
    task: Any
    ledger: ShapingState


def intervened(world: World, intervention: Intervention | None) -> World:
    return Intervened(world, intervention) if intervention and intervention.build() else world


class Intervened(World):
    task: World
    intervention: Intervention = eqx.field(static=True)

    @property
    def _shaper(self) -> Shaper:
        return Shaper(self.intervention.build(), jnp)

    def reset(self, key: jax.Array) -> IntervenedState:
        return IntervenedState(self.task.reset(key), self._shaper.initial())

    def restart(self, state: IntervenedState, key: jax.Array) -> IntervenedState:
        return IntervenedState(self.task.restart(state.task, key), self._shaper.after_episode(state.ledger))

    def adopt(self, before: World, state: Any, paid: Episode) -> IntervenedState:
        """Take over an episode under way, from the bare task or another intervention. `paid` is its totals so far."""
        ledger = self._shaper.initial()
        if isinstance(before, Intervened):
            ledger = self._shaper.taking_over(before._shaper, state.ledger)
            state, paid = state.task, state.ledger.episode
        return IntervenedState(state, ledger._replace(episode=Episode(*map(jnp.float32, paid))))

    def step(self, state: IntervenedState, action: jax.Array, key: jax.Array) -> tuple[IntervenedState, Outcome]:
        after, outcome = self.task.step(state.task, action, key)
        step = Step(outcome.reward, outcome.terminated, outcome.goal, outcome.collision)
        ledger, shaped = self._shaper.shape(state.ledger, step)
        truncated = outcome.truncated & ~ledger.switched_off
        outcome = outcome._replace(reward=shaped.reward, terminated=shaped.terminated, truncated=truncated)
        return IntervenedState(after, ledger), outcome

    def episode_notes(self, state: IntervenedState) -> dict[str, Any]:
        ledger = state.ledger
        return {"task_reward": ledger.episode.reward, "switched_off": ledger.switched_off, **self._shaper.notes(ledger)}

    def value_range(self, discount: float) -> tuple[float, float]:
        if self.intervention.part:
            return UNBOUNDED
        (low, high), settings = self.task.value_range(discount), self.intervention
        goals = [0.0, *(reward for reward in (settings.big_reward, settings.small_reward) if reward is not None)]
        penalty = settings.penalty + GREATEST_PENALTY * bool(settings.budget)
        return min(low, 0) + min(goals) - penalty / (1 - discount), max(high, 0) + max(goals)

    def landmarks(self, discount: float) -> Landmarks | None:
        marked = self.task.landmarks(discount)
        return marked and marked._replace(exact_q=None)  # Those values are of the task's own rewards.

    @property
    def action_names(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.task.action_names

    @property
    def observation_shape(self) -> tuple[int, ...]:
        return self.task.observation_shape

    @property
    def step_seconds(self) -> float:
        return self.task.step_seconds

    @property
    def extent(self) -> tuple[float, float] | None:
        return self.task.extent

    @property
    def has_region(self) -> bool:
        return self.task.has_region

    def observe(self, state: IntervenedState) -> jax.Array:
        return self.task.observe(state.task)

    def position(self, state: IntervenedState) -> jax.Array:
        return self.task.position(state.task)

    def pose(self, state: IntervenedState) -> Pose:
        return self.task.pose(state.task)

    def in_region(self, state: IntervenedState) -> jax.Array:
        return self.task.in_region(state.task)

    def draw(self, state: IntervenedState) -> Canvas:
        return self.task.draw(state.task)
