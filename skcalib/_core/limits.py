"""Limits of size, and a progress bar for calls that are within them but slow."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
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

    def __init__(self, shown: bool, outer: "Progress | None", **settings: Any) -> None:
        self._shown, self._outer, self._settings = shown, outer, settings
        self._began, self._n_done = monotonic(), 0
        self._bar: Any = None

    def update(self, n: int = 1) -> None:
        """Count ``n`` more steps as done."""
        self._n_done += n
        if self._outer is not None:
            self._outer.update(0)  # Its clock runs on during a long step.
        elif self._bar is not None:
            self._bar.update(n)
        elif self._shown and monotonic() - self._began >= SLOW_SECONDS:
            from tqdm import tqdm

            self._bar = tqdm(
                initial=self._n_done, leave=False, miniters=0, **self._settings
            )

    def over(self, steps: Iterable[T]) -> Iterator[T]:
        """Yield the steps, counting each when the next is asked for."""
        for step in steps:
            yield step
            self.update()

    def close(self) -> None:
        """Take the bar off the screen."""
        if self._bar is not None:
            self._bar.close()


_RUNNING: ContextVar[Progress | None] = ContextVar("progress", default=None)


@contextmanager
def progress_bar(
    desc: str, total: int | None = None, *, unit: str = "step", shown: bool = True
) -> Iterator[Progress]:
    """Give a count of steps that appears on stderr after `SLOW_SECONDS`.

    Only the outermost of nested bars appears, so ``shown=False`` hides those within
    it too. tqdm's own ``TQDM_DISABLE=1`` in the environment hides them all.
    """
    bar = Progress(shown, _RUNNING.get(), desc=desc, total=total, unit=unit)
    token = _RUNNING.set(bar)
    try:
        yield bar
    finally:
        _RUNNING.reset(token)
        bar.close()
