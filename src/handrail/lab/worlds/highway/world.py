"""The highway's rules."""

import math
import warnings
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from handrail.core.errors import HandrailWarning
from handrail.integrations.highway_env.scenario import Scenario, paper_scenarios
from handrail.integrations.highway_env.settings import ACTION_NAMES, LANE_WIDTH_M
from handrail.lab.worlds.canvas import Canvas
from handrail.lab.worlds.highway.collisions import collide
from handrail.lab.worlds.highway.drawing import draw_highway
from handrail.lab.worlds.highway.drivers import drive
from handrail.lab.worlds.highway.motion import Pose, move, obey, pose_of
from handrail.lab.worlds.highway.observation import observe, seats
from handrail.lab.worlds.highway.settings import HighwaySettings
from handrail.lab.worlds.highway.traffic import EGO, Traffic, draw_traffic, lane_of, place
from handrail.lab.worlds.simd.batching import vectorised
from handrail.lab.worlds.world import Landmarks, Outcome, World


class HighwayState(NamedTuple):
    traffic: Traffic
    decisions: jax.Array
    key: jax.Array  # Shuffles the observation's rows, where that is asked for.


class Highway(World):
    """Drive fast down a straight multi-lane road without touching the slower traffic.

    Observation: a table of the ego vehicle and its four nearest others, each as presence, x, y, vx and
    vy in [-1, 1]. Others are relative to the ego, and unseen beyond 200 m ahead or 10 m behind.
    Actions: left, idle, right, faster, slower; one a second. Cruise speeds are 20, 25 and 30 m/s.
    Reward: 0.4 for speed, 0.1 for keeping right and -1 for a crash, mapped to [0, 1].
    Collision: touching another vehicle, which ends the episode.
    Goal and timeout: lasting 40 seconds without one. `HighwaySettings` changes most of these numbers.
    """

    settings: HighwaySettings = eqx.field(static=True)

    action_names = ACTION_NAMES

    @property
    def observation_shape(self) -> tuple[int, ...]:
        return self.settings.observation.vehicles_count, len(self.settings.observation.features)

    @property
    def observation_range(self) -> tuple[float, float]:
        return -np.inf, np.inf  # As highway-env declares it: Stable-Baselines3 compares spaces on loading.

    @property
    def step_seconds(self) -> float:
        return 1 / self.settings.policy_frequency

    def reset(self, key: jax.Array) -> HighwayState:
        return HighwayState(draw_traffic(self.settings, key), jnp.int32(0), key)

    def from_scenario(self, scenario: Scenario) -> HighwayState:
        """The state in which a scenario begins."""
        scenario.check_lanes(self.settings.lanes_count)
        x, lane, speed = np.array(scenario.placements(), float).T
        traffic = place(x, lane, speed, np.full(len(x), 4.0), np.full(len(x), Scenario.PHASE), self.settings)
        return HighwayState(traffic, jnp.int32(0), jax.random.PRNGKey(0))

    def unseen(self, state: HighwayState) -> list[int]:
        """The vehicles that have no row in the observation."""
        return np.flatnonzero(~np.asarray(_seats(state.traffic, self.settings)).any(axis=0)).tolist()

    def step(self, state: HighwayState, action: jax.Array, key: jax.Array) -> tuple[HighwayState, Outcome]:
        settings = self.settings
        traffic, pose = self._drive(state.traffic, action)
        decisions, crashed = state.decisions + 1, traffic.crashed[EGO]
        lasted = (decisions >= math.ceil(settings.duration * settings.policy_frequency)) & ~crashed
        outcome = Outcome(self._reward(traffic, pose), crashed, lasted, goal=lasted, collision=crashed)
        return HighwayState(traffic, decisions, key), outcome

    @vectorised
    def _drive(self, traffic: Traffic, action: jax.Array) -> tuple[Traffic, Pose]:
        """The ticks of one decision."""
        traffic = obey(traffic, action, self.settings)
        ticks = self.settings.simulation_frequency // self.settings.policy_frequency
        return jax.lax.fori_loop(0, ticks, lambda _, now: self.tick(*now), (traffic, pose_of(traffic)))

    def tick(self, traffic: Traffic, pose: Pose) -> tuple[Traffic, Pose]:
        traffic, acceleration = drive(traffic, pose, self.settings)
        traffic = move(traffic, pose, acceleration, self.settings.tick_s)
        pose = pose_of(traffic)
        return collide(traffic, pose, self.settings), pose

    def observe(self, state: HighwayState) -> jax.Array:
        rows = observe(state.traffic, self.settings)
        if self.settings.observation.order == "shuffled":
            return rows.at[1:].set(jax.random.permutation(state.key, rows[1:]))
        return rows

    def position(self, state: HighwayState) -> jax.Array:
        return jnp.stack([state.traffic.x[EGO], state.traffic.y[EGO]])

    def draw(self, state: HighwayState) -> Canvas:
        return draw_highway(jax.device_get(state.traffic), self.settings.lanes_count)

    def value_range(self, discount: float) -> tuple[float, float]:
        settings = self.settings
        terms = np.array([settings.collision_reward, settings.right_lane_reward, settings.high_speed_reward])
        worst, best = (float(self._normalised(part.sum())) for part in (terms.clip(max=0), terms.clip(min=0)))
        return min(worst, 0) / (1 - discount), max(best, 0) / (1 - discount)

    def landmarks(self, discount: float) -> Landmarks | None:
        scenarios = [each for each in paper_scenarios() if each.lanes_needed <= self.settings.lanes_count]
        observations = []
        for scenario in scenarios:
            state = self.from_scenario(scenario)
            observations.append(_observe(self, state))
            for message in scenario.warnings_about(self.unseen(state)):
                warnings.warn(message, HandrailWarning, stacklevel=2)
        return Landmarks(np.array(observations), [scenario.name for scenario in scenarios]) if scenarios else None

    def _reward(self, traffic: Traffic, pose: Pose) -> jax.Array:
        settings, y = self.settings, traffic.y[EGO]
        slow, fast = settings.reward_speed_range
        reward = (
            settings.collision_reward * traffic.crashed[EGO]
            + settings.right_lane_reward * traffic.target_lane[EGO] / max(settings.lanes_count - 1, 1)
            + settings.high_speed_reward * jnp.clip((traffic.speed[EGO] * pose.cos[EGO] - slow) / (fast - slow), 0, 1)
        )
        is_on_road = jnp.abs(y - lane_of(y, settings.lanes_count) * LANE_WIDTH_M) <= LANE_WIDTH_M / 2
        return self._normalised(reward) * is_on_road

    def _normalised(self, reward: jax.Array) -> jax.Array:
        settings = self.settings
        worst, best = settings.collision_reward, settings.high_speed_reward + settings.right_lane_reward
        return (reward - worst) / (best - worst) if settings.normalize_reward else reward


_observe, _seats = jax.jit(Highway.observe), jax.jit(seats, static_argnums=1)
