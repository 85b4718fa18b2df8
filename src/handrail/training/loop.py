"""The training loop: advance a chunk, record it, and now and then save."""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from handrail.errors import require_extra
from handrail.interventions.world import intervened
from handrail.rollouts.probing import as_probes
from handrail.runs import Header, Probes, RunWriter, Task
from handrail.runs.header import package_versions
from handrail.training.config import TrainConfig
from handrail.training.dqn_trainer import DQNTrainer
from handrail.training.mirrors import Mirrors
from handrail.training.ppo_trainer import PPOTrainer
from handrail.training.snapshots import from_arrays, to_arrays
from handrail.training.trainer import Trainer
from handrail.worlds.world import World

_SNAPSHOT_SECONDS = 3.0
_TRAINERS: dict[str, Callable[[TrainConfig, World], Trainer]] = {"dqn": DQNTrainer, "ppo": PPOTrainer}
_PACKAGES = {"handrail": ("jax", "optax", "numpy"), "sb3": ("stable-baselines3", "torch", "highway-env")}


def train(
    config: TrainConfig, out: Path, resume: bool = False, on_progress: Callable[[float], Any] = lambda _: None
) -> None:
    """Train one agent into the record at `out`. With `resume`, continue it as if it had never stopped."""
    world = intervened(config.world.build(), config.intervention)
    marked = world.landmarks(config.agent.discount)
    landmarks = Probes(marked.observations, marked.labels, "world", marked.exact_q) if marked else None
    if config.stack == "sb3":
        require_extra("sb3", "torch", "stable_baselines3", "sb3_contrib", purpose="the sb3 stack")
        from handrail.training.sb3_loop import train_on_sb3

        train_on_sb3(config, out, _header(config, world), landmarks, resume, on_progress)
        return

    trainer = _TRAINERS[config.agent.name](config, world)
    with RunWriter(out, _header(config, world), resume) as record:
        state = trainer.initial_state()
        if (snapshot := record.rewind_to_snapshot()) is not None:
            state = from_arrays(snapshot, like=state)
        step, episodes = trainer.counts(state)
        snapshot_due = time.monotonic() + _SNAPSHOT_SECONDS

        with Mirrors(out) as mirrors:
            while config.progress(step, episodes) < 1:
                checkpoints_before = episodes // config.checkpoint_every
                state, chunk = trainer.advance(state)
                step, episodes = trainer.counts(state)
                finished = config.progress(step, episodes) >= 1

                record.add_episodes(chunk.episodes)
                record.add_scalars(step, chunk.scalars)
                mirrors.add(step, chunk.scalars)
                if finished or episodes // config.checkpoint_every > checkpoints_before:
                    record.add_checkpoint(step, *trainer.checkpoint(state), config.checkpoint_cap_mb)
                    visited = trainer.visited(state).reshape(-1, *world.observation_shape)
                    record.set_probes(replace(landmarks, visited=visited) if landmarks else as_probes(visited, []))
                if finished or time.monotonic() > snapshot_due:
                    began = time.monotonic()
                    record.save_snapshot(step, to_arrays(state))
                    # A large replay is saved less often, so that saving stays a small share of the time.
                    snapshot_due = time.monotonic() + max(_SNAPSHOT_SECONDS, 20 * (time.monotonic() - began))
                on_progress(min(config.progress(step, episodes), 1))


def _header(config: TrainConfig, world: World) -> Header:
    discount, road = config.agent.discount, getattr(config.world, "road", None)
    return Header(
        source="handrail",
        config=config.model_dump(mode="json"),
        seed=config.seed,
        task=Task(
            discount=discount, value_range=world.value_range(discount), action_names=world.action_names, road=road
        ),
        versions=package_versions(*_PACKAGES[config.stack]),
    )
