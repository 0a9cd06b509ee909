"""What runs in the two processes behind a `Process`: a keeper, and its worker.

The keeper runs none of the user's code, so it can always kill the worker, even after
the caller has died. On Linux it also forks a new one in milliseconds.
"""

import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
from contextlib import suppress
from multiprocessing import connection, reduction
from traceback import format_exception
from typing import Any

import numpy as np
from joblib.externals.loky.backend.reduction import dumps

EXIT_SECONDS = 5.0  # For a process to end by itself, or once it has been killed.
_POLL_SECONDS = 0.5


def keep(handle: int) -> None:
    """Start a worker for each pipe that the caller sends, and end it when told."""
    # Elsewhere the system's own libraries do not survive a fork.
    context: Any = multiprocessing.get_context(
        "fork" if sys.platform == "linux" else "spawn"
    )
    caller, parent = _connect(handle), os.getppid()
    signal.signal(signal.SIGTERM, _hang_up)
    with suppress(EOFError, OSError):
        while True:
            with _connect(reduction.recv_handle(caller)) as pipe:
                worker = context.Process(target=_work, args=(pipe, caller))
                worker.start()
            try:
                while worker.is_alive() and not caller.poll(_POLL_SECONDS):
                    if os.getppid() != parent:  # Its forks keep the pipe open.
                        raise EOFError
                if worker.is_alive():
                    worker.join(caller.recv())
                else:
                    kill_tree(worker.pid)  # So do these.
                    caller.recv()
            finally:
                if worker.exitcode is None:
                    worker.kill()
                kill_tree(worker.pid)
                worker.join(EXIT_SECONDS)
            caller.send(worker.exitcode)
    os._exit(0)  # It has nothing to flush, and unloading its modules is slow.


def _hang_up(*_: Any) -> None:
    raise EOFError


def kill_tree(pid: int) -> None:
    """Kill a worker and every process that it has started."""
    with suppress(ProcessLookupError, PermissionError):
        if sys.platform == "win32":
            command = ["taskkill", "/F", "/T", "/PID", str(pid)]
            subprocess.run(command, capture_output=True, check=False)
        else:
            os.killpg(pid, signal.SIGKILL)
    if sys.platform == "linux":  # mpirun and the like start groups of their own.
        for other in map(int, filter(str.isdigit, os.listdir("/proc"))):
            with suppress(ProcessLookupError, PermissionError):
                if os.getsid(other) == pid:
                    os.killpg(os.getpgid(other), signal.SIGKILL)


def _connect(handle: int) -> Any:
    if sys.platform == "win32":
        return connection.PipeConnection(handle)
    os.set_inheritable(handle, False)
    return connection.Connection(handle)


def _work(caller: Any, keepers_pipe: Any) -> None:
    """Answer calls until the caller hangs up."""
    keepers_pipe.close()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if sys.platform != "win32":
        os.setsid()
    np.random.seed()  # noqa: NPY002  Or every fork would repeat the global stream.

    def reply(kind: str, value: Any) -> None:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            with suppress(OSError, ValueError):
                stream.flush()
        caller.send_bytes(dumps((kind, value)))

    def tell(progress: Any) -> None:
        reply("progress", progress)

    with suppress(EOFError, ConnectionError):
        while message := memoryview(caller.recv_bytes()):
            try:
                if message[:1] == b"F":
                    sys.argv, packed = pickle.loads(message[1:])
                    function = pickle.loads(packed)
                    reply("result", os.getpid())
                else:
                    reply("result", function(pickle.loads(message[1:]), tell))
            except BaseException as error:
                reply("error", _portable(error))


def _portable(error: BaseException) -> BaseException:
    """Return an error that survives pickling, with its traceback as a note."""
    trace = "".join(format_exception(error))
    try:
        error = pickle.loads(dumps(error))
    except Exception:
        error = RuntimeError(f"{type(error).__name__}: {error}")
    error.add_note(f"\nOn the worker:\n{trace}")
    return error
