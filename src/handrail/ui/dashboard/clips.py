"""Clips of the agents being looked at."""

import sys
import tempfile
import threading
import time
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import closing, redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path

from handrail.core.errors import HandrailError, first_line
from handrail.io.policies.loading import Loader
from handrail.io.runs import Run
from handrail.io.runs.live import latest_policy_path
from handrail.ui.dashboard.playing import Place, start_player, stop_player

_REST_SECONDS, _KEPT_CLIP_SETS = 5, 20


@dataclass(frozen=True)
class ClipSet:
    """`clips` are a kind, a caption and an MP4 each."""

    note: str = "Rendering…"
    clips: list[tuple[str, str, bytes]] = field(default_factory=list)
    version: int = 0


class ClipRenderer:
    def __init__(self, env: str | None, loader: Loader) -> None:
        self._env, self._loader, self._lock = env, loader, threading.Lock()
        self._clip_sets: dict[str, ClipSet] = {}
        self._rendered: dict[str, tuple[Path, float]] = {}
        self._pool: ProcessPoolExecutor | None = None
        self._free_at = 0.0

    def latest(self, name: str) -> ClipSet:
        return self._clip_sets.get(name, ClipSet())

    def wanted(self, run: Run, is_live: bool) -> ClipSet:
        """What there is now. If the agent has moved on since, rendering begins."""
        try:
            place, policy = Place.of(run, self._env), _policy_of(run, is_live)
            version = policy, policy.stat().st_mtime
        except (HandrailError, OSError) as error:
            return ClipSet(first_line(error))
        with self._lock:
            rest = _REST_SECONDS * (run.name in self._clip_sets)
            if self._rendered.get(run.name) != version and time.monotonic() > self._free_at + rest:
                self._rendered[run.name], self._free_at = version, float("inf")
                self._pool = self._pool or start_player()
                job = self._pool.submit(_render, policy, place, self._loader, self.latest(run.name).version + 1)
                job.add_done_callback(lambda done: self._keep(run.name, done))
        return self.latest(run.name)

    def close(self) -> None:
        stop_player(self._pool)

    def _keep(self, name: str, job: Future[ClipSet]) -> None:
        try:
            clip_set = job.result()
        except Exception as error:  # The user's environment may raise anything, or take the process with it.
            clip_set = ClipSet(f"It could not be rendered: {first_line(error)}")
            self._pool = self._pool if isinstance(error, HandrailError) else None
        others = [each for each in self._clip_sets if each != name][-_KEPT_CLIP_SETS:]
        self._clip_sets = {**{each: self._clip_sets[each] for each in others}, name: clip_set}
        self._rendered = {each: version for each, version in self._rendered.items() if each in self._clip_sets}
        self._free_at = time.monotonic()


def _policy_of(run: Run, is_live: bool) -> Path:
    if is_live and latest_policy_path(run.path).is_file():
        return latest_policy_path(run.path)
    if not run.checkpoints:
        raise HandrailError("There is no checkpoint of this agent to play.")
    return run.checkpoints[-1].path


def _render(path: Path, place: Place, loader: Loader, version: int) -> ClipSet:
    from handrail.evaluation.environments import make_evaluation_env, make_world
    from handrail.ui.video.cameras import Camera, WorldCamera
    from handrail.ui.video.highlights import render_highlights

    with redirect_stdout(sys.stderr), tempfile.TemporaryDirectory() as folder:
        policy, target = loader.load(path), place.chosen()
        is_ours = isinstance(target, dict)
        eval_env = make_world(target, 1) if isinstance(target, dict) else make_evaluation_env(target, 1, renders=True)
        with closing(eval_env.envs):
            steps, paths = render_highlights(
                policy, eval_env, WorldCamera if is_ours else Camera, Path(folder), version
            )
        clips = [(clip.kind, clip.caption, file.read_bytes()) for clip, file in paths.items() if file.exists()]
    where = "its world" if is_ours else f"a fresh {target}"
    note = f"Its latest weights, played for {steps} steps in {where}, with no epsilon and no intervention."
    return ClipSet(note, clips, version)
