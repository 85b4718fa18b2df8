"""Run trials in worker processes, one for each core."""

import multiprocessing
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import NamedTuple

from handrail.errors import HandrailError, first_line
from handrail.runs import read_header
from handrail.studies.follow_ups import FollowUp
from handrail.training.config import TrainConfig
from handrail.training.cores import serve_parent

_PROGRESS_SECONDS = 0.2


class Job(NamedTuple):
    config: TrainConfig
    folder: Path
    follow_ups: Sequence[FollowUp] = ()
    is_trained: bool = False


@dataclass
class _Worker:
    process: BaseProcess
    job: int = -1


def run_jobs(jobs: Sequence[Job], workers: int, on_progress: Callable[[int, float], None]) -> dict[int, str]:
    """Train and follow up every job, and return why each failed one failed, by index.

    A standard process pool would not do: one worker killed for memory breaks all the others' jobs.
    """
    waiting, failures = deque(range(len(jobs))), {}
    busy: dict[Connection, _Worker] = {}
    processes = []

    def assign(connection: Connection, worker: _Worker) -> None:
        worker.job = waiting.popleft()
        connection.send(jobs[worker.job])
        busy[connection] = worker
        on_progress(worker.job, 0.0)

    try:
        while waiting or busy:
            while waiting and len(busy) < workers:
                connection, process = _start_worker()
                processes.append(process)
                assign(connection, _Worker(process))
            for ready in wait(list(busy)):
                assert isinstance(ready, Connection)
                worker = busy[ready]
                try:
                    kind, detail = ready.recv()
                except (EOFError, ConnectionError):
                    worker.process.join()
                    kind, detail = "died", f"its process died with exit code {worker.process.exitcode}"
                if kind == "progress":
                    on_progress(worker.job, min(detail, 0.999))
                    continue
                del busy[ready]
                if detail:
                    failures[worker.job] = detail
                on_progress(worker.job, 1.0)
                if waiting and kind != "died":
                    assign(ready, worker)
    finally:
        for process in processes:
            process.kill()  # A record survives this, and resumes from its last snapshot.
            process.join()
    return failures


def _start_worker() -> tuple[Connection, BaseProcess]:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(theirs,), daemon=True)
    process.start()
    theirs.close()
    return ours, process


def _serve(connection: Connection) -> None:
    serve_parent()
    from handrail.training.loop import train

    reported_at = 0.0

    def report(fraction: float) -> None:
        nonlocal reported_at
        if time.monotonic() - reported_at > _PROGRESS_SECONDS:
            reported_at = time.monotonic()
            connection.send(("progress", fraction))

    while True:
        try:
            job = connection.recv()
        except EOFError:
            return
        try:
            if not job.is_trained:
                train(job.config, job.folder, resume=True, on_progress=report)
            if read_header(job.folder).status != "finished":
                raise HandrailError("it was stopped: run the study again to resume it")
            for follow_up in job.follow_ups:
                follow_up.carry_out(job.config, job.folder)
            connection.send(("ended", None))
        except Exception as error:  # Whatever one trial raises, the others go on.
            connection.send(("ended", first_line(error)))
