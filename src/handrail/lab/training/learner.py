"""One of our learners in mid-run: its state, its record, and the changes that a supervisor may make."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from handrail.control.shaping.settings import Intervention
from handrail.core.errors import HandrailError
from handrail.evaluation.probing import as_probes
from handrail.io.runs import Probes, RunWriter, history
from handrail.io.runs.history import Snapshot
from handrail.io.runs.live import Controls
from handrail.lab.training.config import TrainConfig
from handrail.lab.training.control_runs import ControlRuns
from handrail.lab.training.loggers import Loggers
from handrail.lab.training.off_policy_trainer import OffPolicyTrainer
from handrail.lab.training.ppo_trainer import PPOTrainer
from handrail.lab.training.trainer import Trainer
from handrail.lab.worlds.shaped import Intervened, intervened
from handrail.lab.worlds.world import UNBOUNDED, World

_VISITED = "probes.visited"

_State = TypeVar("_State")
_STORED_AS = {"movement": "gait", "hyperparameters": "knobs"}  # Their names in format 1.
_OPTIONAL = ("gait.",)  # Older snapshots lack these, and learning does not depend on them.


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
        self._loggers, self.control_runs = Loggers(self._folder), ControlRuns(self._folder)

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
        self._loggers.add(step, chunk.scalars)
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
        """Commands count from here, all at once: a kill before this leaves a run that has had none of them."""
        history.save_snapshot(self._folder, self._snapshot())
        if self._kept_bytes is not None:
            self._kept_bytes = None
            history.rewind_to_snapshot(self._folder)
            self._loggers.close()
            self._loggers = Loggers(self._folder)
        self.control_runs.launch()

    def close(self) -> None:
        self._loggers.close()

    def policy(self) -> tuple[dict[str, Any], dict[str, Any]]:
        return self._trainer.checkpoint(self._state)

    def controls(self) -> Controls:
        return Controls(
            hyperparameters=self._hyperparameters(),
            intervention=self._world.intervention.in_brief() if isinstance(self._world, Intervened) else {},
            restore_points=[point.step for point in history.restore_points(self._folder)],
            refusals=self._trainer.refusals,
        )

    def turn(self, hyperparameter: str, value: float) -> None:
        self._rebuild(self._changed | {hyperparameter: value})
        self._state = self._trainer.turned(self._state, hyperparameter, value)

    def intervene(self, table: dict[str, Any]) -> None:
        before = self._world
        self._rebuild(self._changed | {"intervention": table})
        assert isinstance(self._world, Intervened)
        self._state = self._trainer.moved(self._state, before, self._world)
        task = self._record.header.task
        bounds = (*(task.value_range or UNBOUNDED), *self._world.value_range(self._config.agent.discount))
        self._record.amend(task=task.allowing(*bounds))

    def roll_back(self, step: int) -> Path | None:
        changed, hyperparameters = self._changed, self._hyperparameters()
        point = history.read_snapshot(dict(history.restore_points(self._folder))[step])
        self._restore(point)
        for hyperparameter in changed.keys() & hyperparameters.keys():
            self.turn(hyperparameter, hyperparameters[hyperparameter])
        if changed.get("intervention") != point.changed.get("intervention"):
            self.intervene(changed["intervention"])
        self._kept_bytes = point.table_bytes
        return history.copy_aside(self._folder, step)

    def fork(self) -> Path:
        return self.control_runs.fork(self._snapshot())

    def _hyperparameters(self) -> dict[str, float]:
        return {
            hyperparameter: float(f"{value:.6g}")
            for hyperparameter, value in self._trainer.hyperparameters(self._state).items()
        }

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


def to_arrays(state: Any) -> dict[str, np.ndarray]:
    return {_name(path): np.asarray(leaf) for path, leaf in jax.tree.leaves_with_path(state)}


def from_arrays(arrays: Mapping[str, np.ndarray], like: _State) -> _State:
    def restore(path: Any, template: jax.Array) -> jax.Array:
        stored = arrays.get(_name(path))
        if stored is None and _name(path).startswith(_OPTIONAL):
            return template
        if stored is None or stored.shape != template.shape:
            raise HandrailError(f"the saved state does not fit this learner at {_name(path)}: it cannot resume")
        return jnp.array(stored, template.dtype)

    return jax.tree.map_with_path(restore, like)


def _name(path: Any) -> str:
    field, dot, rest = jax.tree_util.keystr(path, simple=True, separator=".").partition(".")
    return _STORED_AS.get(field, field) + dot + rest
