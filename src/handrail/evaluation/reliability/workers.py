"""Share episodes among processes or a Ray cluster. What is played never depends on how many workers there are."""

import atexit
import multiprocessing
import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from itertools import chain, islice
from typing import Any, NamedTuple

import cloudpickle

from handrail.core.errors import HandrailError, first_line
from handrail.core.process import serve_parent
from handrail.core.ray_cluster import joined
from handrail.core.user_code import trust_modules, trusted_modules
from handrail.evaluation.reliability.copies import factory_of
from handrail.evaluation.reliability.episodes import Episode, Job, Learned, Player, Setup, open_player

_SMALLEST_BLOCK = 8

_Answer = tuple[list[Episode] | HandrailError, Learned]


class _Workers(NamedTuple):
    submit: Callable[[Job], "Future[_Answer]"]
    size: int


class Pool:
    """Plays episodes here or on workers, and gives them back in the order of their seeds."""

    def __init__(self, player: Player, workers: _Workers | None, may_stop: bool) -> None:
        self._growth = 0.25 if may_stop else 2
        self.player, self.learned, self._workers = player, player.learned, workers
        self._started: deque[Future[_Answer]] = deque()

    def play(self, policies: Sequence[int], seeds: range, **options: Any) -> Iterator[tuple[Episode, ...]]:
        """For each seed, an episode of each policy. `options` are those of a `Job`."""
        blocks = self._blocks(seeds, self.player.settings.copies if "task" in options else _SMALLEST_BLOCK)
        jobs = (Job(policy, block, **options) for block in blocks for policy in policies)
        played = self._on_workers(jobs, self._workers) if self._workers else map(self.player.play, jobs)
        while block := list(islice(played, len(policies))):
            yield from zip(*block, strict=True)

    def run(self, jobs: Iterable[Job]) -> Iterator[Any]:
        """What each job gives, in order."""
        played = self._on_workers(iter(jobs), self._workers) if self._workers else map(self.player.play, jobs)
        return chain.from_iterable(played)

    def settle(self) -> None:
        """Count the steps that workers took for episodes which were no longer needed."""
        while self._started:
            if not (future := self._started.pop()).cancel():
                self.learned.steps += _answer_of(future)[1].steps

    def _blocks(self, seeds: range, smallest: int) -> Iterator[range]:
        """They start small, to show progress, and grow slowly under a gate, so that its stop wastes little."""
        start, widest, given = 0, self.player.settings.copies, self.player.copies.width
        while start < len(seeds):
            size = given or min(max(smallest, int(start * self._growth)), widest)
            yield seeds[start : start + size]
            start += size

    def _on_workers(self, jobs: Iterator[Job], workers: _Workers) -> Iterator[Iterable[Episode]]:
        self.settle()
        self._started.extend(map(workers.submit, islice(jobs, 2 * workers.size)))
        while self._started:
            episodes, learned = _answer_of(self._started.popleft())
            self.learned.add(learned)
            if isinstance(episodes, HandrailError):
                raise episodes
            self._started.extend(map(workers.submit, islice(jobs, 1)))
            yield episodes


@contextmanager
def open_pool(setup: Setup, may_stop: bool) -> Iterator[Pool]:
    workers, ray_address = setup.settings.workers, setup.settings.ray
    with open_player(setup) as player:  # Here too, to refuse what does not fit before any worker starts.
        if ray_address is None and (workers or 1) == 1:
            yield Pool(player, None, may_stop)
            return
        packed = _pack(setup)
        with _on_ray(packed, workers, ray_address) if ray_address else _in_processes(packed, workers or 1) as started:
            try:
                yield Pool(player, started, may_stop)
            except BrokenExecutor:
                raise HandrailError(
                    "a worker died. Either the environment or the policy crashed it, or the script that calls "
                    "evaluate lacks if __name__ == '__main__':"
                ) from None


def _pack(setup: Setup) -> bytes:
    if not factory_of(setup.env):
        raise HandrailError("each worker makes its own environments: give an id or a function that makes one")
    try:
        return cloudpickle.dumps((setup._replace(env=factory_of(setup.env)), trusted_modules()))
    except Exception as error:  # The user's objects may raise anything.
        raise HandrailError(f"the policy or the environment cannot be sent to workers: {first_line(error)}") from error


@contextmanager
def _in_processes(packed: bytes, count: int) -> Iterator[_Workers]:
    others, context = set(multiprocessing.active_children()), multiprocessing.get_context("spawn")
    executor = ProcessPoolExecutor(count, context, serve_parent)
    try:
        yield _Workers(lambda job: executor.submit(_play, packed, job), count)
    except BaseException:
        for process in set(multiprocessing.active_children()) - others:
            process.kill()
        raise
    finally:
        executor.shutdown(cancel_futures=True)


@contextmanager
def _on_ray(packed: bytes, count: int | None, address: str) -> Iterator[_Workers]:
    with joined(address) as ray:
        task, shared = ray.remote(num_cpus=1)(_play), ray.put(packed)
        count = count or max(1, int(ray.cluster_resources().get("CPU", 1)))
        yield _Workers(lambda job: task.remote(shared, job).future(), count)


def _answer_of(future: "Future[_Answer]") -> _Answer:
    try:
        return future.result()
    except BrokenExecutor:
        raise
    except Exception as error:  # Ray's own errors, or what a worker could not import.
        raise HandrailError(f"a worker failed: {first_line(getattr(error, 'cause', None) or error)}") from error


def _play(packed: bytes, job: Job) -> _Answer:
    learned = Learned()
    try:
        player = _player_from(packed)
        player.learned = learned
        return list(player.play(job)), learned
    except HandrailError as error:
        return error, learned


@lru_cache(1)
def _player_from(packed: bytes) -> Player:
    setup, trusted = pickle.loads(packed)  # From the process that started this one.
    trust_modules(trusted)
    cleanup = ExitStack()
    atexit.register(cleanup.close)
    return cleanup.enter_context(open_player(setup))
