"""Calls in a process of their own, which may crash or be killed at no cost to others.

Only killing a process stops a call that hangs in compiled code. The processes of
``multiprocessing`` and loky will not do: a worker of dask may not start them, and
they leave a simulator's own children running.
"""

import os
import pickle
import re
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError
from contextlib import suppress
from math import inf
from multiprocessing import Pipe, reduction
from threading import Event
from time import monotonic
from typing import Any, NamedTuple

from joblib.externals.loky.backend.reduction import dumps

from skcalib.simulation._keeper import EXIT_SECONDS, kill_tree

_MAIN = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from skcalib.simulation._keeper import keep; keep(int(sys.argv[1]))"
)
_START_SECONDS = 600.0  # For the imports, from however slow a shared disk.
_POLL_SECONDS = 0.1
_LATE = "it took more than the timeout of"


class Deadline(NamedTuple):
    """The seconds that each step of a call may take, and the extra for compiling."""

    timeout: float = inf
    warm_up: float = 0.0

    def allows_more_than(self, failure: str) -> bool:
        """Tell whether a recorded failure was for a shorter timeout than this."""
        found = re.search(rf"{_LATE} (\S+) s", failure)
        return found is not None and float(found[1]) < float(f"{self.timeout:g}")


class Lost(NamedTuple):
    """Stands for the result of a call that was cut short."""

    reason: str
    progress: Any = None  # The last that the call told.


class _Died(Exception):
    """The worker has died."""


class _Late(Exception):
    """The worker has run out of time."""


class Process:
    """A worker that makes one call at a time, and is replaced if it is lost.

    A call is ``function(item, tell)``. Each ``tell(progress)`` ends a step, and starts
    the clock again. Any thread may set ``cancelled`` to have the call given up.
    """

    def __init__(self, environment: Mapping[str, str], cancelled: Event) -> None:
        self.environment, self._cancelled = environment, cancelled
        self._keeper: subprocess.Popen[bytes] | None = None
        self._worker: Any = None  # The pipe to it.
        self._pid: int | None = None
        self._function = b""
        self._n_warm = 0  # The steps of the function that it has been through.
        self._is_used = False

    def call(self, function: bytes, item: bytes, deadline: Deadline) -> Any:
        """Return the result of a pickled function and item, or else `Lost`."""
        progress, step, is_late, is_loaded = None, 0, False, False
        was_used = self._is_used
        try:
            self._load(function)
            is_loaded = self._is_used = True
            self._send(b"I" + item)
            while True:
                began, extra = monotonic(), deadline.warm_up * (step >= self._n_warm)
                kind, value = self._receive(deadline.timeout + extra)
                is_late |= extra > 0 and monotonic() - began > deadline.timeout
                step += 1
                if kind == "result":
                    break
                progress = value
        except _Late:
            self._end_worker(0)
            if not is_loaded:
                raise TimeoutError("A worker hung before its first call.") from None
            return Lost(f"{_LATE} {deadline.timeout:g} s", progress)
        except _Died:
            text = _death(self._end_worker(EXIT_SECONDS))
            if was_used:  # An earlier call may have used up or spoiled its memory.
                return self.call(function, item, deadline)
            if not is_loaded:
                raise RuntimeError(f"A worker could not start: {text}.") from None
            return Lost(text, progress)
        self._n_warm = max(self._n_warm, step)
        # Being the first in its process must neither fail a call nor spare it.
        return self.call(function, item, deadline) if is_late else value

    def _load(self, function: bytes) -> None:
        if self._keeper is None:
            self._control, theirs = Pipe()
            with theirs:
                arguments = [_MAIN, str(theirs.fileno()), *map(str, sys.path)]
                self._keeper = subprocess.Popen(
                    [sys.executable, "-c", *arguments],
                    stdin=subprocess.DEVNULL,
                    env={**os.environ, **self.environment},
                    **_inheriting(theirs.fileno()),
                )
        if self._worker is None:
            self._worker, theirs = Pipe()
            with theirs, suppress(OSError):  # It has died, which `_receive` tells.
                reduction.send_handle(self._control, theirs.fileno(), self._keeper.pid)
        if function != self._function:
            self._send(b"F" + function)
            _, self._pid = self._receive(_START_SECONDS)
            self._function, self._n_warm = function, 0

    def _send(self, message: bytes) -> None:
        with suppress(OSError):
            self._worker.send_bytes(message)

    def _receive(self, seconds: float) -> tuple[str, Any]:
        end = monotonic() + seconds
        try:
            while not self._worker.poll(min(end - monotonic(), _POLL_SECONDS)):
                if self._cancelled.is_set():
                    raise CancelledError
                if monotonic() >= end:
                    raise _Late
            message = self._worker.recv_bytes()
        except (EOFError, OSError):
            raise _Died from None
        kind, value = pickle.loads(message)
        if kind == "error":
            raise value
        return kind, value

    def _end_worker(self, seconds: float) -> int | None:
        """Give the worker some time to end, kill it, and return its exit status."""
        pid, self._pid, self._function, self._is_used = self._pid, None, b"", False
        self._worker.close()
        self._worker = None
        if pid is not None:
            with suppress(EOFError, OSError):
                self._control.send(seconds)
                return self._control.recv()
            kill_tree(pid)  # Its keeper has been killed.
        elif self._keeper is not None and not seconds:
            self._keeper.terminate()  # It may be far from done with its imports.
        return self._end_keeper() or None

    def _end_keeper(self) -> int | None:
        keeper, self._keeper = self._keeper, None
        assert keeper is not None
        self._control.close()
        with suppress(subprocess.TimeoutExpired):
            return keeper.wait(2 * EXIT_SECONDS)
        keeper.kill()
        return None

    def close(self, seconds: float = EXIT_SECONDS) -> None:
        """Give it some time to flush its files, and leave nothing of it behind."""
        if self._worker is not None:
            self._end_worker(seconds)
        if self._keeper is not None:
            self._end_keeper()


def _inheriting(handle: int) -> dict[str, Any]:
    if sys.platform == "win32":
        os.set_handle_inheritable(handle, True)
        handles = {"handle_list": [handle]}
        return {"startupinfo": subprocess.STARTUPINFO(lpAttributeList=handles)}
    return {"pass_fds": [handle], "start_new_session": True}


def _death(status: int | None) -> str:
    if status is None:
        return "its process died"
    if status >= 0:
        return f"its process died with exit status {status}"
    memory = ", as for lack of memory" * (-status == signal.SIGKILL)
    return f"its process died of signal {-status} ({signal.strsignal(-status)}{memory})"


def pack_function(function: Callable[[Any, Any], Any]) -> bytes:
    """Pickle a function for `Process.call`, with the command line that it may read."""
    return pickle.dumps((sys.argv, pack_item(function)))


def pack_item(item: Any) -> bytes:
    """Pickle anything that joblib can, lambdas included."""
    try:
        return bytes(dumps(item))
    except Exception as error:
        error.add_note(
            "With timeout=, as with several workers, your functions go to another "
            "process. Define them in a module, or open files and locks inside them."
        )
        raise
