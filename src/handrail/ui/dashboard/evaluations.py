"""Evaluate a checkpoint from its run's page, and film some of its failures."""

import sys
import tempfile
import threading
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import redirect_stdout
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from pydantic import BaseModel

from handrail.core.errors import HandrailError, first_line
from handrail.core.user_code import is_import_path
from handrail.io.policies.loading import Loader
from handrail.io.runs import Run
from handrail.ui.dashboard.playing import Place, start_player, stop_player
from handrail.ui.report.document import Section

MOST_EPISODES = 10_000
_FILMED, _SEARCH_STEPS, _KEPT = 3, 2000, 20


class Request(BaseModel):
    run: str
    step: int
    episodes: int = 100
    failure: str = ""


@dataclass(frozen=True)
class Evaluated:
    """`clips` are a caption and an MP4 each."""

    number: int
    step: int
    note: str = "Evaluating…"
    section: Section | None = None
    clips: list[tuple[str, bytes]] = field(default_factory=list)


class Evaluator:
    """One at a time: a new request ends the one before."""

    def __init__(self, env: str | None, loader: Loader) -> None:
        self._env, self._loader, self._lock, self._count = env, loader, threading.RLock(), 0
        self._pool: ProcessPoolExecutor | None = None
        self.latest: dict[str, Evaluated] = {}

    def why_not(self, run: Run) -> str | None:
        try:
            Place.of(run, self._env)
        except HandrailError as error:
            return str(error)
        return None if run.checkpoints else "There is no checkpoint of this agent to play."

    def start(self, run: Run, asked: Request) -> None:
        place, paths = Place.of(run, self._env), dict(run.checkpoints)
        if asked.step not in paths:
            raise HandrailError(f"the run has no checkpoint at step {asked.step:,}")
        if not 1 <= asked.episodes <= MOST_EPISODES:
            raise HandrailError(f"the page plays from 1 to {MOST_EPISODES:,} episodes: for more, use handrail evaluate")
        if is_import_path(asked.failure.strip()):
            raise HandrailError("the page runs no code: to name a function, use handrail evaluate")
        with self._lock:
            self.close()
            self._count, self._pool = self._count + 1, start_player()
            waiting = Evaluated(self._count, asked.step)
            others = [(name, each) for name, each in self.latest.items() if name != run.name]
            self.latest = dict(others[-_KEPT:]) | {run.name: waiting}
            job = self._pool.submit(_evaluate, waiting, paths[asked.step], place, asked, self._loader)
            job.add_done_callback(partial(self._keep, run.name, waiting))

    def close(self) -> None:
        stop_player(self._pool)

    def _keep(self, name: str, waiting: Evaluated, job: Future[Evaluated]) -> None:
        with self._lock:
            try:
                result = job.result()
            except Exception as error:  # The user's environment may raise anything, or take the process with it.
                cause = "another was started" if waiting.number < self._count else first_line(error)
                result = replace(waiting, note=f"It was not evaluated: {cause}.")
            if self.latest.get(name) is waiting:
                self.latest[name] = result
            if waiting.number == self._count:
                self.close()


def _evaluate(waiting: Evaluated, path: Path, place: Place, asked: Request, loader: Loader) -> Evaluated:
    from handrail.evaluation.reliability.api import evaluate
    from handrail.evaluation.reliability.replay import replay
    from handrail.ui.report.evaluation import evaluation_section

    with redirect_stdout(sys.stderr), tempfile.TemporaryDirectory() as folder:
        policy, env, note, clips = loader.load(path), place.chosen(), "", []
        failure = asked.failure.strip() or None
        evidence = evaluate(policy, env, episodes=asked.episodes, failure=failure, save_failures=folder)._evidence
        kinds = evidence.failure_kinds
        # A typical one of each kind first.
        seeds = [kind.seeds[rank] for rank in range(_FILMED) for kind in kinds if rank < len(kind.seeds)][:_FILMED]
        try:
            for seed in seeds:
                again = replay(evidence.saved_by_seed[seed], policy, env, search_steps=_SEARCH_STEPS)
                again.write_video(video := Path(folder, f"{seed}.mp4"))
                clips.append((f"Seed {seed}. {again._replayed.headline}", video.read_bytes()))
        except HandrailError as error:
            note = f"Its failures cannot be shown: {error}."
    evidence.saved, evidence.saved_by_seed = [], {}  # They are gone with the folder.
    evidence.own.name = f"Step {asked.step:,}"
    return replace(waiting, note=note, section=evaluation_section(evidence), clips=clips)
