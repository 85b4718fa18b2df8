"""The same training run on Stable-Baselines3's DQN and, for a highway, the real highway-env."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import BaseCallback

from handrail.control.supervision.alerts import Alerts
from handrail.core.errors import HandrailError
from handrail.evaluation.environments import lasted
from handrail.integrations.highway_env.real import make_real_highway
from handrail.integrations.sb3.callback import HandrailCallback
from handrail.integrations.sb3.exploration import EpsilonSchedule
from handrail.io.runs import Header, Probes, RunWriter, is_record, read_header
from handrail.io.runs.history import rewind_to_snapshot
from handrail.io.runs.journal import applied, read_journal
from handrail.lab.agents.settings import DQNSettings
from handrail.lab.training.config import TrainConfig
from handrail.lab.worlds.highway.settings import HighwaySettings

_STEPS_IN_AN_EPISODE = 25  # Turns the episodes between checkpoints into steps; the paper's figure.


class _Recording(HandrailCallback):
    def __init__(self, out: Path, header: Header, resume: bool, landmarks: Probes | None, **options: Any) -> None:
        super().__init__(out, **options)
        self._header, self._resume, self._landmarks = header, resume, landmarks

    def _given_probes(self) -> Probes | None:
        return self._landmarks

    def _make_writer(self, is_new_model: bool) -> RunWriter:
        writer = RunWriter(self._recording.out, self._header, self._resume)
        rewind_to_snapshot(writer.folder)  # There is none, so this starts again; the seed gives the same run.
        return writer


class _Reporting(BaseCallback):
    def __init__(self, report: Callable[[int], Any]) -> None:
        super().__init__()
        self._report = report

    def _on_step(self) -> bool:
        self._report(self.num_timesteps)
        return True


def train_on_sb3(
    config: TrainConfig,
    out: Path,
    header: Header,
    landmarks: Probes | None,
    resume: bool,
    on_progress: Any,
    alerts: Alerts | None,
) -> None:
    assert isinstance(config.world, HighwaySettings) and config.steps is not None
    if resume and applied(read_journal(out)):
        raise HandrailError(f"the sb3 stack can only start again, which would lose the commands given to {out}")
    recording = _Recording(
        out,
        header,
        resume,
        landmarks,
        success=lasted,
        checkpoint_every=config.checkpoint_every * _STEPS_IN_AN_EPISODE,
        checkpoint_cap_mb=config.checkpoint_cap_mb,
        rules=config.rules,
        notify=alerts and alerts.listener,
    )
    progress = _Reporting(lambda step: on_progress(config.progress(step, 0)))
    with make_real_highway(config.world) as environment:
        callbacks = [recording, EpsilonSchedule(**config.exploration.model_dump()), progress]
        matching_dqn(config, environment).learn(config.steps, callbacks)
    if not is_record(out) or read_header(out).status == "failed":
        raise HandrailError(f"the record in {out} could not be completed")


def matching_dqn(config: TrainConfig, environment: gymnasium.Env[Any, Any]) -> DQN:
    agent = config.agent
    assert isinstance(agent, DQNSettings)
    return DQN(
        "MlpPolicy",
        environment,
        learning_rate=agent.learning_rate,
        buffer_size=agent.replay_size,
        learning_starts=agent.learning_starts,
        batch_size=agent.batch_size,
        gamma=agent.discount,
        train_freq=1,
        target_update_interval=agent.target_every,
        max_grad_norm=agent.max_grad_norm or float("inf"),
        policy_kwargs={"net_arch": list(agent.hidden)},
        seed=config.seed,
        device="cpu",
    )
