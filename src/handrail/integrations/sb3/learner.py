"""A Stable-Baselines3 model in mid-`learn`, and the changes that a supervisor may make to it."""

from collections import defaultdict
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.utils import ConstantSchedule

from handrail.control.shaping.settings import Intervention
from handrail.control.supervision.supervisor import NO_EPSILON
from handrail.core.commands import SHAPING
from handrail.core.errors import HandrailError
from handrail.integrations.episodes import Episode, EpisodeTracker
from handrail.integrations.probe_keeper import ProbeKeeper
from handrail.integrations.sb3.exploration import hold_epsilon
from handrail.integrations.sb3.rehearsal import retain, why_no_rehearsal
from handrail.integrations.sb3.shaped_steps import ShapedSteps
from handrail.integrations.sb3.steps import Step
from handrail.io.policies.sb3_network import describe_policy
from handrail.io.runs import Plan, RunWriter
from handrail.io.runs.checkpoints import checkpoint_path, list_checkpoints
from handrail.io.runs.files import read_arrays
from handrail.io.runs.history import abandon_after
from handrail.io.runs.live import Controls

_NO_COLLISIONS = "the environment has reported no collisions: pass failure= to the callback"
_NO_CONTROL_RUN = "only Handrail's own trainers can fork a control run"


@dataclass
class Progress:
    keeper: ProbeKeeper
    step: int
    """The record's. A second `learn`, or a rollback, sets it apart from the model's."""
    checkpointed: int = 0
    running: dict[int, Episode] = field(default_factory=dict)
    learner_returns: dict[int, float] = field(default_factory=lambda: defaultdict(float))
    shaped: ShapedSteps | None = None
    waiting: list[Step] = field(default_factory=list)
    """Steps that are yet to be recorded."""


class SB3Learner:
    is_repeatable = False

    def __init__(self, model: Any, record: RunWriter, tracker: EpisodeTracker, progress: Progress) -> None:
        self._model, self._record, self._tracker, self._progress = model, record, tracker, progress
        self._restored: tuple[dict[str, Any], dict[str, Any]] | None = None
        # Trouble may come before the first checkpoint.
        self._first_step, self._first = progress.step, deepcopy(self.policy())

    @property
    def step(self) -> int:
        return self._progress.step

    @property
    def progress(self) -> float:
        return self._model.num_timesteps / max(self._model._total_timesteps, 1)

    def controls(self) -> Controls:
        model, shaped = self._model, self._progress.shaped
        hyperparameters = {"learning-rate": model.lr_schedule(model._current_progress_remaining)}
        refusals = {"curiosity": "Stable-Baselines3 has no curiosity setting", "twin": _NO_CONTROL_RUN}
        if hasattr(model, "exploration_schedule"):
            hyperparameters["epsilon"] = model.exploration_rate
        else:
            refusals["epsilon"] = NO_EPSILON
        if reason := why_no_rehearsal(model):
            refusals["rehearsal"] = reason
        else:
            hyperparameters["rehearsal"] = getattr(model.replay_buffer, "share", 0)
        if not self._tracker.collision.seen:
            refusals |= dict.fromkeys(SHAPING, _NO_COLLISIONS)
        return Controls(
            hyperparameters={
                hyperparameter: float(f"{value:.6g}") for hyperparameter, value in hyperparameters.items()
            },
            intervention=shaped.settings.in_brief() if shaped else {},
            restore_points=sorted({self._first_step, *(each.step for each in list_checkpoints(self._record.folder))}),
            refusals=refusals,
        )

    def policy(self) -> tuple[dict[str, Any], dict[str, Any]]:
        weights, description = describe_policy(self._model)
        temperature = getattr(self._model, "log_ent_coef", None)
        return weights, description | ({} if temperature is None else {"log_ent_coef": temperature.item()})

    @property
    def first_weights(self) -> dict[str, Any]:
        return self._first[0]

    def turn(self, hyperparameter: str, value: float) -> None:
        if hyperparameter == "epsilon":
            hold_epsilon(self._model, value)
        elif hyperparameter == "rehearsal":
            retain(self._model, value)
        else:
            self._model.learning_rate, self._model.lr_schedule = value, ConstantSchedule(value)

    def intervene(self, table: dict[str, Any]) -> None:
        signals = self._tracker.goal, self._tracker.collision
        shaped = ShapedSteps(Intervention.from_table(table), *signals, self._model.n_envs)
        if self._progress.shaped:
            shaped.take_over(self._progress.shaped)
        shaped.attach(self._model.env)
        self._progress.shaped = shaped

    def roll_back(self, step: int) -> Path | None:
        """The record goes back. The model's own count goes on, so `learn` still ends when it was told to."""
        record, progress = self._record, self._progress
        checkpoint = self._first if step == self._first_step else read_arrays(checkpoint_path(record.folder, step))
        if step < self._first_step:
            self._first_step, self._first = step, checkpoint
        self._restore(*checkpoint)
        self._restored = checkpoint if isinstance(self._model, OnPolicyAlgorithm) else None
        if planned := record.header.plan.steps:
            record.amend(plan=Plan(steps=max(1, planned - (progress.step - step))))
        progress.step = progress.checkpointed = step
        return abandon_after(record.folder, step)

    def begin_rollout(self) -> None:
        """Undo the update just made, if its rollout was played by a policy that has since been abandoned."""
        if self._restored:
            self._restore(*self._restored)
            self._restored = None

    def fork(self) -> Path:
        raise HandrailError(_NO_CONTROL_RUN)

    def save(self) -> None:
        """Saving the model is its owner's business."""

    def _restore(self, weights: dict[str, Any], description: dict[str, Any]) -> None:
        policy = self._model.policy
        policy.load_state_dict({name: torch.tensor(weight) for name, weight in weights.items()})
        for module in policy.modules():  # Adam's moments belong to the abandoned weights, and may be NaN.
            if isinstance(optimizer := getattr(module, "optimizer", None), torch.optim.Optimizer):
                optimizer.state.clear()
        if (temperature := description.get("log_ent_coef")) is not None:
            self._model.log_ent_coef.data.fill_(temperature)
            self._model.ent_coef_optimizer.state.clear()
        if (statistics := description["normalisation"]) and (normaliser := self._model.get_vec_normalize_env()):
            for key, part in statistics["parts"].items():
                views = normaliser.obs_rms[key] if key else normaliser.obs_rms
                views.mean = np.array(part["mean"])
                views.var = np.maximum(np.square(part["deviation"]) - normaliser.epsilon, 0)
