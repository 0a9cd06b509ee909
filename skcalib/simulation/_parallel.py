"""Run independent calls on any joblib backend, and yield each result as it comes."""

from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from time import perf_counter
from typing import Any

from joblib import effective_n_jobs
from joblib.externals.loky.process_executor import TerminatedWorkerError
from joblib.parallel import MultiprocessingBackend, get_active_backend

from skcalib._core.parallel import Parallel, delayed

_CHUNK_SECONDS = 0.1


def map_unordered(
    function: Callable[[Any], Any],
    items: Sequence[Any],
    *,
    n_jobs: int | None,
    chunked: bool = False,
    on_crash: Callable[[Any], Any] | None = None,
) -> Generator[tuple[int, Any], None, None]:
    """Yield ``(position, function(items[position]))`` in the order of completion.

    With ``chunked``, quick calls travel together, which saves the cost of a task for
    each but lets one slow call hold back the finished results of its chunk. If given,
    ``on_crash(item)`` stands in for a call that kills a local worker even when run
    alone. Close the generator (``contextlib.closing``) to stop the workers early.
    """
    if effective_n_jobs(n_jobs) == 1 or not items:
        yield from enumerate(map(function, items))
        return
    groups = [list(range(len(items)))]
    while groups:
        group = groups.pop()
        waiting, running = group[::-1], set[int]()
        try:
            yield from _dispatch(function, items, waiting, running, n_jobs, chunked)
        except TerminatedWorkerError:
            if on_crash is None:
                raise
            if len(group) == 1:
                yield group[0], on_crash(items[group[0]])
                continue
            # A dead worker does not say what it was running, so halve the suspects.
            suspects = sorted(running)
            half = len(suspects) // 2
            groups += filter(None, [waiting[::-1], suspects[half:], suspects[:half]])


def _dispatch(
    function: Callable[[Any], Any],
    items: Sequence[Any],
    waiting: list[int],
    running: set[int],
    n_jobs: int | None,
    chunked: bool,
) -> Iterator[tuple[int, Any]]:
    """Move positions from the end of ``waiting`` to ``running``, and out again."""
    n_workers, size = effective_n_jobs(n_jobs), 1

    def tasks() -> Iterator[Any]:
        while waiting:
            # Chunks shrink towards the end, so that the workers finish together.
            length = max(1, min(size, len(waiting) // (2 * n_workers)))
            positions = [waiting.pop() for _ in range(length)]
            running.update(positions)
            chunk = [items[position] for position in positions]
            yield delayed(_run_chunk)(function, chunk, positions)

    # joblib's older pool of processes cannot hand results over as they come.
    is_old = type(get_active_backend()[0]) is MultiprocessingBackend
    backend = "loky" if is_old else None
    parallel = Parallel(
        n_workers if is_old else n_jobs,
        backend=backend,
        batch_size=1,
        return_as="generator_unordered",
    )
    chunks = parallel(tasks())
    try:
        for positions, results, seconds in chunks:
            if chunked:
                size = int(len(results) * min(8, _CHUNK_SECONDS / (seconds + 1e-9)))
            running.difference_update(positions)
            yield from zip(positions, results, strict=True)
    finally:
        with suppress(CancelledError):  # Closing it would warn of the cancelled tasks.
            chunks.throw(CancelledError())


def _run_chunk(
    function: Callable[[Any], Any], items: list[Any], positions: list[int]
) -> tuple[list[int], list[Any], float]:
    began = perf_counter()
    return positions, [function(item) for item in items], perf_counter() - began
