"""Notes and warnings: what skcalib tells the user besides its results.

``warnings.catch_warnings`` swaps the filters of the whole process, so two threads that
use it can leave each other's filters in force for good. skcalib gives its warnings
through `warn` instead, and `silenced` holds them back in the calling thread alone.
"""

import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice
from traceback import walk_stack
from typing import NamedTuple, Self

from skcalib._core.text import printable_lines

_DECORATOR = contextmanager.__code__.co_filename


class Note(str):
    """A sentence with a ``kind``; ``warns`` if it tells of something not asked for."""

    kind: str
    warns: bool

    def __new__(cls, text: str, kind: str = "other", *, warns: bool = False) -> Self:
        note = super().__new__(cls, printable_lines(text))
        note.kind, note.warns = kind, warns
        return note


class Silence(NamedTuple):
    """Which warnings to hold back, and those held back so far."""

    category: type[Warning]
    starts: tuple[str, ...]
    held: list[Warning]


SILENCES: ContextVar[tuple[Silence, ...]] = ContextVar("silences", default=())


def warn(
    message: str, category: type[Warning] = UserWarning, *, stacklevel: int = 1
) -> None:
    """Do as ``warnings.warn`` does, unless the caller has `silenced` this warning."""
    for silence in reversed(SILENCES.get()):
        if issubclass(category, silence.category) and message.startswith(
            silence.starts
        ):
            silence.held.append(category(message))
            return
    # A context manager that decorates a function adds a frame, which is no caller.
    frames = (frame for frame, _ in walk_stack(sys._getframe(1)))
    callers = (k for k, f in enumerate(frames) if f.f_code.co_filename != _DECORATOR)
    level = next(islice(callers, stacklevel - 1, None), stacklevel - 1) + 1
    warnings.warn(printable_lines(message), category, stacklevel=level + 1)


@contextmanager
def silenced(
    category: type[Warning] = Warning, *, starts: Iterable[str] = ("",)
) -> Iterator[list[Warning]]:
    """Hold back what `warn` is given in this thread, and collect it in a list.

    Only warnings of ``category`` whose text begins with one of ``starts`` are held.
    Tasks of `skcalib._core.parallel` are silenced too, but the list gets nothing from
    another process. Other libraries' warnings pass; NumPy's have ``np.errstate``.
    """
    silence = Silence(category, tuple(starts), [])
    token = SILENCES.set((*SILENCES.get(), silence))
    try:
        yield silence.held
    finally:
        SILENCES.reset(token)


def warn_of(notes: Iterable[Note], *, stacklevel: int = 2) -> None:
    """Warn of the notes that call for it; ``stacklevel`` counts from the caller."""
    for note in notes:
        if note.warns:
            warn(note, stacklevel=stacklevel + 1)
