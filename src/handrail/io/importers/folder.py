"""The files of one folder, put together as runs. A file that cannot be read is named and skipped."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np
import polars as pl

from handrail.core.errors import HandrailError
from handrail.io.importers.alignment import align_steps
from handrail.io.importers.bare_series import is_named_reward, read_printed_log, read_scalar_file
from handrail.io.importers.columns import Mapped, logged_signals
from handrail.io.importers.events import join_restarts, read_event_file
from handrail.io.importers.grouping import Kind, is_evaluation
from handrail.io.importers.models import Series, checkpoint_rewards, onnx_series, sb3_series, torch_series
from handrail.io.importers.saved_settings import saved_settings
from handrail.io.importers.sb3_logs import is_monitor, join_monitors, read_evaluations, read_monitor
from handrail.io.importers.scalar_table import read_json_lines
from handrail.io.importers.tables import NO_HEADER, read_table
from handrail.io.importers.trackers import Tracked, read_tracked
from handrail.io.runs import Run
from handrail.io.runs.names import GROUP_REWARD_TAG, first_named, tags_for, trainer_of
from handrail.io.runs.run import Logged
from handrail.io.runs.tables import EPISODES, SCALARS, conform

_LFS_POINTER = b"version https://git-lfs"
_LOG_KINDS = {"monitor", "evaluations", "events", "progress", "json lines", "scalar file", "printed", "tracked"}

_SAVE_THEIR_BEST = ("skrl", "rl_games")  # It is a copy under another name, and no other agent.

_T = TypeVar("_T")


class Folder:
    def __init__(self, name: str, path: Path, files: Iterable[tuple[Kind, Path]], mapped: Mapped) -> None:
        self._name, self._path, self._mapped = name, path, mapped
        self.problems: list[str] = []
        self.unreadable: list[str] = []
        """Those of the problems that cost a log, and so perhaps a verdict."""
        self._files: dict[Kind, list[Path]] = defaultdict(list)
        files = list(files)
        # Beside a trainer's own logs, a table that cannot be read is more likely its settings than another run.
        self._tables_are_runs = not any(kind in _LOG_KINDS for kind, _ in files)
        for kind, file in files:
            # Stable-Baselines3 leaves its progress file empty until it first logs.
            is_log = (kind in _LOG_KINDS - {"progress"} and file.name != "history.json") or (
                kind == "table" and self._tables_are_runs
            )
            if self._each([file], _check_readable, is_log):
                self._files["table" if kind == "monitor" and not is_monitor(file) else kind].append(file)

    def runs(self) -> list[Run]:
        tables = [
            run for runs in self._each(self._files["table"], self._read_table, self._tables_are_runs) for run in runs
        ]
        # Beside anything that says what it is, a file of bare numbers is another statistic and no run.
        named = [run for run in tables if is_named_reward(run.path.stem) or not _is_bare(run)]
        tables = self._with_evaluations_joined(named if named or not self._tables_are_runs else tables)
        progress: list[Run] = []
        for runs in self._each(self._files["progress"], self._read_table):
            (progress if len(runs) == 1 else tables).extend(runs)
        logged = self._logged_run(progress)
        series = self._series(is_unity=logged.source == "ml-agents")
        if logged.source in _SAVE_THEIR_BEST and series:
            series = [max(series, key=lambda each: len(each.saved))]
        # A lone table beside checkpoints or statistics is that run's own.
        if (
            len(tables) == 1
            and tables[0].episodes.height
            and logged.episodes.is_empty()
            and (series or logged.has_logs)
        ):
            table = tables.pop()
            logged = replace(logged, episodes=table.episodes, columns=table.columns, notes=logged.notes + table.notes)
            logged = logged if len(logged.scalars) else replace(logged, scalars=table.scalars)
            logged = replace(logged, evaluations=table.evaluations) if len(table.evaluations) else logged

        if len(series) == 1:
            runs = [_with_models(logged, series[0])]
        else:  # With several agents in one folder, nothing says whose the logs are.
            runs = [logged] * logged.has_logs
            runs += [_with_models(Run(f"{self._name}/{each.name}", self._path, ""), each) for each in series]
            self.problems += [] if logged.has_logs else logged.notes
        if len(runs + tables) == 1 and self._path.is_dir():
            (only,) = runs + tables
            runs, tables = [replace(only, hyperparameters=only.hyperparameters or saved_settings(self._path))], []
        tracked = [
            self._as_run(each) for found in self._each(self._files["tracked"], self._read_tracked) for each in found
        ]
        return [self._with_signals(run) for run in runs + tables + tracked]

    def _with_evaluations_joined(self, tables: list[Run]) -> list[Run]:
        """train.csv beside eval.csv is one run, as DrQ and TD-MPC write it."""
        training = [run for run in tables if re.match(r"(?i)train(ing)?(?![a-z])", run.path.stem)]
        evaluation = [run for run in tables if is_evaluation(run.path.stem) or run.path.stem.lower() == "test"]
        if len(training) != 1 or len(evaluation) != 1:
            return tables
        (run,), (other,) = training, evaluation
        episodes = other.episodes.with_columns(phase=pl.lit("evaluation"))
        logged = other.scalars.with_columns(tag="eval/" + pl.col("tag"))
        joined = replace(run, name=self._name, path=self._path, evaluations=episodes, notes=run.notes + other.notes)
        joined = replace(joined, scalars=pl.concat([run.scalars, logged]))
        return [joined, *(each for each in tables if each is not run and each is not other)]

    def _read_tracked(self, path: Path) -> list[Tracked]:
        return [each for each in read_tracked(path, self._mapped) if len(each.scalars)]

    def _as_run(self, tracked: Tracked) -> Run:
        """A tracker's folders are named by ids, so its own name for the run takes the place of the last."""
        is_database = self._files["tracked"][0].suffix == ".db"
        above = self._name if is_database else self._name.rpartition("/")[0]
        name = "/".join(filter(None, [above, tracked.name])) if tracked.name else self._name
        path = self._path / tracked.name if is_database else self._path
        run = Run(name, path, tracked.source, scalars=tracked.scalars, notes=tracked.notes, error=tracked.error)
        return replace(run, hyperparameters=tracked.settings, status="failed" if tracked.error else None)

    def runs_beside(self, record: Run) -> list[Run]:
        """The record, with whatever it lacks taken from the trainer's own files; then any other runs there."""
        self._files["monitor"] = []  # The record has the same episodes.
        logged = self._logged_run(
            [run for runs in self._each(self._files["progress"], self._read_table) for run in runs]
        )
        run = replace(
            record,
            evaluations=record.evaluations if len(record.evaluations) else logged.evaluations,
            scalars=record.scalars if len(record.scalars) else logged.scalars,
            notes=record.notes + logged.notes,
        )
        others = []
        if not record.checkpoints:
            series = self._series(is_unity=False)
            if len(series) == 1:
                run = _with_models(run, series[0])
            else:
                others = [_with_models(Run(f"{self._name}/{each.name}", self._path, ""), each) for each in series]
        return [replace(run, notes=run.notes + self.problems), *others]

    def _each(self, paths: Sequence[Path], read: Callable[[Path], _T], is_log: bool = True) -> list[_T]:
        results = []
        for path in paths:
            try:
                results.append(read(path))
            except (HandrailError, OSError) as error:
                problem = f"{path} cannot be read: {error.strerror}" if isinstance(error, OSError) else str(error)
                self.problems.append(problem)
                if is_log:
                    self.unreadable.append(problem)
        return results

    def _read_table(self, path: Path) -> list[Run]:
        return read_table(path, self._name if path == self._path else f"{self._name}/{path.stem}", self._mapped)

    def _logged_run(self, progress: list[Run]) -> Run:
        files, mapped = self._files, self._mapped
        monitors = self._each(files["monitor"], lambda path: read_monitor(path, self._path, mapped))
        columns = {signal: name for monitor in monitors for signal, name in monitor.columns.items()}
        episodes, monitored_evaluations, notes = join_monitors(monitors)
        notes += [note for run in progress for note in run.notes]
        event_files = self._each(files["events"], read_event_file)
        events, event_notes = join_restarts(event_files)
        sources = [run.scalars for run in progress]
        if not any(map(len, sources)):
            for path in files["json lines"]:  # A history.json may be anything.
                is_log = path.name != "history.json"
                for scalars, more_notes in self._each([path], lambda path: read_json_lines(path, mapped), is_log):
                    sources.append(scalars)
                    notes += more_notes
        sources += self._each(files["scalar file"], read_scalar_file)
        if not (any(map(len, sources)) or len(events)):
            for scalars, more_notes in self._each(files["printed"], lambda path: read_printed_log(path, mapped)):
                sources.append(scalars)
                notes += more_notes
        if own := next((run for run in progress if len(run.episodes) and episodes.is_empty()), None):
            episodes, columns = own.episodes, own.columns
        if (status := self._path.parent / "run_logs" / "training_status.json").is_file():
            sources += self._each([status], lambda path: checkpoint_rewards(path, self._path.name), is_log=False)

        scalars = _fullest_of_each_tag([*sources, _by_environment_steps(events)])
        source = trainer_of(scalars["tag"].unique()) or ("torchrl" if files["scalar file"] else None)
        # EvalCallback's file has the same episodes as its environment's monitor, at their exact steps.
        saved = self._each(files["evaluations"], read_evaluations)
        evaluations = pl.concat(saved) if saved else monitored_evaluations
        is_sb3 = files["monitor"] or files["evaluations"]
        source = source or ("stable-baselines3" if is_sb3 else "tensorboard" if len(events) else "")
        return Run(
            self._name,
            self._path,
            source,
            episodes,
            evaluations.sort("step", maintain_order=True),
            scalars,
            notes=list(dict.fromkeys(notes + event_notes)),
            columns=columns,
            restarts=max(0, sum(len(file.scalars) > 0 for file in event_files) - 1),
            hyperparameters=next((file.settings for file in event_files if file.settings), {}),
        )

    def _series(self, is_unity: bool) -> list[Series]:
        # ML-Agents' .pt files are the same policies as its ONNX files.
        torch_files = [] if is_unity or self._files["onnx"] else self._files["torch"]
        found = []
        for series, problems in (
            sb3_series(self._files["zip"]),
            onnx_series(self._files["onnx"]),
            torch_series(torch_files),
        ):
            found += series
            self.problems += problems
        return found

    def _with_signals(self, run: Run) -> Run:
        logged = logged_signals(run.scalars["tag"].unique(maintain_order=True), self._mapped)
        run = replace(run, logged=logged, episodes=run.episodes.drop("clock", strict=False))
        if "reward" not in self._mapped:
            run = _with_group_reward(run)
        if (
            run.episodes.is_empty()
            and "reward" in logged
            and logged["reward"].tag in tags_for("episode reward")
            and "export" not in run.source
        ):
            return replace(run, episodes=_episodes_from_tags(run))
        return run


def _is_bare(run: Run) -> bool:
    return any(NO_HEADER in note for note in run.notes)


def _check_readable(path: Path) -> Path:
    with path.open("rb") as file:
        start = file.read(len(_LFS_POINTER))
    if start == _LFS_POINTER:
        raise HandrailError(f"{path} is a Git LFS pointer, not the file itself: run git lfs pull")
    if not start.strip() and len(start) < len(_LFS_POINTER):
        raise HandrailError(f"{path} is empty")
    return path


def _with_models(run: Run, series: Series) -> Run:
    checkpoints, notes = series.checkpoints(run.episodes["step"])
    run = replace(
        run, source=run.source or series.source, checkpoints=checkpoints, notes=run.notes + notes, **series.facts
    )
    copies = run.config.get("n_envs")
    return align_steps(run, series.last_episodes, copies if isinstance(copies, int) else 1)


def _with_group_reward(run: Run) -> Run:
    """ML-Agents pays a team's reward apart from each agent's own, which is then 0 or only a cost of time."""
    group, own = run.scalars.filter(tag=GROUP_REWARD_TAG), run.logged.get("reward")
    if own is None or own.tag == GROUP_REWARD_TAG or not (group["value"] != 0).any():
        return run
    if not (run.curve("reward")["value"] != 0).any():
        return replace(run, logged=run.logged | {"reward": Logged(GROUP_REWARD_TAG)})
    tag, both = f"{own.tag} + {GROUP_REWARD_TAG}", run.scalars.filter(tag=own.tag).join(group, on="step")
    total = both.select(tag=pl.lit(tag), step="step", value=pl.col("value") + pl.col("value_right")).sort("step")
    return replace(run, scalars=pl.concat([run.scalars, total]), logged=run.logged | {"reward": Logged(tag)})


def _fullest_of_each_tag(sources: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """A trainer often writes a statistic twice, and a resumed one starts its progress file afresh."""
    best: dict[str, pl.DataFrame] = {}
    for source in sources:
        for (tag,), rows in source.partition_by("tag", as_dict=True).items():
            if len(rows) > len(best.get(tag, ())):
                best[tag] = rows
    return pl.concat([conform({}, SCALARS), *best.values()])


def _by_environment_steps(events: pl.DataFrame) -> pl.DataFrame:
    """OmniSafe and RLlib's new API number their events by iteration, and log the steps as one more statistic."""
    if not (tag := first_named(tags_for("step count"), events["tag"].unique())):
        return events
    counts = events.filter(pl.col("value").is_between(0, 2**62), tag=tag).unique("step", keep="last").sort("step")
    if counts.is_empty() or np.allclose(counts["step"], counts["value"], rtol=0.01):
        return events
    steps = np.asarray(np.interp(events["step"], counts["step"], counts["value"]))
    return events.with_columns(step=pl.Series(steps).round().cast(pl.Int64))


def _episodes_from_tags(run: Run) -> pl.DataFrame:
    rewards = run.scalars.filter(tag=run.logged["reward"].tag)
    columns = {"step": rewards["step"], "reward": rewards["value"], "phase": "training"}
    for signal, logged in run.logged.items():
        rows = run.scalars.filter(tag=logged.tag)
        if signal != "reward" and rows["step"].equals(rewards["step"]) and rows["value"].is_finite().all():
            columns[signal] = rows["value"].ceil()
    return conform(columns, EPISODES)
