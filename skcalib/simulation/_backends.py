"""Hand single tasks to a joblib backend's workers, and hear of each as it ends.

joblib's own loop waits for ever when dask gives up on a task or has no workers left,
and on a backend without generators it returns nothing before the end.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from math import inf
from time import monotonic
from typing import Any, TypeAlias
from uuid import uuid4

from joblib import Parallel, parallel_config, wrap_non_picklable_objects

from skcalib.simulation._pool import close_pool

Task: TypeAlias = Callable[[], Any]
# Takes a function that returns a task's result or raises its error; any thread may.
Done: TypeAlias = Callable[[Callable[[], Any]], None]

_COUNT_SECONDS = 1.0
_RESTART_SECONDS = 15.0  # For a nanny to replace its worker, on a busy machine.
_CLOSE_SECONDS = 30.0


class WorkerDied(RuntimeError):
    """The worker of a task has died, by its fault or not."""


class Workers:
    """Some workers, as long as ``stack`` is open."""

    n_workers: int

    def count(self) -> int:
        """Return how many tasks can run at once; call it at least every second."""
        return self.n_workers

    def submit(self, task: Task, done: Done) -> None:
        raise NotImplementedError


class Threads(Workers):
    """Threads of this process, whose tasks wait for others that ``stop`` can end."""

    def __init__(
        self, n_workers: int, stop: Callable[[], None], stack: ExitStack
    ) -> None:
        self.n_workers, self._stop = n_workers, stop
        self._executor = stack.enter_context(ThreadPoolExecutor(n_workers))
        stack.push(self._abort_on_error)

    def submit(self, task: Task, done: Done) -> None:
        self._executor.submit(task).add_done_callback(lambda end: done(end.result))

    def _abort_on_error(self, kind: Any, *_: Any) -> None:
        if kind is not None:
            self._executor.shutdown(wait=False, cancel_futures=True)
            self._stop()


class Foreign(Workers):
    """Any other backend, such as Ray's, through joblib's interface for backends."""

    def __init__(self, backend: Any, n_workers: int, stack: ExitStack) -> None:
        self.n_workers, self._backend = n_workers, backend
        # This starts the backend's workers, and stops them.
        stack.enter_context(Parallel(n_workers))
        backend.start_call()
        stack.callback(backend.stop_call)
        stack.push(self._abort_on_error)
        stack.enter_context(backend.retrieval_context())

    def submit(self, task: Task, done: Done) -> None:
        backend = self._backend
        jobs: list[Any] = []

        def result(*output: Any) -> Any:
            if backend.supports_retrieve_callback:
                return backend.retrieve_result_callback(*output)[0]
            return backend.retrieve_result(jobs[0])[0]

        def callback(*output: Any) -> None:
            done(partial(result, *output))

        submit = getattr(backend, "submit", None) or backend.apply_async  # Before 1.5.
        batch = partial(_as_batch, wrap_non_picklable_objects(task, keep_wrapper=False))
        jobs.append(submit(batch, callback=callback))

    def _abort_on_error(self, kind: Any, *_: Any) -> None:
        if kind is not None:
            self._backend.abort_everything(ensure_ready=False)


def _as_batch(task: Task) -> list[Any]:
    return [task()]


class Dask(Workers):
    """The cluster behind joblib's dask backend, through its own futures."""

    def __init__(self, backend: Any, stack: ExitStack) -> None:
        self._client, self._options = backend.client, backend.submit_kwargs
        self._patience = backend.wait_for_workers_timeout or inf
        self._counted, self._empty_since, self._restart = -inf, inf, 0.0
        self.n_workers = 0
        self._futures: dict[Any, Any] = {}
        stack.enter_context(backend.retrieval_context())
        stack.callback(self._cancel)

    def count(self) -> int:
        if monotonic() - self._counted >= _COUNT_SECONDS:
            self._recount()
        if self._counted - self._empty_since > self._patience + self._restart:
            raise TimeoutError(
                "The dask cluster has had no workers for "
                f"{self._counted - self._empty_since:.0f} s, as when their jobs "
                "expire. Start new ones, or have cluster.adapt replace them and wait "
                'longer: parallel_config(backend="dask", wait_for_workers_timeout=600).'
            )
        return max(self.n_workers, 1)  # A waiting task makes an adaptive cluster grow.

    def _recount(self) -> None:
        n_workers = sum(self._client.nthreads().values())
        if n_workers and not self.n_workers:
            workers = self._client.scheduler_info()["workers"].values()
            self._restart = _RESTART_SECONDS * any(w["nanny"] for w in workers)
        self.n_workers, self._counted = n_workers, monotonic()
        self._empty_since = inf if n_workers else min(self._empty_since, self._counted)

    def submit(self, task: Task, done: Done) -> None:
        options = {**self._options, "key": f"skcalib-{uuid4().hex}"}
        future = self._client.submit(partial(_on_dask, task), **options)
        # On the client's loop, since fetching waits if the result's worker has gone.
        loop = self._client.loop.asyncio_loop
        fetching = asyncio.run_coroutine_threadsafe(self._fetch(future), loop)
        self._futures[fetching] = future
        fetching.add_done_callback(lambda end: done(partial(self._result, end)))

    async def _fetch(self, future: Any) -> Any:
        return await future

    def _result(self, fetching: Any) -> Any:
        from distributed import KilledWorker

        del self._futures[fetching]
        try:
            return fetching.result()
        except KilledWorker as error:
            raise WorkerDied(str(error)) from error
        except CancelledError as error:
            raise ConnectionError(
                "dask cancelled a task, as it does when its scheduler has gone."
            ) from error

    def _cancel(self) -> None:
        for future in self._futures.values():
            future.release()


def _on_dask(task: Task) -> Any:
    with parallel_config(backend="dask"):  # Nested calls go there, as with joblib.
        return task()


def close_dask_pools(client: Any, run: str) -> None:
    """End a run's processes on every worker that can be reached."""

    async def close() -> None:
        await client.run(_close_pool_in_thread, run, on_error="ignore")

    with suppress(Exception):  # The others' pools close when they have been idle.
        closing = asyncio.run_coroutine_threadsafe(close(), client.loop.asyncio_loop)
        closing.result(_CLOSE_SECONDS)


async def _close_pool_in_thread(run: str) -> None:
    await asyncio.to_thread(close_pool, run)  # Or the worker would miss its heartbeat.
