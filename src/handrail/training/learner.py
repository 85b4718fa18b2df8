"""One of our learners in mid-run: its state, its record, and the changes that a supervisor may make."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from handrail.interventions.settings import Intervention
from handrail.interventions.world import Intervened, intervened
from handrail.rollouts.probing import as_probes
from handrail.runs import Probes, RunWriter, history
from handrail.runs.history import Snapshot
from handrail.runs.live import Controls
from handrail.training.config import TrainConfig
from handrail.training.mirrors import Mirrors
from handrail.training.off_policy_trainer import OffPolicyTrainer
from handrail.training.ppo_trainer import PPOTrainer
from handrail.training.snapshots import from_arrays, to_arrays
from handrail.training.trainer import Trainer
from handrail.training.twins import Twins
from handrail.worlds.world import UNBOUNDED, World

_VISITED = "probes.visited"


class OurLearner:
    is_repeatable = True

    def __init__(self, config: TrainConfig, record: RunWriter, landmarks: Probes | None) -> None:
        self._config, self._record, self._landmarks = config, record, landmarks
        self._folder, self._task = record.folder, config.world.build()
        self._visited: dict[str, np.ndarray] = {}
        self._kept_bytes: dict[str, int] | None = None  # Of each table, after a rollback that is yet to be saved.
        if snapshot := history.rewind_to_snapshot(self._folder):
            self._restore(snapshot)
            if _VISITED in snapshot.state:  # Or the rules would judge by states from a future that was undone.
                self._set_probes(snapshot.state[_VISITED])
        else:
            self._rebuild({})
            self._state = self._trainer.initial_state()
            history.save_restore_point(self._folder, self._snapshot(), config.checkpoint_cap_mb)
        self._mirrors, self.twins = Mirrors(self._folder), Twins(self._folder)

    @property
    def step(self) -> int:
        return self._trainer.counts(self._state)[0]

    @property
    def progress(self) -> float:
        return self._config.progress(*self._trainer.counts(self._state))

    def advance(self) -> None:
        """Train for a chunk, and record it."""
        every, (_, episodes_before) = self._config.checkpoint_every, self._trainer.counts(self._state)
        self._state, chunk = self._trainer.advance(self._state)
        step, episodes = self._trainer.counts(self._state)
        self._record.add_episodes(chunk.episodes)
        self._record.add_scalars(step, chunk.scalars)
        self._mirrors.add(step, chunk.scalars)
        if self.progress >= 1 or episodes // every > episodes_before // every:
            self.checkpoint()
            if self.progress < 1:  # Not at a stop's checkpoint, which a replay would not have.
                history.save_restore_point(self._folder, self._snapshot(), self._config.checkpoint_cap_mb)

    def checkpoint(self) -> None:
        self._record.add_checkpoint(self.step, *self.policy(), self._config.checkpoint_cap_mb)
        self._set_probes(self._trainer.visited(self._state).reshape(-1, *self._task.observation_shape))

    def _set_probes(self, visited: np.ndarray) -> None:
        marked, self._visited = self._landmarks, {_VISITED: visited}
        if marked and "intervention" in self._changed:
            marked = replace(marked, exact_q=None)
        self._record.set_probes(replace(marked, visited=visited) if marked else as_probes(visited, []))

    def save(self) -> None:
        """Orders count from here, all at once: a kill before this leaves a run that has had none of them."""
        history.save_snapshot(self._folder, self._snapshot())
        if self._kept_bytes is not None:
            self._kept_bytes = None
            history.rewind_to_snapshot(self._folder)
            self._mirrors.close()
            self._mirrors = Mirrors(self._folder)
        self.twins.launch()

    def close(self) -> None:
        self._mirrors.close()

    def policy(self) -> tuple[dict[str, Any], dict[str, Any]]:
        return self._trainer.checkpoint(self._state)

    def controls(self) -> Controls:
        return Controls(
            knobs=self._knobs(),
            intervention=self._world.intervention.in_brief() if isinstance(self._world, Intervened) else {},
            restore_points=[point.step for point in history.restore_points(self._folder)],
            refusals=self._trainer.refusals,
        )

    def turn(self, knob: str, value: float) -> None:
        self._rebuild(self._changed | {knob: value})
        self._state = self._trainer.turned(self._state, knob, value)

    def intervene(self, table: dict[str, Any]) -> None:
        self._rebuild(self._changed | {"intervention": table})
        assert isinstance(self._world, Intervened)
        self._state = self._trainer.moved_into(self._state, self._world)
        task = self._record.header.task
        bounds = (*(task.value_range or UNBOUNDED), *self._world.value_range(self._config.agent.discount))
        self._record.amend(task=task.allowing(*bounds))

    def roll_back(self, step: int) -> Path | None:
        changed, knobs = self._changed, self._knobs()
        point = history.read_snapshot(dict(history.restore_points(self._folder))[step])
        self._restore(point)
        for knob in changed.keys() & knobs.keys():
            self.turn(knob, knobs[knob])
        if changed.get("intervention") != point.changed.get("intervention"):
            self.intervene(changed["intervention"])
        self._kept_bytes = point.table_bytes
        return history.copy_aside(self._folder, step)

    def fork(self) -> Path:
        return self.twins.fork(self._snapshot())

    def _knobs(self) -> dict[str, float]:
        return {knob: float(f"{value:.6g}") for knob, value in self._trainer.knobs(self._state).items()}

    def _snapshot(self) -> Snapshot:
        sizes = history.table_sizes(self._folder) if self._kept_bytes is None else self._kept_bytes
        return Snapshot(self.step, to_arrays(self._state) | self._visited, self._changed, sizes)

    def _restore(self, snapshot: Snapshot) -> None:
        self._rebuild(snapshot.changed)
        self._state = from_arrays(snapshot.state, like=self._trainer.initial_state())

    def _rebuild(self, changed: dict[str, Any]) -> None:
        """A held epsilon, rehearsal and an intervention are compiled into the loop. The rest are in the state."""
        config, self._changed = self._config, changed
        self._world: World = intervened(self._task, config.intervention)
        if "epsilon" in changed:
            held = config.exploration.model_copy(update=dict.fromkeys(("start", "floor"), changed["epsilon"]))
            config = config.model_copy(update={"exploration": held})
        if "rehearsal" in changed:
            agent = config.agent.model_copy(update={"rehearsal": changed["rehearsal"]})
            config = config.model_copy(update={"agent": agent})
        if "intervention" in changed:  # Even an empty one keeps the task's reward of the episodes under way.
            self._world = Intervened(self._task, Intervention.from_table(changed["intervention"]))
            config = config.model_copy(update={"intervention": self._world.intervention})
        self._trainer: Trainer = (PPOTrainer if config.agent.name == "ppo" else OffPolicyTrainer)(config, self._world)
