"""joblib's ``Parallel``, with the caller's settings in force in each task.

scikit-learn's own wrapper empties and refills the process's warning filters around
every task, even with one job. In threads that loses the user's filters.
"""

import os
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import copy_context
from typing import Any

import joblib
from joblib import delayed
from sklearn import config_context, get_config

from skcalib._core.limits import progress_bar, tick
from skcalib._core.notes import SILENCES

__all__ = ["Parallel", "Settings", "delayed", "in_turn"]

_turn = threading.RLock()


def _forget_turn() -> None:
    global _turn  # The thread that held it does not exist in a forked process.
    _turn = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_turn)


@contextmanager
def in_turn() -> Iterator[None]:
    """Let one thread at a time use the scikit-learn estimators that skcalib builds.

    They enter ``warnings.catch_warnings`` to check input, and forests empty the filters
    for each tree. Two threads that overlap there can leave the filters so for good.
    """
    with _turn:
        yield


class Settings:
    """The calling thread's scikit-learn configuration, silences and filters."""

    def __init__(self) -> None:
        self._config, self._silences = get_config(), SILENCES.get()
        self._filters, self._pid = list(warnings.filters), os.getpid()
        self._thread = threading.get_ident()

    def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call a function under these settings, in any thread or process."""
        is_here = (os.getpid(), threading.get_ident()) == (self._pid, self._thread)
        token = SILENCES.set(self._silences)
        try:
            with (
                config_context(**self._config),
                self._filters_in_worker(),
                # Workers' bars would garble each other.
                nullcontext() if is_here else progress_bar("", shown=False),
            ):
                return function(*args, **kwargs)
        finally:
            SILENCES.reset(token)

    @contextmanager
    def _filters_in_worker(self) -> Iterator[None]:
        """Lend the caller's filters to a process that runs one task at a time."""
        is_main = threading.current_thread() is threading.main_thread()
        if os.getpid() == self._pid or not is_main:
            yield
            return
        with warnings.catch_warnings():
            warnings.resetwarnings()
            warnings.filters.extend(self._filters)  # type: ignore[attr-defined]
            yield


class _Task:
    """A function bound to the settings of its caller."""

    def __init__(self, function: Callable[..., Any], settings: Settings) -> None:
        self._function, self._settings = function, settings

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._settings.call(self._function, *args, **kwargs)


class Parallel(joblib.Parallel):
    """Run the tasks that `delayed` makes, under the caller's `Settings`."""

    def __call__(self, tasks: Iterable[Any]) -> Any:
        settings = Settings()  # Now, since joblib may take tasks in another thread.
        self._caller = copy_context()
        return super().__call__(
            (_Task(function, settings), args, kwargs)
            for function, args, kwargs in tasks
        )

    def print_progress(self) -> None:
        """Move the caller's bar; joblib calls this whenever tasks have finished."""
        super().print_progress()
        self._caller.copy().run(tick)
