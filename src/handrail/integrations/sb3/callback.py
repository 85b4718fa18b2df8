"""`handrail.sb3.HandrailCallback`: the run record, from inside Stable-Baselines3."""

import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from handrail.auditing.probe_sources import given_probes, read_probe_source
from handrail.errors import HandrailError, HandrailWarning
from handrail.integrations.probe_keeper import ProbeKeeper
from handrail.integrations.recorder import Recorder
from handrail.integrations.sb3.description import describe_run
from handrail.integrations.sb3.logs import RecentEpisodes, Tap
from handrail.integrations.sb3.raw import copy_of, observation_normaliser, raw_rewards
from handrail.measures import decisiveness, q_variance
from handrail.policies.sb3_network import describe_policy
from handrail.policies.sb3_policy import SB3Policy, statistics_of, why_unmeasurable
from handrail.rollouts.signals import SignalSource
from handrail.runs import Probes, RunWriter, is_record
from handrail.runs.probes import read_probes

_CHECKPOINTS_BY_DEFAULT = 20


class HandrailCallback(BaseCallback):
    """Write a run record to the folder `out`: episodes, training statistics, checkpoints and criticality.

    `goal` and `collision` are as for `handrail.Watch`. `probes` are the states to measure criticality on:
    an array of raw observations, an .npy file, a scenario file, or "paper" for the paper's four scenarios.
    Without them the callback keeps its own. `checkpoint_every` counts steps, and is by default a twentieth
    of the training. A model that has already trained continues the record in `out`.
    """

    model: Any

    def __init__(
        self,
        out: str | os.PathLike[str],
        *,
        goal: SignalSource = None,
        collision: SignalSource = None,
        probes: Any = None,
        checkpoint_every: int | None = None,
        checkpoint_cap_mb: float = 500,
    ) -> None:
        super().__init__()
        if checkpoint_every is not None and checkpoint_every < 1:
            raise HandrailError(f"checkpoint_every must be at least 1 step, not {checkpoint_every}")
        self._recorder = Recorder(Path(out).expanduser().absolute(), goal, collision)
        self._source = read_probe_source(probes)
        self._checkpoint_every, self._checkpoint_cap_mb = checkpoint_every, checkpoint_cap_mb
        self._keeper, self._recent = ProbeKeeper(), RecentEpisodes()
        self._tap = Tap(lambda values: self._recorder.guard(self._record_statistics, values))
        self._watched: Any = None
        self._step = 0

    def _on_training_start(self) -> None:
        model, is_same_model = self.model, self.model is self._watched
        # A second `learn` counts from zero again unless told otherwise, though the agent trains on.
        self._offset = self._step - model.num_timesteps if is_same_model else 0
        self._step = self._checkpointed = self._offset + model.num_timesteps
        if not is_same_model:
            self._keeper = ProbeKeeper(self._given_probes())
        if not (is_same_model and model.num_timesteps):
            self._recorder.tracker.running.clear()
        self._learner_returns = np.zeros(model.n_envs)
        self._normaliser = observation_normaliser(model)
        self._is_measurable = not why_unmeasurable(model.policy)
        if not (self._is_measurable or is_same_model):
            message = f"Handrail records no criticality for this model: {why_unmeasurable(model.policy)}."
            warnings.warn(message, HandrailWarning, stacklevel=2)
        self._every = self._checkpoint_every or max(1, self.locals["total_timesteps"] // _CHECKPOINTS_BY_DEFAULT)

        self._recorder.open(self._make_writer, unclosed="interrupted")
        self._watched = model
        if self._tap not in self.logger.output_formats:
            self.logger.output_formats.append(self._tap)
        if not (is_same_model and model.num_timesteps):
            self._recorder.guard(self._see_first_states)

    def _on_step(self) -> bool:
        # A step late, so that a checkpoint includes the update that followed its step.
        if self._step // self._every > self._checkpointed // self._every:
            self._recorder.guard(self._checkpoint)
        self._step = self._offset + self.num_timesteps
        self._recorder.guard(self._record_step)
        return True

    def _on_training_end(self) -> None:
        self._tap.write(self.logger.name_to_value, {})  # The last update's, which are never dumped.
        if self._step > self._checkpointed:
            self._recorder.guard(self._checkpoint)
        self.logger.output_formats.remove(self._tap)
        self._recorder.close("finished")

    def _given_probes(self) -> Probes | None:
        probes, notes = given_probes(self._source, describe_run(self.model).task.road)
        for note in notes:
            warnings.warn(f"Handrail: {note}.", HandrailWarning, stacklevel=2)
        if probes is None or why_unmeasurable(self.model.policy):
            return None
        return probes.fitted(SB3Policy(self.model.policy).fit)

    def _make_writer(self) -> RunWriter:
        out = self._recorder.out
        continues = is_record(out) and self._step > 0
        writer = RunWriter(out, describe_run(self.model), resume=continues, shares_folder=True)
        if continues:
            writer.abandon_after(self._step)
            if self.model is not self._watched and (stored := read_probes(out)):
                self._keeper.carry_on_from(stored, self._step)
        return writer

    def _see_first_states(self) -> None:
        observations = self._normaliser.old_obs if self._normaliser else self.model._last_obs
        for copy in range(self.model.n_envs):
            self._keeper.see(copy, copy_of(observations, copy), starts_episode=True)

    def _record_step(self) -> None:
        seen, tracker = self.locals, self._recorder.tracker
        observations = self._normaliser.old_obs if self._normaliser else seen["new_obs"]
        rewards = raw_rewards(self.model, seen["rewards"]).tolist()
        self._learner_returns += seen["rewards"]
        for copy, (info, done) in enumerate(zip(seen["infos"], seen["dones"].tolist(), strict=True)):
            upcoming = reached = copy_of(observations, copy)
            if done and "terminal_observation" in info:  # `upcoming` already belongs to the next episode.
                reached = info["terminal_observation"]
                reached = self._normaliser.unnormalize_obs(reached) if self._normaliser else reached
            timed_out = done and bool(info.get("TimeLimit.truncated"))
            before = episode.collisions.total if (episode := tracker.running.get(copy)) else 0
            row = tracker.step(
                copy, seen["actions"][copy], reached, rewards[copy], (done and not timed_out, timed_out), info
            )
            if ((row["collisions"] or 0) if row else tracker.running[copy].collisions.total) > before:
                self._keeper.see_collision(copy)
            self._keeper.see(copy, upcoming, starts_episode=done)
            if row:
                self._record_episode(copy, row, info.get("episode", {}))

    def _record_episode(self, copy: int, row: dict[str, Any], monitored: dict[str, Any]) -> None:
        # Monitor sits under any reward wrappers, so its total is the task's own.
        if monitored.get("l") == row["length"]:
            row["reward"] = float(monitored["r"])
        learner_return, self._learner_returns[copy] = float(self._learner_returns[copy]), 0
        is_shaped = abs(learner_return - row["reward"]) > 1e-4 * (1 + abs(row["reward"]))
        row["shaped_reward"] = learner_return if is_shaped else None
        row["epsilon"] = getattr(self.model, "exploration_rate", None)
        self._recorder.add_episode({"step": self._step, **row})
        self._recent.add(row, self.logger)

    def _record_statistics(self, values: dict[str, float]) -> None:
        assert self._recorder.writer is not None
        self._recorder.writer.add_scalars(self._step, {tag: values[tag] for tag in values if tag not in _OURS})

    def _checkpoint(self) -> None:
        writer, statistics = self._recorder.writer, statistics_of(self._normaliser)
        assert writer is not None
        weights, description = describe_policy(self.model, statistics)
        writer.add_checkpoint(self._step, weights, description, self._checkpoint_cap_mb)
        probes = self._keeper.probes()
        writer.set_probes(probes)
        if self._is_measurable:
            policy = SB3Policy(self.model.policy, statistics)
            tag, measure = _MEASURES[policy.output]
            value = float(measure(policy.scores(probes.observations)).mean())
            writer.add_scalars(self._step, {tag: value})
            self.logger.record(tag, value)
        self._checkpointed = self._step


_MEASURES: dict[str, Any] = {
    "q_values": ("handrail/criticality", q_variance),
    "probabilities": ("handrail/decisiveness", decisiveness),
}
_OURS = {tag for tag, _ in _MEASURES.values()}  # Already in the record, at their checkpoint's own step.
