"""The surrogate safety measures of traffic engineering, for the vehicle ahead in the ego's lane."""

import math
from typing import NamedTuple

from handrail.worlds.highway.scenario import Scenario
from handrail.worlds.highway.settings import CAR_LENGTH_M


class Surrogates(NamedTuple):
    time_to_collision_s: float = math.inf
    """At today's speeds."""
    time_headway_s: float = math.inf
    required_deceleration_mps2: float = 0.0
    """The steady braking that matches the leader's speed just as the gap closes."""

    def __str__(self) -> str:
        if math.isinf(self.time_headway_s):
            return "Nobody is ahead in the lane."
        closing = (
            f", time to collision {self.time_to_collision_s:.1f} s, "
            f"required deceleration {self.required_deceleration_mps2:.1f} m/s2"
        )
        return f"Headway {self.time_headway_s:.2f} s{closing * math.isfinite(self.time_to_collision_s)}."


def surrogates(scenario: Scenario) -> Surrogates:
    ego = scenario.ego
    ahead = [each for each in scenario.vehicles.values() if each.lane == ego.lane and each.x > ego.x]
    if not ahead or not ego.speed:
        return Surrogates()
    leader = min(ahead, key=lambda each: each.x)
    gap, closing = leader.x - ego.x - CAR_LENGTH_M, max(ego.speed - leader.speed, 0)
    return Surrogates(gap / closing if closing else math.inf, gap / ego.speed, closing**2 / (2 * gap))
