import tomllib

import pytest

from handrail import HandrailError
from handrail.core.settings import differences
from handrail.lab.studies.study import BUILT_IN, built_in_studies, load_study

CLAIM = '[[claims]]\ntext = "x"\nabove = 0\n'


@pytest.mark.parametrize("name", built_in_studies())
def test_built_in_studies_are_valid_at_every_size(name):
    sizes = tomllib.loads((BUILT_IN / f"{name}.toml").read_text()).get("sizes", {})
    assert all(load_study(name, size=size).question for size in (None, *sizes))


def test_a_part_of_a_study_keeps_the_claims_that_it_can_decide():
    part = load_study("interventions").only(("hallway-[03]",))
    assert list(part.variants) == ["hallway-0", "hallway-3"]
    texts = [claim.text for claim in part.claims]
    assert "Methods 1 to 4 reduce collisions in Hallway" in texts
    assert not any("PushBlock" in text or "budget" in text for text in texts)
    with pytest.raises(HandrailError, match="nearest is 'hallway-3'"):
        part.only(("halway-3",))


def test_the_maze_study_has_the_papers_settings(tmp_path):
    trials = load_study("cliff-maze").trials(tmp_path)
    assert len({trial.folder for trial in trials}) == 10
    schedules = {(trial.config.exploration.name, trial.config.exploration.decay) for trial in trials}
    assert schedules == {("exponential", 0.995), ("adaptive", 0.99)}
    assert {(trial.config.episodes, trial.config.agent.replay_size) for trial in trials} == {(2000, 50_000)}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed = 3", "'seed'; the nearest valid key is 'seeds'"),
        ("episodes = 3", "'episodes'; the nearest valid key is 'run.episodes'"),
        ('run.wrld = "cliff-maze"', "'wrld'; the nearest valid key is 'world'"),
        ('run.world = "cliff-maze"\nvariants.a.agent.replay = 1', r"'agent.replay_size' \(in variant 'a'\)"),
        ('run.world = "cliff-maze"\nvariants."../up" = {}', "names a folder"),
        (f'run.world = "cliff-maze"\n{CLAIM}variant = "default"\nmeasure = "retension"', "nearest is 'retention'"),
        ('run.world = "cliff-maze"\nseeds = 1_000_000', "at most 10,000 trials"),
        ('run.world = "cliff-maze"\nrun.agent.gamma = 0.9', "nearest valid key is 'agent.discount'"),
        (f'{CLAIM}below = -1\nvariant = "default"\nmeasure = "retention"', "nothing is both"),
        ("seeds = ", "not valid TOML"),
        ("", "name a world"),
    ],
)
def test_a_mistake_in_a_study_file_is_named(tmp_path, text, message):
    (tmp_path / "study.toml").write_text(text)
    with pytest.raises(HandrailError, match=message):
        load_study(str(tmp_path / "study.toml"))


def test_the_last_length_given_is_the_only_one(tmp_path):
    (path := tmp_path / "a.toml").write_text('run = { world = "cliff-maze", episodes = 30 }\nvariants.a.steps = 900')
    configs = [load_study(str(path), overrides=each).variants["a"] for each in ({}, {"episodes": 5})]
    assert [(config.steps, config.episodes) for config in configs] == [(900, None), (None, 5)]


def test_a_file_is_laid_over_the_study_that_it_extends(tmp_path):
    old, new = (load_study(name, size="narrow") for name in ("strange-behaviour", "time-penalty"))
    assert new.claims == old.claims and new.variants["push-block-2"] == old.variants["push-block-2"]
    for name, config in old.variants.items():
        world = new.variants[name].world
        assert (world.collision_penalty, world.time_penalty) == (0, config.world.collision_penalty or 1)
    (tmp_path / "mine.toml").write_text('extends = "crowd"')
    with pytest.raises(HandrailError, match="the nearest is 'crowds'"):
        load_study(str(tmp_path / "mine.toml"))


def test_a_run_from_before_a_setting_differs_from_one_that_uses_it():
    old = {"agent": {"name": "ppo"}, "intervention": {"budget": 0.1}}
    same, other = (
        {"agent": {"name": "ppo", "cost_critic": critic}, "intervention": {"budget": 0.1, "budget_ceiling": ceiling}}
        for critic, ceiling in ((False, None), (True, 30))
    )
    assert [len(differences(old, each)) for each in (same, other)] == [0, 2]


@pytest.mark.parametrize(("size", "seconds"), [(None, 180), ("quick", 60)])
def test_guarded_play_lasts_as_long_as_the_play_beside_it(size, seconds):
    study = load_study("crowd-budgets", size=size)
    assert (study.guard.seconds,) == study.play.seconds == (seconds,)
