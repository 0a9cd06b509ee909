"""Run independent calls on any joblib backend, and yield each result as it comes."""

import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from time import perf_counter
from typing import Any

from joblib import effective_n_jobs
from sklearn.utils.parallel import Parallel, delayed

_CHUNK_SECONDS = 0.1


def map_unordered(
    function: Callable[[Any], Any],
    items: Sequence[Any],
    *,
    n_jobs: int | None,
    chunked: bool = False,
) -> Generator[tuple[int, Any], None, None]:
    """Yield ``(position, function(items[position]))`` in the order of completion.

    With ``chunked``, quick calls travel together, which saves the cost of a task for
    each but lets one slow call hold back the finished results of its chunk. Close the
    generator (``contextlib.closing``) to stop the workers early.
    """
    n_workers = effective_n_jobs(n_jobs)
    if n_workers == 1 or not items:
        yield from enumerate(map(function, items))
        return
    size = 1

    def tasks() -> Iterator[Any]:
        start = 0
        while start < len(items):
            # Chunks shrink towards the end, so that the workers finish together.
            stop = start + max(1, min(size, (len(items) - start) // (2 * n_workers)))
            yield delayed(_run_chunk)(function, items[start:stop], start)
            start = stop

    parallel = Parallel(n_jobs, batch_size=1, return_as="generator_unordered")
    chunks = parallel(tasks())
    try:
        for start, results, seconds in chunks:
            if chunked:
                size = int(len(results) * min(8, _CHUNK_SECONDS / (seconds + 1e-9)))
            yield from enumerate(results, start)
    finally:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # joblib warns of the tasks it cancels.
            chunks.close()


def _run_chunk(
    function: Callable[[Any], Any], items: Sequence[Any], start: int
) -> tuple[int, list[Any], float]:
    began = perf_counter()
    return start, [function(item) for item in items], perf_counter() - began
