"""Limits of size, and a progress bar for calls that are within them but slow."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Lock
from time import monotonic
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")

SLOW_SECONDS = 5.0


class Limit(NamedTuple):
    """The ``most`` of ``what`` that a call takes, and the ``advice`` to one with more.

    Keep it in a constant of its module, and give it a row in ``doc/sizes.md``.
    """

    most: int
    what: str
    advice: str

    def check(self, size: int, who: str) -> None:
        """Refuse a size above the limit, in the name of ``who``."""
        if size > self.most:
            raise ValueError(
                f"{who} takes at most {self.most:,} {self.what}; got {size:,}. "
                f"{self.advice}"
            )


class Progress:
    """A count of finished steps, which becomes a tqdm bar once the work is slow."""

    def __init__(
        self, desc: str, total: int | None, unit: str, outer: "Progress | None"
    ) -> None:
        self._desc, self._total, self._unit = desc, total, unit
        self._outer, self._n_done = outer, 0
        self._began, self._lock = monotonic(), Lock()
        self._bar: Any = None
        self.shown = True

    def update(self, n: int = 1) -> None:
        """Count ``n`` more steps as done."""
        self._n_done += n
        self._draw("")

    def _draw(self, within: str) -> None:
        if self._outer is not None:
            own = f"{self._desc} {self._n_done}/{self._total}" if self._total else ""
            self._outer._draw(within or own)
            return
        with self._lock:  # joblib reports finished tasks from its own thread.
            if not self.shown or monotonic() - self._began < SLOW_SECONDS:
                return
            self._bar = self._open() if self._bar is None else self._bar
            self._bar.set_postfix_str(within, refresh=False)
            self._bar.update(self._n_done - self._bar.n)

    def _open(self) -> Any:
        from tqdm import tqdm

        return tqdm(
            desc=self._desc,
            total=self._total,
            initial=self._n_done,
            unit=self._unit,
            bar_format=None if self._total else "{desc} [{elapsed}{postfix}]",
            leave=False,
            miniters=0,
            mininterval=0.5,
        )

    def over(self, steps: Iterable[T]) -> Iterator[T]:
        """Yield the steps, counting each when the next is asked for."""
        for step in steps:
            yield step
            self.update()

    def close(self) -> None:
        """Take the bar off the screen."""
        with self._lock:
            self.shown = False
            if self._bar is not None:
                self._bar.close()


_RUNNING: ContextVar[Progress | None] = ContextVar("progress", default=None)


@contextmanager
def progress_bar(
    desc: str, total: int | None = None, *, unit: str = "step", shown: bool = True
) -> Iterator[Progress]:
    """Give a count of steps that appears on stderr after `SLOW_SECONDS`.

    Only the outermost of nested bars appears, with the count of the innermost beside
    it, so ``shown=False`` hides those within it too. tqdm's own ``TQDM_DISABLE=1`` in
    the environment hides them all. As a decorator, it shows the time that a call takes.
    """
    bar = Progress(desc, total, unit, _RUNNING.get() if shown else None)
    bar.shown = shown
    token = _RUNNING.set(bar)
    try:
        yield bar
    finally:
        _RUNNING.reset(token)
        bar.close()


def tick() -> None:
    """Let the running bar, if any, appear or move its clock during a long step."""
    if (bar := _RUNNING.get()) is not None:
        bar.update(0)
