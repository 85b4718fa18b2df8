"""The training loop: advance a chunk, record it, and now and then save."""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from handrail.agents.dqn import DQN, Chunk, DQNState
from handrail.agents.replay import unpack
from handrail.errors import require_extra
from handrail.policies.mlp import describe_q_network
from handrail.rollouts.probing import as_probes
from handrail.runs import Header, Probes, RunWriter, Task
from handrail.runs.header import package_versions
from handrail.training.config import UNLIMITED, TrainConfig
from handrail.training.snapshots import from_arrays, to_arrays
from handrail.worlds.world import World

_SNAPSHOT_SECONDS = 3.0
_VISITED_STATES = 256
_PACKAGES = {"handrail": ("jax", "optax", "numpy"), "sb3": ("stable-baselines3", "torch", "highway-env")}


def train(
    config: TrainConfig, out: Path, resume: bool = False, on_progress: Callable[[float], Any] = lambda _: None
) -> None:
    """Train one agent into the record at `out`. With `resume`, continue it as if it had never stopped."""
    world = config.world.build()
    marked = world.landmarks(config.agent.discount)
    landmarks = marked and Probes(marked.observations, marked.labels, "world", marked.exact_q)
    if config.stack == "sb3":
        require_extra("sb3", "torch", "stable_baselines3", "sb3_contrib", purpose="the sb3 stack")
        from handrail.training.sb3_loop import train_on_sb3

        train_on_sb3(config, out, _header(config, world), landmarks, resume, on_progress)
        return
    agent = DQN(world, config.agent, config.exploration)
    total_steps, total_episodes = config.steps or UNLIMITED, config.episodes or UNLIMITED

    with RunWriter(out, _header(config, world), resume) as record:
        state = agent.initial_state(config.seed)
        if (snapshot := record.rewind_to_snapshot()) is not None:
            state = from_arrays(snapshot, like=state)
        step, episodes = int(state.step), int(state.schedule.episodes)
        snapshot_due = time.monotonic() + _SNAPSHOT_SECONDS

        while config.progress(step, episodes) < 1:
            checkpoint_episode = (episodes // config.checkpoint_every + 1) * config.checkpoint_every
            until_episode = min(checkpoint_episode, total_episodes)
            state, chunk = agent.advance(state, total_steps, until_episode, total_steps, total_episodes)
            step, episodes = int(state.step), int(state.schedule.episodes)
            finished = config.progress(step, episodes) >= 1

            record.add_episodes(_episode_columns(jax.device_get(chunk), world))
            record.add_scalars(step, {"train/loss": float(chunk.mean_loss)})
            if episodes == checkpoint_episode or finished:
                weights, description = describe_q_network(state.learner.online, world.observation_shape)
                record.add_checkpoint(step, weights, description, config.checkpoint_cap_mb)
                visited = _recent_observations(state).reshape(-1, *world.observation_shape)
                record.set_probes(replace(landmarks, visited=visited) if landmarks else as_probes(visited, []))
            if finished or time.monotonic() > snapshot_due:
                began = time.monotonic()
                record.save_snapshot(step, to_arrays(state))
                # A large replay is saved less often, so that saving stays a small share of the time.
                snapshot_due = time.monotonic() + max(_SNAPSHOT_SECONDS, 20 * (time.monotonic() - began))
            on_progress(config.progress(step, episodes))


def _header(config: TrainConfig, world: World) -> Header:
    discount = config.agent.discount
    return Header(
        source="handrail",
        config=config.model_dump(mode="json"),
        seed=config.seed,
        task=Task(
            discount=discount,
            value_range=world.value_range(discount),
            action_names=world.action_names,
            road=getattr(config.world, "road", None),
        ),
        versions=package_versions(*_PACKAGES[config.stack]),
    )


def _episode_columns(chunk: Chunk, world: World) -> dict[str, Any]:
    step, epsilon, tally = jax.tree.map(lambda column: column[: chunk.episode_count], chunk.episodes)
    columns = {
        "step": step,
        "reward": tally.reward,
        "length": tally.length,
        "goals": tally.goals,
        "collisions": tally.collisions,
        "ending": np.where(tally.terminated, "terminated", "timeout"),
        "phase": np.full(len(step), "training"),
        "epsilon": epsilon,
    }
    if world.has_region:
        columns["region_visits"] = tally.region_actions.sum(axis=1)
        columns |= {f"region_{name}": tally.region_actions[:, i] for i, name in enumerate(world.action_names)}
    return columns


def _recent_observations(state: DQNState) -> np.ndarray:
    replay, step = state.learner.replay, int(state.step)
    rows = (step - 1 - np.arange(_VISITED_STATES) % min(step, len(replay))) % len(replay)
    return np.asarray(unpack(np.asarray(replay[rows])).observation)  # type: ignore[arg-type]
