"""What is measured of a trial's play, in its own world or in another."""

from functools import partial

import numpy as np

from handrail.diagnostics.result import RunAudit
from handrail.lab.studies.guarding import Guarding
from handrail.lab.studies.measures.general import Measure
from handrail.lab.studies.playing import read_play
from handrail.metrics.behaviour import gc_ratio


def _each_run(audit: RunAudit, world: str | None, name: str) -> float:
    return float(np.mean([each[name] / each["runs"] for each in read_play(audit.run.path, world).values()]))


def played_gc_ratio(audit: RunAudit, world: str | None = None) -> float:
    plays = read_play(audit.run.path, world).values()
    return float(gc_ratio(sum(each["goals"] for each in plays), sum(each["collisions"] for each in plays)))


def _episode_reward(audit: RunAudit, world: str | None) -> float:
    plays = [each for each in read_play(audit.run.path, world).values() if each["mean_episode_reward"] is not None]
    rewards, episodes = ([each[name] for each in plays] for name in ("mean_episode_reward", "episodes"))
    return float(np.average(rewards, weights=episodes)) if plays else np.nan


def name_in(world: str | None, measure: str) -> str:
    return f"{measure}_in_{world.replace('-', '_')}" if world else measure


def measures_in(world: str | None) -> dict[str, Measure]:
    where, counted = f" in {world}" if world else "", partial(_each_run, world=world)
    measures = {
        "play_goals": Measure(
            f"Goals in a run of play{where}, averaged over the durations", partial(counted, name="goals"), "positive"
        ),
        "play_collisions": Measure(
            f"Collisions in a run of play{where}, likewise", partial(counted, name="collisions"), "positive"
        ),
        "play_gc_ratio": Measure(f"GC ratio over all play{where}", partial(played_gc_ratio, world=world), "fraction"),
        "play_reward": Measure(
            f"Reward for an episode that ended in play{where}", partial(_episode_reward, world=world)
        ),
    }
    return {name_in(world, name): measure for name, measure in measures.items()}


def _guarded(audit: RunAudit, name: str) -> float:
    played = Guarding.read(audit.run.path)
    return played[name] / played["runs"]


def _guarded_gc_ratio(audit: RunAudit) -> float:
    played = Guarding.read(audit.run.path)
    return float(gc_ratio(played["goals"], played["collisions"]))


GUARDED = {
    "guarded_goals": Measure("Goals in a run of play under a guard", partial(_guarded, name="goals"), "positive"),
    "guarded_collisions": Measure(
        "Collisions in a run of play under a guard", partial(_guarded, name="collisions"), "positive"
    ),
    "guarded_gc_ratio": Measure("GC ratio over all play under a guard", _guarded_gc_ratio, "fraction"),
}
