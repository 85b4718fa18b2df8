"""`handrail.sb3.HandrailCallback`: the run record, from inside Stable-Baselines3."""

import os
import warnings
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any
from weakref import WeakKeyDictionary

import numpy as np
from pydantic import Field
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

from handrail.control.supervision.alerts import Alerts, Listener
from handrail.control.supervision.planning import check_rules
from handrail.core.errors import HandrailError, HandrailWarning
from handrail.core.settings import validated
from handrail.core.signals import SignalSource, copy_of, signal_sources
from handrail.diagnostics.probe_sources import given_probes, read_probe_source
from handrail.integrations.episodes import intervention_notes, with_task_reward
from handrail.integrations.gymnasium.record_run import SCALED_REWARDS
from handrail.integrations.probe_keeper import ProbeKeeper
from handrail.integrations.recording import Recording
from handrail.integrations.sb3.environment import (
    RawObservations,
    describe_run,
    monitors_scaled_rewards,
    plays_lives,
)
from handrail.integrations.sb3.hyperparameters import has_lost_normalisation
from handrail.integrations.sb3.learner import Progress, SB3Learner
from handrail.integrations.sb3.logs import RecentEpisodes, Tap
from handrail.integrations.sb3.recovery import discard_step
from handrail.integrations.sb3.shaped_steps import detach_shaping
from handrail.integrations.sb3.steps import Step, as_learned_from, take_step
from handrail.integrations.step_statistics import all_finite
from handrail.io.policies.sb3_normalisation import statistics_of
from handrail.io.policies.sb3_policy import SB3Policy, why_unmeasurable
from handrail.io.runs import Plan, Probes, RunWriter, is_record
from handrail.io.runs.history import abandon_after
from handrail.io.runs.probes import read_probes
from handrail.io.runs.tags import NORMALISATION_LOST, UPDATES
from handrail.metrics import decisiveness, q_variance

_CHECKPOINTS_BY_DEFAULT, _MOST_WAITING = 20, 64
_PROGRESS: WeakKeyDictionary[Any, dict[Path, Progress]] = WeakKeyDictionary()  # By model, then folder.


class HandrailCallback(BaseCallback):
    """Record Stable-Baselines3 training, warn of trouble as it arises, and take commands from the dashboard.

    The record has episodes, training statistics, checkpoints and criticality. A model that has already trained
    continues the record in `out`. Unless a command is given, training is exactly as it would have been.

    Args:
        out: The folder for the run record.
        success: What counts as a goal, as for `RecordRun`.
        failure: What counts as a collision, likewise.
        probes: The states to measure criticality on: an array of raw observations, an .npy file, a scenario file
            or `"paper"`. By default the callback keeps states from just before failures.
        checkpoint_every: Steps between checkpoints. By default, a twentieth of the training.
        checkpoint_cap_mb: Older checkpoints are thinned evenly beyond this size.
        rules: Commands to give on a kind or severity of finding, as in `{"divergence": "rollback"}`.
        notify: Whom to tell of each warning: a function of one dict, a webhook's address, or an experiment tracker.
        max_failure_rate: The share of episodes that a settled agent may end in a crash. By default, a tenth.
        goal: Another name for `success`.
        collision: Another name for `failure`.

    Example:
        >>> callback = handrail.sb3.HandrailCallback("runs/dqn", checkpoint_every=40)
        >>> model = DQN("MlpPolicy", "CartPole-v1").learn(80, callback)
        >>> [checkpoint.step for checkpoint in handrail.load_run("runs/dqn").checkpoints]
        [40, 80]
    """

    model: Any

    @validated
    def __init__(
        self,
        out: str | os.PathLike[str],
        *,
        success: SignalSource = None,
        failure: SignalSource = None,
        probes: Any = None,
        checkpoint_every: Annotated[float | None, Field(ge=1)] = None,
        checkpoint_cap_mb: float = 500,
        rules: Mapping[str, str] | None = None,
        notify: Listener = None,
        max_failure_rate: Annotated[float | None, Field(ge=0, le=1)] = None,
        goal: SignalSource = None,
        collision: SignalSource = None,
    ) -> None:
        super().__init__()
        self._recording = Recording(
            Path(out).expanduser().absolute(), *signal_sources(success, failure, goal, collision)
        )
        self._source = read_probe_source(probes)
        self._checkpoint_every, self._checkpoint_cap_mb = checkpoint_every, checkpoint_cap_mb
        self._rules, self._alerts = check_rules(rules or {}), Alerts(notify)
        self._max_failure_rate = max_failure_rate
        self._recent = RecentEpisodes()
        self._tap = Tap(self._hear_statistics)

    def _on_training_start(self) -> None:
        model, out = self.model, self._recording.out
        earlier = _PROGRESS.get(model, {}).get(out) if is_record(out) else None
        self._progress = progress = earlier or Progress(ProbeKeeper(self._given_probes()), model.num_timesteps)
        self._counted, progress.checkpointed = model.num_timesteps, progress.step
        is_mid_episode = earlier is not None and model.num_timesteps > 0
        if not is_mid_episode:
            progress.running.clear()
            progress.learner_returns.clear()
            progress.waiting.clear()
        self._recording.tracker.running = progress.running
        self._recording.tracker.expect(model.observation_space)
        self._joined_late = set(range(model.n_envs) if model.num_timesteps and not earlier else ())
        self._epsilon = getattr(model, "exploration_rate", None) or None
        self._raw = RawObservations(model)
        # A signal's function may read the environment itself, and another vector environment may reuse its infos.
        signals = self._recording.tracker.goal, self._recording.tracker.collision
        is_plain = type(model.get_env().unwrapped) in (DummyVecEnv, SubprocVecEnv)
        self._can_wait = is_plain and not any(signal.function for signal in signals)
        self._has_lives = plays_lives(model.get_env())
        if monitors_scaled_rewards(model.get_env()) and not earlier:
            warnings.warn(SCALED_REWARDS, HandrailWarning, stacklevel=2)
        why_not = why_unmeasurable(model.policy) or self._raw.why_unknown
        self._is_measurable = not why_not
        if why_not and not earlier:
            _warn(f"there is no criticality to record for this model: {why_not}")
        self._every = self._checkpoint_every or max(1, self.locals["total_timesteps"] // _CHECKPOINTS_BY_DEFAULT)

        self._recording.open(partial(self._make_writer, is_new_model=not earlier), unclosed="interrupted")
        self._recording.statistics.restart(model.observation_space, model.action_space, progress.step)
        _PROGRESS.setdefault(model, {})[out] = progress
        if self._tap not in self.logger.output_formats:
            self.logger.output_formats.append(self._tap)
        if not is_mid_episode:
            self._recording.guard(self._see_first_states)
        detach_shaping(model.env)  # Ctrl-C leaves it on.
        if progress.shaped:
            progress.shaped.attach(model.env)
        self._recording.guard(self._begin_supervision)

    def _on_rollout_start(self) -> None:
        self._recording.guard(lambda: self._learner.begin_rollout())

    def _on_step(self) -> bool:
        # A step late, so that a checkpoint includes the update that followed its step.
        if self._progress.step // self._every > self._progress.checkpointed // self._every:
            self._recording.guard(self._checkpoint)
        return self._recording.guard(self._record_step) is not False

    def _on_training_end(self) -> None:
        self._recording.guard(self._catch_up)
        self._on_rollout_start()
        detach_shaping(self.model.env)
        self._tap.write(self.logger.name_to_value, {})  # The last update's, which are never dumped.
        if self._progress.step > self._progress.checkpointed:
            self._recording.guard(self._checkpoint)
        self.logger.output_formats.remove(self._tap)
        self._recording.finish()

    def _begin_supervision(self) -> None:
        assert self._recording.writer is not None
        self._learner = SB3Learner(self.model, self._recording.writer, self._recording.tracker, self._progress)
        self._recording.supervise(self._learner, self._rules, self._alerts)

    def _given_probes(self) -> Probes | None:
        probes, notes = given_probes(self._source, describe_run(self.model).task)
        for note in notes:
            _warn(note)
        if probes is None or why_unmeasurable(self.model.policy):
            return None
        return probes.fitted(SB3Policy(self.model.policy).fit)

    def _make_writer(self, is_new_model: bool) -> RunWriter:
        out = self._recording.out
        if is_record(out) and not self._progress.step:
            raise HandrailError(
                f"{out} already holds a run: choose another folder, or continue it with reset_num_timesteps=False"
            )
        header = describe_run(self.model)
        writer = RunWriter(out, header, resume=is_record(out), shares_folder=True)
        has_lost = is_new_model and has_lost_normalisation(self.model, writer.header.hyperparameters)
        limit = {} if self._max_failure_rate is None else {"max_failure_rate": self._max_failure_rate}
        writer.amend(
            # Someone who calls `learn` a second time may well call it a third.
            plan=Plan() if self._progress.step else Plan(steps=self.locals["total_timesteps"]),
            hyperparameters=header.hyperparameters,
            task=writer.header.task.model_copy(update=limit),
        )
        if aside := abandon_after(out, self._progress.step):
            _warn(f"this model is at step {self._progress.step:,}, so the record's later part has moved to {aside}")
        first = {UPDATES: self.model._n_updates} | ({NORMALISATION_LOST: 1} if has_lost else {})
        writer.add_scalars(self._progress.step, first)
        if is_new_model and (stored := read_probes(out)):
            self._progress.keeper.carry_on_from(stored, self._progress.step)
        return writer

    def _see_first_states(self) -> None:
        observations = self._raw.latest(self.model._last_obs)
        for copy in range(self.model.n_envs):
            self._progress.keeper.see(copy, copy_of(observations, copy), starts_episode=True)

    def _record_step(self) -> bool:
        """Returns whether to train on."""
        seen, progress, supervisor = self.locals, self._progress, self._recording.supervisor
        assert supervisor is not None
        if self.num_timesteps > self._counted + self.model.n_envs:
            raise HandrailError("the callback must see every step: pass it to learn, not to another callback")
        progress.step, self._counted = progress.step + self.num_timesteps - self._counted, self.num_timesteps
        step = take_step(progress.step, seen, self._raw, self.model)
        progress.waiting.append(step)
        # Right after torch has run, every line runs several times slower, so steps are worked through together.
        is_ordinary = self._can_wait and len(progress.waiting) < _MOST_WAITING and step.is_ordinary
        if is_ordinary and not supervisor.is_due():
            self._epsilon = getattr(self.model, "exploration_rate", None)
            return True

        has_blown_up = self._catch_up()
        # Kept for the next step: by the time that an episode's end is seen, a schedule may have moved on.
        self._epsilon = getattr(self.model, "exploration_rate", None)
        trains_on = supervisor.attend(is_urgent=has_blown_up)
        if progress.step < step.number:
            self._recording.statistics.restart(self.model.observation_space, self.model.action_space, progress.step)
            if has_blown_up:
                return self._start_afresh()
        return trains_on

    def _catch_up(self) -> bool:
        """Record the steps that are waiting. Returns whether a value has blown up."""
        steps, self._progress.waiting = self._progress.waiting, []
        for step in steps:
            self._follow_episodes(step)
        return bool(steps) and self._recording.add_steps(steps[-1].number, *as_learned_from(steps))

    def _follow_episodes(self, step: Step) -> None:
        tracker, progress = self._recording.tracker, self._progress
        for copy, (info, done) in enumerate(zip(step.infos, step.dones, strict=True)):
            progress.learner_returns[copy] += step.paid[copy]
            upcoming = reached = copy_of(step.raw_observations, copy)
            if done and "terminal_observation" in info:  # `upcoming` already belongs to the next episode.
                reached = self._raw.terminal(info["terminal_observation"])
                self._recording.statistics.see_last(step.number, reached)
            if self._has_lives and "episode" not in info and not intervention_notes(info).get("switched_off"):
                done = False
            timed_out = done and bool(info.get("TimeLimit.truncated"))
            before = episode.collisions.total if (episode := tracker.running.get(copy)) else 0
            ends = done and not timed_out, timed_out
            row = tracker.step(copy, step.actions[copy], reached, step.rewards[copy], ends, info)
            if ((row["collisions"] or 0) if row else tracker.running[copy].collisions.total) > before:
                progress.keeper.see_collision(copy)
            progress.keeper.see(copy, upcoming, starts_episode=done)
            if row:
                self._record_episode(copy, row, info.get("episode", {}))

    def _start_afresh(self) -> bool:
        """After a rollback, keep the step that blew up from the learner. Returns whether that was possible."""
        discard_step(self.model, self.locals)
        if not all_finite(fresh := self._raw.latest(self.locals["new_obs"])):
            assert self._recording.supervisor is not None
            self._recording.add_steps(self._progress.step + 1, fresh, None, np.zeros(0), ())
            self._recording.supervisor.halt("The observation is still not finite after a reset.")
            return False
        self._progress.running.clear()
        self._progress.learner_returns.clear()
        self._see_first_states()
        return True

    def _record_episode(self, copy: int, row: dict[str, Any], monitored: dict[str, Any]) -> None:
        paid = self._progress.learner_returns.pop(copy)
        if monitored and copy in self._joined_late and monitored["l"] != row["length"]:
            # Monitor also saw the part that was played before we began.
            paid, row["reward"], row["length"] = float(monitored["r"]), float(monitored["r"]), int(monitored["l"])
        self._joined_late.discard(copy)
        row = with_task_reward(row, paid, monitored.get("r"))
        row["epsilon"] = self._epsilon
        self._recording.add_episode({"step": self._progress.step, **row})
        self._recent.add(row, self.logger)

    def _hear_statistics(self, values: dict[str, float]) -> None:
        if self._recording.writer:  # After Ctrl-C the tap stays in the logger, though another callback has taken over.
            self._recording.guard(self._record_statistics, values)

    def _record_statistics(self, values: dict[str, float]) -> None:
        assert self._recording.writer is not None
        self._recording.writer.add_scalars(
            self._progress.step, {tag: values[tag] for tag in values if tag not in _OURS}
        )

    def _checkpoint(self) -> None:
        writer = self._recording.writer
        assert writer is not None
        self._catch_up()
        learner = self._learner
        self._recording.add_checkpoint(learner, learner.first_weights, self.model._n_updates, self._checkpoint_cap_mb)
        probes = self._progress.keeper.probes()
        writer.set_probes(probes)
        if self._is_measurable:
            policy = SB3Policy(self.model.policy, statistics_of(self.model.get_env()))
            tag, measure = _MEASURES[policy.output]
            value = float(measure(policy.scores(probes.observations)).mean())
            writer.add_scalars(self._progress.step, {tag: value})
            self.logger.record(tag, value)
        self._progress.checkpointed = self._progress.step


def _warn(message: str) -> None:
    warnings.warn(f"Handrail: {message}.", HandrailWarning, stacklevel=3)


_MEASURES: dict[str, Any] = {
    "q_values": ("handrail/criticality", q_variance),
    "probabilities": ("handrail/decisiveness", decisiveness),
}
_OURS = {tag for tag, _ in _MEASURES.values()}  # Already in the record, at their checkpoint's own step.
