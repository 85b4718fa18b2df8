"""Clips of the agents being looked at, filmed in a process of their own so that the page never waits."""

import multiprocessing
import os
import sys
import tempfile
import threading
import time
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import closing, redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path

from handrail.errors import HandrailError, first_line
from handrail.runs import Run
from handrail.runs.live import latest_policy_path
from handrail.training.cores import serve_parent

_REST_SECONDS, _KEPT_REELS = 5, 20


@dataclass(frozen=True)
class Reel:
    """`clips` are a kind, a caption and an MP4 each."""

    note: str = "Filming…"
    clips: list[tuple[str, str, bytes]] = field(default_factory=list)
    take: int = 0


class Reels:
    def __init__(self, env: str | None) -> None:
        self._env, self._lock = env, threading.Lock()
        self._reels: dict[str, Reel] = {}
        self._filmed: dict[str, tuple[Path, float]] = {}
        self._studio: ProcessPoolExecutor | None = None
        self._free_at = 0.0

    def latest(self, name: str) -> Reel:
        return self._reels.get(name, Reel())

    def wanted(self, run: Run, is_live: bool) -> Reel:
        """What there is now. If the agent has moved on since, filming begins."""
        try:
            place, policy = self._place(run), _policy_of(run, is_live)
            version = policy, policy.stat().st_mtime
        except (HandrailError, OSError) as error:
            return Reel(first_line(error))
        with self._lock:
            rest = _REST_SECONDS * (run.name in self._reels)
            if self._filmed.get(run.name) != version and time.monotonic() > self._free_at + rest:
                self._filmed[run.name], self._free_at = version, float("inf")
                context = multiprocessing.get_context("spawn")
                self._studio = self._studio or ProcessPoolExecutor(1, context, _open_studio)
                job = self._studio.submit(_film, policy, place, self.latest(run.name).take + 1)
                job.add_done_callback(lambda done: self._keep(run.name, done))
        return self.latest(run.name)

    def close(self) -> None:
        for process in multiprocessing.active_children():
            if process.pid in getattr(self._studio, "_processes", ()):
                process.kill()

    def _place(self, run: Run) -> str | dict[str, object]:
        if run.source == "handrail" and isinstance(world := run.config.get("world"), dict):
            return world
        # An id with a colon would import a module, and a record must not make us run code.
        if place := self._env or (run.task.environment if ":" not in (run.task.environment or "") else None):
            return place
        raise HandrailError("To see this agent act, start handrail watch with --env and its environment.")

    def _keep(self, name: str, job: Future[Reel]) -> None:
        try:
            reel = job.result()
        except Exception as error:  # The user's environment may raise anything, or take the process with it.
            reel = Reel(f"It could not be filmed: {first_line(error)}")
            self._studio = self._studio if isinstance(error, HandrailError) else None
        others = [each for each in self._reels if each != name][-_KEPT_REELS:]
        self._reels = {**{each: self._reels[each] for each in others}, name: reel}
        self._filmed = {each: version for each, version in self._filmed.items() if each in self._reels}
        self._free_at = time.monotonic()


def _policy_of(run: Run, is_live: bool) -> Path:
    if is_live and latest_policy_path(run.path).is_file():
        return latest_policy_path(run.path)
    if not run.checkpoints:
        raise HandrailError("There is no checkpoint of this agent to play.")
    return run.checkpoints[-1].path


def _open_studio() -> None:
    serve_parent()
    if hasattr(os, "nice"):
        os.nice(5)  # Training comes first.


def _film(path: Path, place: str | dict[str, object], take: int) -> Reel:
    from handrail.policies import load_policy
    from handrail.rollouts.cameras import Camera, WorldCamera
    from handrail.rollouts.highlights import film_highlights
    from handrail.rollouts.stages import environment_stage, world_stage

    with redirect_stdout(sys.stderr), tempfile.TemporaryDirectory() as folder:
        policy, is_ours = load_policy(path), isinstance(place, dict)
        stage = world_stage(place, 1) if isinstance(place, dict) else environment_stage(place, 1, is_filmed=True)
        with closing(stage.envs):
            steps, paths = film_highlights(policy, stage, WorldCamera if is_ours else Camera, Path(folder), take)
        clips = [(clip.kind, clip.caption, file.read_bytes()) for clip, file in paths.items() if file.exists()]
    where = "its world" if is_ours else f"a fresh {place}"
    note = f"Its latest weights, played for {steps} steps in {where}, with no epsilon and no intervention."
    return Reel(note, clips, take)
