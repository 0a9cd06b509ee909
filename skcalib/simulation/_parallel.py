"""Run independent calls on any joblib backend, and yield each result as it comes."""

import os
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from math import inf
from numbers import Integral
from queue import Empty, SimpleQueue
from time import perf_counter
from typing import Any
from uuid import uuid4

from joblib import cpu_count, effective_n_jobs
from joblib.externals.loky.process_executor import TerminatedWorkerError
from joblib.parallel import (
    LokyBackend,
    MultiprocessingBackend,
    SequentialBackend,
    ThreadingBackend,
    get_active_backend,
)

from skcalib._core.parallel import Parallel, Settings, delayed
from skcalib._core.settings import check_number
from skcalib.simulation._backends import (
    Dask,
    Foreign,
    Threads,
    WorkerDied,
    Workers,
    close_dask_pools,
)
from skcalib.simulation._pool import Isolated, close_pool
from skcalib.simulation._process import Deadline, Lost, pack_function, pack_item

_CHUNK_SECONDS = 0.1
_WAIT_SECONDS = 0.5
_LOCAL = (SequentialBackend, ThreadingBackend, LokyBackend, MultiprocessingBackend)

Results = Generator[tuple[int, Any], None, None]


def check_workers(n_jobs: Any, timeout: Any) -> None:
    """Refuse a number of workers or a timeout that cannot be used."""
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None or a non-zero integer; got {n_jobs!r}.")
    if timeout is not None:
        check_number(timeout, "timeout, in seconds,", 0, inf, ends="(]")


@dataclass
class _Shared:
    """The name of a run's pools, and the clusters that have some."""

    run: str = field(default_factory=lambda: uuid4().hex)
    clients: set[Any] = field(default_factory=set)

    def close(self) -> None:
        close_pool(self.run)
        for client in self.clients:
            close_dask_pools(client, self.run)
        self.run, self.clients = uuid4().hex, set()


_SHARED: ContextVar[_Shared | None] = ContextVar("shared processes", default=None)


@contextmanager
def sharing_processes() -> Iterator[None]:
    """Let the maps within use the same processes, so that each compiles only once."""
    if _SHARED.get() is not None:
        yield
        return
    token = _SHARED.set(shared := _Shared())
    try:
        yield
    finally:
        _SHARED.reset(token)
        shared.close()


def map_unordered(
    function: Callable[..., Any],
    items: Sequence[Any],
    *,
    n_jobs: int | None,
    chunked: bool = False,
    guarded: bool = False,
    deadline: Deadline | None = None,
) -> Results:
    """Yield ``(position, function(items[position]))`` in the order of completion.

    With ``chunked``, quick calls travel together, which saves the cost of a task for
    each but lets one slow call hold back the finished results of its chunk. Close the
    generator (``contextlib.closing``) to stop the workers early.

    If ``guarded``, a call that kills its worker or misses the ``deadline`` gives a
    `Lost`. For that, calls move to a `Process` of their own: from the start if there is
    a deadline or the backend would not tell of a death, and else after the first death.
    The function must then take ``tell`` as an optional second argument.
    """
    if not items:
        return
    backend = get_active_backend()[0]
    is_dask = n_jobs != 1 and hasattr(backend, "wait_for_workers_timeout")
    n_workers = 0 if is_dask else effective_n_jobs(n_jobs)
    if n_workers == 1 and deadline is None:
        yield from enumerate(map(function, items))
        return
    is_local = n_workers == 1 or type(backend) in _LOCAL
    work = _Work(items, chunked)
    if is_local and deadline is None:
        try:
            yield from _on_joblib(function, work, backend, n_workers)
            return
        except TerminatedWorkerError:
            if not guarded:
                raise
            work.put_back(sorted(work.running))
    with ExitStack() as stack:
        if (shared := _SHARED.get()) is None:
            stack.callback((shared := _Shared()).close)
        environment = _thread_limits(backend, n_workers) if is_local else {}
        tasks = _Tasks(function, shared, deadline or Deadline(), environment)
        workers: Workers
        if is_dask:
            workers, tasks.client = Dask(backend, stack), backend.client
        elif is_local:
            workers = Threads(n_workers, shared.close, stack)
        else:
            workers = Foreign(backend, n_workers, stack)
        if guarded and not (is_dask and deadline is None):
            tasks.isolate()
        yield from _on_workers(tasks, work, workers, guarded)


class _Work:
    """The positions that wait and those that run, and how many to send together."""

    def __init__(self, items: Sequence[Any], chunked: bool) -> None:
        self.items, self._chunked, self._size = items, chunked, 1
        self.waiting = list(range(len(items)))[::-1]
        self.running: set[int] = set()

    def take(self, n_workers: int) -> list[int]:
        # Chunks shrink towards the end, so that the workers finish together.
        length = max(1, min(self._size, len(self.waiting) // (2 * n_workers)))
        positions = [self.waiting.pop() for _ in range(length)]
        self.running.update(positions)
        return positions

    def put_back(self, positions: list[int]) -> None:
        self.running.difference_update(positions)
        self.waiting += positions[::-1]
        self._size = 1

    def finish(self, positions: list[int], results: list[Any], seconds: float) -> Any:
        if self._chunked:
            self._size = int(len(results) * min(8, _CHUNK_SECONDS / (seconds + 1e-9)))
        self.running.difference_update(positions)
        return zip(positions, results, strict=True)


def _timed(
    run: Callable[[list[Any]], list[Any]], items: list[Any], positions: list[int]
) -> tuple[list[int], list[Any], float]:
    began = perf_counter()
    return positions, run(items), perf_counter() - began


def _each(function: Callable[[Any], Any], items: list[Any]) -> list[Any]:
    return [function(item) for item in items]


def _on_joblib(
    function: Callable[[Any], Any], work: _Work, backend: Any, n_workers: int
) -> Results:
    def tasks() -> Iterator[Any]:
        while work.waiting:
            positions = work.take(n_workers)
            items = [work.items[position] for position in positions]
            yield delayed(_timed)(partial(_each, function), items, positions)

    # joblib's older pool of processes cannot hand results over as they come.
    name = "loky" if isinstance(backend, MultiprocessingBackend) else None
    chunks = Parallel(
        n_workers, backend=name, batch_size=1, return_as="generator_unordered"
    )(tasks())
    try:
        for chunk in chunks:
            yield from work.finish(*chunk)
    finally:
        with suppress(CancelledError):  # Closing it would warn of the cancelled tasks.
            chunks.throw(CancelledError())


class _Tasks:
    """Makes the tasks that run a function on some items."""

    def __init__(
        self,
        function: Callable[..., Any],
        shared: _Shared,
        deadline: Deadline,
        environment: dict[str, str],
    ) -> None:
        self._function, self._settings = function, Settings()
        self._shared, self._options = shared, (deadline, environment)
        self._isolated: Isolated | None = None
        self.client: Any = None

    def isolate(self) -> None:
        """From now on, have each call made in a process of its own."""
        if self._isolated is None:
            packed = pack_function(partial(self._settings.call, self._function))
            self._isolated = Isolated(self._shared.run, packed, *self._options)
            self._shared.clients |= {self.client} - {None}

    def make(self, work: _Work, positions: list[int]) -> Callable[[], Any]:
        items = [work.items[position] for position in positions]
        if self._isolated is not None:
            packed = list(map(pack_item, items))
            return partial(_timed, self._isolated, packed, positions)
        run = partial(self._settings.call, _each, self._function)
        return partial(_timed, run, items, positions)


def _on_workers(tasks: _Tasks, work: _Work, workers: Workers, guarded: bool) -> Results:
    ended: SimpleQueue[tuple[list[int], Callable[[], Any]]] = SimpleQueue()
    n_deaths: Counter[int] = Counter()
    # Those whose worker died even though they were isolated. Each gets a last try
    # while nothing else runs, so that no other can be the cause.
    suspects: list[int] = []
    n_sent = 0

    def send(positions: list[int]) -> None:
        nonlocal n_sent
        n_sent += 1
        task = tasks.make(work, positions)
        workers.submit(task, lambda result: ended.put((positions, result)))

    while n_sent or work.waiting or suspects:
        n_workers = workers.count()
        while work.waiting and n_sent < 2 * n_workers:
            send(work.take(n_workers))
        if not n_sent:
            send([suspects.pop()])
        try:
            positions, result = ended.get(timeout=_WAIT_SECONDS)
        except Empty:
            continue
        n_sent -= 1
        try:
            finished = work.finish(*result())
        except WorkerDied:
            if not guarded:
                raise
            tasks.isolate()
            n_deaths.update(positions)
            work.put_back([i for i in positions if n_deaths[i] == 1])
            suspects += [i for i in positions if n_deaths[i] == 2]
            lost = Lost("its worker died each time that it ran")
            finished = [(i, lost) for i in positions if n_deaths[i] > 2]
        yield from finished


def _thread_limits(backend: Any, n_workers: int) -> dict[str, str]:
    """Share the cores among the workers' numerical libraries, as joblib does."""
    given, share = backend.inner_max_num_threads, max(cpu_count() // n_workers, 1)
    return {
        name: str(given or os.environ.get(name, share))
        for name in backend.MAX_NUM_THREADS_VARS
        if n_workers > 1
    }
