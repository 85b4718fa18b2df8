"""A run, wherever it came from."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from handrail.io.runs.checkpoints import Checkpoint, list_checkpoints
from handrail.io.runs.header import Plan, Task, read_header
from handrail.io.runs.journal import Entry, read_journal
from handrail.io.runs.live import current_status
from handrail.io.runs.names import Role, first_named, tags_for
from handrail.io.runs.probes import Probes, read_probes
from handrail.io.runs.tables import EPISODES, SCALARS, STEP_STATISTICS, conform, read_rows


class Logged(NamedTuple):
    """The statistic that stands in for a signal. A total is a count for each window; otherwise it is a mean."""

    tag: str
    is_total: bool = False


@dataclass(frozen=True, repr=False, eq=False)
class Run:
    """One training run, as `load_run` returns it, whichever tool made it.

    Attributes:
        episodes: A Polars frame with a row for each training episode: `step` at its end, the task's `reward`,
            `length`, `goals` and `collisions`. What is unknown is null.
        evaluations: The same for evaluation episodes.
        scalars: Logged statistics, as `tag`, `step` and `value`.
        step_statistics: Of each observation feature, action and reward term, in windows of steps.
        hyperparameters: The trainer's settings, as far as they are known.
        checkpoints: Each one's `step` and `path`, in order.
        status: Of a run record: `running`, `finished`, `interrupted`, `failed` (with its `error`) or `died`.
        journal: The warnings raised while it trained, and the commands that it was given.
        notes: What was skipped or assumed in reading it.

    Example:
        >>> run = handrail.load_run("runs/cartpole")
        >>> run.status, run.episodes.columns[:3]
        ('finished', ['step', 'reward', 'length'])
    """

    name: str
    path: Path
    source: str
    episodes: pl.DataFrame = field(default_factory=lambda: conform({}, EPISODES))
    evaluations: pl.DataFrame = field(default_factory=lambda: conform({}, EPISODES))
    scalars: pl.DataFrame = field(default_factory=lambda: conform({}, SCALARS))
    checkpoints: list[Checkpoint] = field(default_factory=list)
    probes: Probes | None = None
    task: Task = field(default_factory=Task)
    config: dict[str, Any] = field(default_factory=dict)
    seed: int | None = None
    status: str | None = None
    notes: list[str] = field(default_factory=list)
    logged: dict[str, Logged] = field(default_factory=dict)
    """For a log of window means, which are not episodes: the tag of its reward, goals and collisions."""
    columns: dict[str, str] = field(default_factory=dict)
    """For a table: the column that each signal was read from. `other_columns` were not used."""
    other_columns: list[str] = field(default_factory=list)
    functions: dict[int, Callable[..., Any]] = field(default_factory=dict)
    """By step, the Python functions that stand in for checkpoints."""
    plan: Plan = field(default_factory=Plan)
    journal: list[Entry] = field(default_factory=list)
    error: str | None = None
    unreadable: list[str] = field(default_factory=list)
    """Why each log of this run, or each run beside it, could not be read."""
    has_learner_steps: bool = True
    """Whether its episodes' steps can be set against its checkpoints'."""
    step_statistics: pl.DataFrame = field(default_factory=lambda: conform({}, STEP_STATISTICS))
    hyperparameters: dict[str, Any] = field(default_factory=dict)
    restarts: int = 0

    @property
    def has_logs(self) -> bool:
        return bool(len(self.episodes) or len(self.scalars) or len(self.evaluations))

    @property
    def last_step(self) -> int:
        logs = (
            self.episodes
            if len(self.episodes)
            else pl.concat([each.select("step") for each in (self.scalars, self.evaluations)])
        )
        return (
            int(logs["step"].to_numpy().max()) if len(logs) else max((step for step, _ in self.checkpoints), default=0)
        )

    @property
    def progress(self) -> float | None:
        """The share of its plan that it has trained for, if it has a plan."""
        pairs = (self.last_step, self.plan.steps), (len(self.episodes), self.plan.episodes)
        return max((done / planned for done, planned in pairs if planned), default=None)

    def is_episodic(self, signal: str) -> bool:
        return self.episodes[signal].count() > 0

    def is_total(self, signal: str) -> bool:
        """Whether the signal was logged as a count for each window of steps, and not as a mean for an episode."""
        return not self.is_episodic(signal) and signal in self.logged and self.logged[signal].is_total

    def curve(self, signal: str) -> pl.DataFrame:
        """`step` and `value` of the reward, goals or collisions: of each episode if known, or else as logged."""
        if self.is_episodic(signal) or signal not in self.logged:
            rows = self.episodes.select("step", value=pl.col(signal).cast(pl.Float64))
        else:
            rows = self.scalars.filter(tag=self.logged[signal].tag).drop("tag")
        return rows.filter(pl.col("value").is_finite())

    def statistic(self, *tags: str) -> pl.DataFrame:
        """`step` and finite `value` of the first of these tags that was logged."""
        rows = self.scalars.filter(pl.col("tag").is_in(tags), pl.col("value").is_finite())
        logged = set(rows["tag"].unique())
        return rows.filter(tag=next((tag for tag in tags if tag in logged), "")).drop("tag")

    def named(self, role: Role) -> pl.DataFrame:
        """`step` and finite `value` of a statistic, whatever this run's trainer calls it."""
        return self.statistic(first_named(tags_for(role), self._tags) or "")

    @cached_property
    def _tags(self) -> list[str]:
        return self.scalars["tag"].unique(maintain_order=True).to_list()

    def __repr__(self) -> str:
        return f"<Run {self.name!r}: {len(self.episodes)} episodes, {len(self.checkpoints)} checkpoints>"


def read_record(folder: Path) -> Run:
    status, header = current_status(folder), read_header(folder)
    episodes = read_rows(folder, "episodes")
    # Some environments report an event only when it happens, so episodes before the first had none.
    signals = [name for name in ("goals", "collisions") if episodes[name].count()]
    episodes = episodes.with_columns(pl.col(signals).fill_null(0))
    unseen = [name for name in ("goals", "collisions") if len(episodes) and name not in signals]
    is_evaluation = pl.col("phase").eq_missing("evaluation")
    plan = Plan.model_validate(header.config) if header.source == "handrail" else header.plan
    return Run(
        name=folder.resolve().name,
        path=folder,
        source=header.source,
        episodes=episodes.filter(~is_evaluation),
        evaluations=episodes.filter(is_evaluation),
        scalars=read_rows(folder, "scalars"),
        step_statistics=read_rows(folder, "step_statistics"),
        hyperparameters=header.hyperparameters,
        checkpoints=list_checkpoints(folder),
        probes=read_probes(folder),
        task=header.task,
        plan=plan,
        journal=read_journal(folder),
        config=header.config,
        seed=header.seed,
        status=status,
        error=header.error,
        notes=[f"the environment never reported {name}, so they are unknown" for name in unseen],
    )
