"""The bridge to the real highway-env: its config from ours and back, and our scenarios on its road."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

import gymnasium
import numpy as np

from handrail.errors import HandrailError, require_extra
from handrail.worlds.highway.scenario import Scenario
from handrail.worlds.highway.settings import HighwaySettings, Kinematics


def is_real_highway(environment: gymnasium.Env[Any, Any]) -> bool:
    ancestors = type(environment.unwrapped).__mro__
    return any(ancestor.__module__ == "highway_env.envs.highway_env" for ancestor in ancestors)


def lasted(observation: Any, reward: float, terminated: bool, truncated: bool, info: Any) -> bool:
    """highway-env reports no success. Reaching the time limit without a crash is the goal."""
    return truncated and not terminated


def make_real_highway(settings: HighwaySettings) -> gymnasium.Env[Any, Any]:
    require_extra("highway", "highway_env", purpose="the real highway-env")
    import_module("highway_env")  # Registers its ids.
    config = settings.model_dump(mode="json", exclude={"name"})
    observation = settings.observation.model_dump(mode="json", exclude_none=True)
    return gymnasium.make(settings.real_id, config=config | {"observation": {"type": "Kinematics", **observation}})


def road_of_real(config: Any) -> dict[str, Any]:
    """Our settings for the same lanes and observation as a highway-env config."""
    if not (isinstance(config, Mapping) and "lanes_count" in config and "observation" in config):
        raise HandrailError("it is not a highway")
    if (kind := config["observation"].get("type")) != "Kinematics":
        raise HandrailError(f"its observation is {kind}, and Handrail builds only Kinematics")
    observation = {key: value for key, value in config["observation"].items() if key in Kinematics.model_fields}
    return HighwaySettings.from_table({"lanes_count": config["lanes_count"], "observation": observation}).road


def stage_in_real(environment: gymnasium.Env[Any, Any], scenario: Scenario) -> tuple[np.ndarray, list[int]]:
    """Replace the traffic of an environment that has been reset. Returns its observation, and who is unseen."""
    from highway_env.utils import class_from_path

    real: Any = environment.unwrapped
    scenario.check_lanes(real.config["lanes_count"])
    road, lanes = real.road, real.road.network.lanes_list()
    (ego_x, ego_lane, ego_speed), *others = scenario.placements()
    real.vehicle = real.action_type.vehicle_class(road, lanes[ego_lane].position(ego_x, 0), 0, ego_speed)
    road.vehicles = [real.vehicle]
    for x, lane, speed in others:
        vehicle = class_from_path(real.config["other_vehicles_type"])(road, lanes[lane].position(x, 0), 0, speed)
        vehicle.timer = Scenario.PHASE
        vehicle.check_collisions = not any("Fast" in ancestor.__name__ for ancestor in type(real).__mro__)
        road.vehicles.append(vehicle)
    real.define_spaces()

    sensor, unseen = real.observation_type, []
    if real.config["observation"]["type"] == "Kinematics":
        count, is_sorted = sensor.vehicles_count - 1, sensor.order == "sorted"
        seen = road.close_objects_to(real.vehicle, real.PERCEPTION_DISTANCE, count, sensor.see_behind, is_sorted)
        unseen = [index for index, vehicle in enumerate(road.vehicles) if index and vehicle not in seen]
    return sensor.observe(), unseen
