"""Work through large arrays a few rows at a time."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

from joblib import effective_n_jobs

from skcalib._core.parallel import Parallel, delayed


def row_blocks(n_rows: int, row_size: int, *, max_size: int = 2**18) -> list[slice]:
    """Split rows of ``row_size`` numbers into slices of about ``max_size`` numbers.

    The split depends on the shapes alone, so results do not depend on ``n_jobs``.
    """
    step = max(1, max_size // max(1, row_size))
    return [slice(k, min(k + step, n_rows)) for k in range(0, n_rows, step)]


def map_in_waves(
    function: Callable[..., Any], tasks: Iterable[tuple[Any, ...]], n_jobs: int | None
) -> Iterator[Any]:
    """Yield ``function(*task)`` in order, holding one task for each worker at a time.

    Tasks are taken in the calling thread. joblib would take them in a thread of its
    backend, where reading a dask array blocks the client, and would run ahead of a
    slow consumer.
    """
    waiting = iter(tasks)
    # Without max_nbytes, every block would stay in a temporary file until the end.
    with Parallel(n_jobs=n_jobs, prefer="threads", max_nbytes=None) as parallel:
        size = max(1, effective_n_jobs(n_jobs))
        while wave := list(islice(waiting, size)):
            yield from parallel(delayed(function)(*task) for task in wave)
