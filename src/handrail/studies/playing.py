"""After a trial has trained: play its last checkpoint, and keep what was seen beside its record."""

import math
from collections.abc import Iterable
from itertools import product
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from handrail.errors import HandrailError
from handrail.policies import Policy, load_policy
from handrail.rollouts.play import Session, play
from handrail.rollouts.play_summary import PlaySummary
from handrail.rollouts.signals import Signal
from handrail.rollouts.stages import Stage, world_stage
from handrail.studies.follow_ups import FollowUp
from handrail.training.config import TrainConfig
from handrail.worlds.arenas.settings import ArenaSettings
from handrail.worlds.catalog import world_settings

CLIP_FILE, TRAILS_FILE = "play.mp4", "trails.png"
FILMED_SEED = 0
_CLIP_SECONDS, _DRAWN_EPISODES = 8, 3


class PlaySettings(FollowUp):
    """Play each trained agent, as `handrail play` does."""

    file = "play.json"

    seconds: tuple[Annotated[int, Field(ge=1, le=100_000)], ...] = Field((180,), min_length=1, max_length=10)
    runs: int = Field(5, ge=1, le=1000, description="Independent runs of each duration.")
    usual_rewards: bool = Field(False, description="Score an arena by its default rewards, whatever training paid.")
    elsewhere: tuple[str, ...] = Field((), max_length=10, description="Other worlds to play in as well.")

    def check_suits(self, configs: Iterable[TrainConfig]) -> None:
        for other, config in product([world_settings({"name": name}) for name in self.elsewhere], configs):
            there, here = other.build(), config.world.build()
            if (there.observation_shape, there.action_names) != (here.observation_shape, here.action_names):
                raise HandrailError(
                    f"an agent from {config.world.name} cannot play in {other.name}: its senses or actions differ"
                )

    def find_out(self, config: TrainConfig, folder: Path) -> dict[str, Any]:
        """No intervention applies: nothing is switched off, and rewards are the world's."""

        def play_in(stage: Stage) -> dict[int, Any]:
            assert stage.step_seconds
            played = {}
            for seconds in self.seconds:
                session = _session(stage, steps=math.ceil(seconds / stage.step_seconds - 1e-6))
                episodes = play(policy, session, config.seed + seconds, policy.is_stochastic)
                played[seconds] = PlaySummary(episodes, stage.step_seconds, True, True).to_json()
            return played

        policy, world = load_policy(folder), config.world
        unusual = set(world.rewards()) if self.usual_rewards and isinstance(world, ArenaSettings) else None
        home = world_stage(world.model_dump(exclude=unusual), self.runs)
        elsewhere = {name: play_in(world_stage({"name": name}, self.runs)) for name in self.elsewhere}
        whole = {"seconds": play_in(home), "elsewhere": elsewhere}
        if config.seed == FILMED_SEED:
            _film(policy, home, folder)
        return whole


def read_play(folder: Path, elsewhere: str | None = None) -> dict[str, dict[str, Any]]:
    """What `handrail play --json` would print, by duration."""
    whole = PlaySettings.read(folder)
    return whole["elsewhere"][elsewhere] if elsewhere else whole["seconds"]


def _session(stage: Stage, **length: int) -> Session:
    return Session(stage.envs, Signal("goal", None), Signal("collision", None), **length)


def _film(policy: Policy, stage: Stage, folder: Path) -> None:
    from handrail.rollouts.cameras import WorldCamera
    from handrail.rollouts.trails import Trails
    from handrail.rollouts.video import Video

    trails = Trails(stage)
    play(policy, _session(stage, episodes=_DRAWN_EPISODES), 0, policy.is_stochastic, trails)
    trails.picture().quantize(128).save(folder / TRAILS_FILE)
    with Video(folder / CLIP_FILE, _CLIP_SECONDS, is_thumbnail=True) as video:
        session = _session(stage, steps=math.ceil(2 * _CLIP_SECONDS / (stage.step_seconds or 1)))
        play(policy, session, 0, policy.is_stochastic, WorldCamera(stage, video, policy.output))
