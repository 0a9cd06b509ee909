"""Notes: sentences for the user that a program can tell apart without reading them."""

import warnings
from collections.abc import Iterable
from typing import Self


class Note(str):
    """A sentence with a ``kind``; ``warns`` if it tells of something not asked for."""

    kind: str
    warns: bool

    def __new__(cls, text: str, kind: str = "other", *, warns: bool = False) -> Self:
        note = super().__new__(cls, text)
        note.kind, note.warns = kind, warns
        return note


def warn_of(notes: Iterable[Note], *, stacklevel: int = 2) -> None:
    """Warn of the notes that call for it; ``stacklevel`` counts from the caller."""
    for note in notes:
        if note.warns:
            warnings.warn(str(note), stacklevel=stacklevel + 1)
