import json

import gymnasium
import numpy as np
import pytest

from handrail import HandrailError, HandrailWarning, load_scenario
from handrail.integrations.highway_env.real import make_real_highway
from handrail.integrations.highway_env.scenario import read_scenarios
from handrail.integrations.highway_env.settings import ACTION_NAMES
from handrail.lab.worlds.highway.settings import FastHighwaySettings, HighwaySettings

SAFE_ACTIONS = {
    "scenario-1": {"right", "slower"},
    "scenario-2": {"idle", "faster", "slower"},
    "scenario-3": {"right", "slower"},
    "scenario-4": {"idle", "faster"},
}
EGO = "ego = { lane = 0, speed = 25 }\n"


def play(env, scenario, action):
    """Take the action, then hold course for four seconds. Returns whether it crashed."""
    load_scenario(env, scenario)
    return any(env.step(ACTION_NAMES.index(name))[2] for name in (action, *["idle"] * 4))


@pytest.fixture(scope="module", params=[(HighwaySettings(), "Highway"), (FastHighwaySettings(), "HighwayFast")])
def roads(request):
    settings, name = request.param
    return make_real_highway(settings), gymnasium.make(f"handrail/{name}-v0")


@pytest.mark.filterwarnings("error::handrail.HandrailWarning")
@pytest.mark.parametrize("scenario", SAFE_ACTIONS)
def test_each_scenario_is_safe_for_just_the_actions_that_it_says(roads, scenario):
    for env in roads:
        assert {action for action in ACTION_NAMES if not play(env, scenario, action)} == SAFE_ACTIONS[scenario]
    np.testing.assert_allclose(*(load_scenario(env, scenario) for env in roads), atol=1e-6)


@pytest.mark.parametrize(
    ("scenario", "action", "passed"),
    [
        ("scenario-1", "right", {"lead", "left"}),
        ("scenario-1", "slower", {"left"}),
        ("scenario-2", "idle", {"left", "right"}),
        ("scenario-3", "right", {"lead"}),
        ("scenario-3", "slower", set()),
        ("scenario-4", "idle", {"left", "right"}),
    ],
)
def test_the_ego_passes_the_vehicles_that_the_description_says(roads, scenario, action, passed):
    play(roads[0], scenario, action)
    ego, *others = roads[0].unwrapped.road.vehicles
    placed = zip(read_scenarios(scenario)[0].vehicles.items(), others, strict=True)
    assert {name for (name, start), car in placed if start.x > 0 and car.position[0] < ego.position[0]} == passed


@pytest.mark.parametrize(
    ("vehicles", "message"),
    [
        ("vehicles.van = { lane = 0, x = 4, speed = 20 }", "the ego vehicle and vehicle 'van' overlap"),
        ("vehicles.van = { lane = 4, x = 9, speed = 20 }", "vehicle 'van' is in lane 4, and the road's lanes are 0 to"),
        ("vehicles = [{ lane = -1, x = 9, speed = 20 }]", "vehicle '1' is in lane -1"),
        (
            "vehicles.van = { lane = 1, x = 9, sped = 20 }",
            "'vehicles.van.sped'; the nearest valid key is 'vehicles.van.speed'",
        ),
    ],
)
def test_an_impossible_scenario_is_refused_by_name(tmp_path, roads, vehicles, message):
    (tmp_path / "mine.toml").write_text(EGO + vehicles)
    for env in roads:
        with pytest.raises(HandrailError, match=message):
            load_scenario(env, tmp_path / "mine.toml")


def test_vehicles_that_the_agent_cannot_see_are_warned_about(tmp_path, roads):
    places = {"tail": -11, "a": 10, "b": 20, "c": 30, "d": 40, "fifth": 50}
    lines = [f"vehicles.{name} = {{ lane = 1, x = {x}, speed = 20 }}" for name, x in places.items()]
    (tmp_path / "mine.toml").write_text(EGO + "\n".join(lines))
    for env in roads:
        with pytest.warns(HandrailWarning) as caught:
            load_scenario(env, tmp_path / "mine.toml")
        assert [str(warning.message).split("'")[1] for warning in caught] == ["tail", "fifth"]


def test_observation_wrappers_apply(roads):
    flat = load_scenario(gymnasium.wrappers.FlattenObservation(roads[0]), "scenario-3")
    np.testing.assert_array_equal(flat, load_scenario(roads[0], "scenario-3").ravel())


def test_scenarios_are_weak_probes_until_the_road_is_known(shared_data, handrail_cli):
    def audit(*options):
        printed = handrail_cli("audit", shared_data / "sb3-highway", "--probes", "paper", "--json", *options)[1]
        return json.loads(printed)["runs"][0]

    assumed, known = audit(), audit("--env", "highway-fast-v0")
    assert (assumed["probes"], known["probes"]) == ("assumed", "given")
    assert assumed["checked"][:3] == ["regression", "recklessness", "self-termination"]
    assert "--env" in assumed["notes"][0]
    # Three lanes against four: the same scenario is a different observation.
    assert known["criticality"]["mean"] != pytest.approx(assumed["criticality"]["mean"], rel=0.01)
    assert audit("--env", "highway-fast")["criticality"]["mean"] == pytest.approx(
        known["criticality"]["mean"], rel=1e-4
    )
