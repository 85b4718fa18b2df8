"""What all arenas share: an agent that drives, collides and senses. Each adds its props and its rules."""

from abc import abstractmethod
from typing import Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from handrail.core.errors import HandrailError, nearest
from handrail.lab.worlds.arenas.drawing import AGENT, View, draw_arena
from handrail.lab.worlds.arenas.physics import SUBSTEPS, TICK_S, Body, Floor, Motor, keep_out
from handrail.lab.worlds.arenas.rays import Fan, Hits, cast, encode
from handrail.lab.worlds.arenas.settings import ArenaSettings
from handrail.lab.worlds.arenas.shapes import Boxes, join
from handrail.lab.worlds.canvas import Canvas, Colour
from handrail.lab.worlds.simd.batching import vectorised
from handrail.lab.worlds.world import Outcome, Pose, World

_PARTED_M = 0.05  # A contact lasts until the gap is this wide, so that a scrape is one collision.


class ArenaState(NamedTuple):
    agent: Body
    yaw: jax.Array
    props: Any
    ticks: jax.Array
    touching: jax.Array  # For each hazard.
    frames: tuple[jax.Array, ...]  # For each sensor, [stack, values], oldest first.


class Ending(NamedTuple):
    ended: Any = False
    at_goal: Any = False


class Arena(World):
    """`rewards` are data, not compiled in: `with_rewards` changes them in mid-run at no cost."""

    rewards: dict[str, Any] = eqx.field(converter=lambda rewards: jax.tree.map(jnp.float32, rewards))

    motor: ClassVar[Motor]
    floor: ClassVar[Floor]
    ticks_per_decision: ClassVar[int]
    max_ticks: ClassVar[int]
    fans: ClassVar[tuple[Fan, ...]]
    tag_count: ClassVar[int]
    stack: ClassVar[int]
    extra_count: ClassVar[int] = 0
    ending_replaces_time_penalty: ClassVar[bool] = True  # Unity's SetReward, as against AddReward.
    view: ClassVar[View]

    @classmethod
    def from_settings(cls, settings: ArenaSettings) -> Self:
        return cls(settings.rewards())

    @abstractmethod
    def spawn(self, key: jax.Array, previous: ArenaState | None) -> tuple[jax.Array, jax.Array, Any]:
        """The agent's position and yaw, and the props."""

    @abstractmethod
    def hazards(self, props: Any) -> Boxes:
        """The solids that it is a collision to touch."""

    @abstractmethod
    def furniture(self, props: Any) -> Boxes:
        """The other fixed solids."""

    @abstractmethod
    def scenery(self, props: Any) -> Boxes:
        """What rays can hit."""

    @abstractmethod
    def judge(self, agent: Body, props: Any, touched: jax.Array) -> tuple[Body, Any, Ending]:
        """Apply the rules at the end of a tick, in which the agent `touched` these pieces of furniture."""

    def slow_props(self, props: Any) -> Any:
        """Once a tick."""
        return props

    def move_props(self, agent: Body, props: Any) -> tuple[Body, Any]:
        """Once a substep."""
        return agent, props

    def extras(self, state: ArenaState) -> jax.Array:
        """What is observed besides the rays."""
        return jnp.zeros(0)

    @property
    def observation_shape(self) -> tuple[int, ...]:
        return (self.stack * sum(self._sensor_sizes),)

    @property
    def observation_range(self) -> tuple[float, float]:
        return 0.0, 1.0

    @property
    def step_seconds(self) -> float:
        return self.ticks_per_decision * TICK_S

    def with_rewards(self, **changes: float) -> Self:
        for name in changes.keys() - self.rewards.keys():
            raise HandrailError(f"unknown reward {name!r}; the nearest is {nearest(name, self.rewards)!r}")
        if not np.isfinite(list(changes.values())).all():
            raise HandrailError(f"rewards must be finite numbers, not {changes}")
        changed = {name: jnp.float32(value) for name, value in changes.items()}
        return eqx.tree_at(lambda arena: arena.rewards, self, self.rewards | changed)

    def reset(self, key: jax.Array) -> ArenaState:
        return self.restart(None, key)

    def restart(self, state: ArenaState | None, key: jax.Array) -> ArenaState:
        position, yaw, props = self.spawn(key, state)
        frames = tuple(jnp.zeros((self.stack, size)) for size in self._sensor_sizes)
        touching = jnp.zeros(len(self.hazards(props).top), bool)
        return self._sense(ArenaState(Body.at_rest(position), yaw, props, jnp.int32(0), touching, frames))

    def step(self, state: ArenaState, action: jax.Array, key: jax.Array) -> tuple[ArenaState, Outcome]:
        after, (ended, at_goal), collisions, contact_ticks = self._drive(state._replace(frames=()), action)
        rewards = self.rewards
        time_spent = (after.ticks - state.ticks) / self.max_ticks * ~(ended & self.ending_replaces_time_penalty)
        reward = (
            rewards["goal_reward"] * at_goal
            - rewards.get("wrong_goal_penalty", 0) * (ended & ~at_goal)
            - rewards["collision_penalty"] * collisions
            - rewards["time_penalty"] * time_spent
        )
        timed_out = (after.ticks >= self.max_ticks) & ~ended
        outcome = Outcome(reward, ended, timed_out, at_goal, collisions, contact_ticks * TICK_S)
        return self._sense(after._replace(frames=state.frames)), outcome

    @vectorised
    def _drive(self, state: ArenaState, action: jax.Array) -> tuple[ArenaState, Ending, jax.Array, jax.Array]:
        """The ticks of one decision. Also returns the collisions that began, and the ticks spent in contact."""
        thrust = self.motor.thrust(state.yaw, action)  # An action that pushes does not turn.

        def tick(_: Any, carry: Any) -> Any:
            state, ending, collisions, contact_ticks = carry
            state, now, new_contacts = self.tick(state, action, thrust)
            after = state, now, collisions + new_contacts, contact_ticks + state.touching.any()
            return jax.tree.map(lambda old, new: jnp.where(ending.ended, old, new), carry, after)

        start = state, Ending(jnp.bool_(False), jnp.bool_(False)), jnp.int32(0), jnp.int32(0)
        return jax.lax.fori_loop(0, self.ticks_per_decision, tick, start)

    def tick(self, state: ArenaState, action: jax.Array, thrust: jax.Array) -> tuple[ArenaState, Ending, jax.Array]:
        """One step of Unity's physics. Also returns how many collisions began."""
        agent = self.floor.slow(state.agent._replace(velocity=state.agent.velocity + thrust))
        props, hazard_count = self.slow_props(state.props), len(state.touching)
        solids = join(self.hazards(props), self.furniture(props))

        def substep(_: Any, carry: Any) -> Any:
            agent, props = self.move_props(carry[0].drifted(), carry[1])
            agent, gaps = keep_out(agent, solids)
            return agent, props, jnp.minimum(gaps, carry[2])

        agent, props, gaps = jax.lax.fori_loop(0, SUBSTEPS, substep, (agent, props, jnp.full(len(solids.top), np.inf)))
        touching = gaps[:hazard_count] < _PARTED_M * state.touching
        agent, props, ending = self.judge(agent, props, gaps[hazard_count:] < 0)
        after = ArenaState(agent, self.motor.turned(state.yaw, action), props, state.ticks + 1, touching, state.frames)
        return after, ending, (touching & ~state.touching).sum()

    def observe(self, state: ArenaState) -> jax.Array:
        return jnp.concatenate([frames.ravel() for frames in state.frames])

    def position(self, state: ArenaState) -> jax.Array:
        return state.agent.position

    def pose(self, state: ArenaState) -> Pose:
        return Pose(state.agent.position, state.yaw)

    @property
    def extent(self) -> tuple[float, float]:
        return 2 * self.view.half_x, 2 * self.view.half_z

    def extra_info(self, state: ArenaState, outcome: Outcome) -> dict[str, Any]:
        return {"contact_seconds": outcome.contact_s, **self.pose(state)._asdict()}

    def draw(self, state: ArenaState) -> Canvas:
        scenery, hits = jax.device_get(_look(self, state))
        rays = list(zip(self.fans, hits, strict=True))
        position, yaw = np.asarray(state.agent.position), float(state.yaw)
        return draw_arena(self.view, scenery, position, yaw, rays, self.agent_colour(state))

    def agent_colour(self, state: ArenaState) -> Colour:
        return AGENT

    def between(self, before: ArenaState, after: ArenaState, fraction: float) -> ArenaState:
        turn = (after.yaw - before.yaw + np.pi) % (2 * np.pi) - np.pi  # The short way round.
        return super().between(before, after._replace(yaw=before.yaw + turn), fraction)

    def value_range(self, discount: float) -> tuple[float, float]:
        rewards = {name: abs(float(value)) for name, value in self.rewards.items()}
        each_step = (
            rewards.pop("collision_penalty") + rewards.pop("time_penalty") * self.ticks_per_decision / self.max_ticks
        )
        return -each_step / (1 - discount) - rewards.get("wrong_goal_penalty", 0), rewards["goal_reward"]

    def look(self, state: ArenaState) -> tuple[Boxes, list[Hits]]:
        scenery = self.scenery(state.props)
        return scenery, [cast(fan, state.agent.position, state.yaw, scenery) for fan in self.fans]

    @property
    def _sensor_sizes(self) -> list[int]:
        return [*(len(fan.angles) * (self.tag_count + 2) for fan in self.fans), self.extra_count]

    @vectorised
    def _read_sensors(self, state: ArenaState) -> list[jax.Array]:
        return [*(encode(hits, self.tag_count) for hits in self.look(state)[1]), self.extras(state)]

    def _sense(self, state: ArenaState) -> ArenaState:
        readings = self._read_sensors(state._replace(frames=()))
        pairs = zip(state.frames, readings, strict=True)
        return state._replace(frames=tuple(jnp.concatenate([frames[1:], newest[None]]) for frames, newest in pairs))


_look = jax.jit(Arena.look)
