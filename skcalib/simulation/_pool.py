"""The processes of one run on one machine, kept from each call to the next."""

from collections import deque
from collections.abc import Mapping
from concurrent.futures import CancelledError
from dataclasses import dataclass
from threading import Event, Lock, Thread
from time import monotonic
from typing import Any

from skcalib.simulation._process import Deadline, Process

# A cluster's worker may never hear that the run has ended. loky waits as long.
_IDLE_SECONDS = 300.0


class _Pool:
    """Processes, of which each thread takes one for its task."""

    def __init__(self) -> None:
        self.idle: list[Process] = []
        self.n_busy, self.last_used = 0, monotonic()
        self.closed = Event()


_POOLS: dict[str, _Pool] = {}
# A task that was queued on a cluster can start after its run has been closed.
_CLOSED: deque[str] = deque(maxlen=1000)
_LOCK = Lock()


@dataclass(frozen=True)
class Isolated:
    """Calls a pickled function on pickled items, in a process of the run's pool."""

    run: str
    function: bytes
    deadline: Deadline
    environment: Mapping[str, str]

    def __call__(self, items: list[bytes]) -> list[Any]:
        with _LOCK:
            if self.run not in _POOLS and self.run in _CLOSED:
                raise CancelledError
            pool = _POOLS.get(self.run) or _open_pool(self.run)
            pool.n_busy += 1
            alike = [p for p in pool.idle if p.environment == self.environment]
            if alike:
                pool.idle.remove(process := alike[-1])
            else:
                process = Process(self.environment, pool.closed)
        is_sound = False
        try:
            results = [process.call(self.function, x, self.deadline) for x in items]
            is_sound = True
            return results
        finally:
            with _LOCK:
                pool.n_busy, pool.last_used = pool.n_busy - 1, monotonic()
                if is_kept := is_sound and not pool.closed.is_set():
                    pool.idle.append(process)
            if not is_kept:
                process.close(0)


def _open_pool(run: str) -> _Pool:
    pool = _POOLS[run] = _Pool()

    def close_when_idle() -> None:
        while not pool.closed.wait(_IDLE_SECONDS):
            with _LOCK:
                if pool.n_busy or monotonic() - pool.last_used < _IDLE_SECONDS:
                    continue
                if _POOLS.pop(run, None) is None:  # Closed meanwhile.
                    return
                pool.closed.set()
            _close_all(pool.idle)

    Thread(target=close_when_idle, daemon=True).start()
    return pool


def close_pool(run: str) -> None:
    """End a run's processes on this machine, and the calls that are under way."""
    with _LOCK:
        pool = _POOLS.pop(run, None) or _Pool()
        _CLOSED.append(run)
        pool.closed.set()
    _close_all(pool.idle)


def _close_all(processes: list[Process]) -> None:
    for process in processes:
        process.close()
