"""Keep a user's names plain text, in a terminal and in a spreadsheet."""

import re
from typing import Any

# Control characters, the line and paragraph separators, the marks that reverse the
# direction of what follows, and lone surrogates, which no stream can encode.
_CONTROL = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]",
)
# What a spreadsheet reads as a formula. A signed number is not one.
_FORMULA = re.compile(r"\s*(?![+-]\d*\.?\d*(?:[eE][+-]?\d+)?$)[=+\-@]")


def printable(name: object) -> str:
    r"""Spell out the control characters of a name, as in ``\x1b`` and ``\n``."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], str(name))


def printable_lines(text: str) -> str:
    """Spell out the control characters of a message, but for its line breaks."""
    return "\n".join(map(printable, text.split("\n")))


def as_cell(value: Any) -> Any:
    """Make text printable, with an apostrophe before what would be a formula."""
    if not isinstance(value, str):
        return value
    text = printable_lines(value)
    return f"'{text}" if _FORMULA.match(text) else text


def text_frame(frame: Any) -> Any:
    """Return a pandas DataFrame with `as_cell` applied to its labels and its text."""
    frame = frame.copy()
    for axis in ("index", "columns"):
        if getattr(frame, axis).dtype.kind == "O":
            frame = frame.rename(as_cell, axis=axis)
    for k, dtype in enumerate(frame.dtypes):
        values = frame.iloc[:, k]
        if dtype.kind == "O" and any(_changes(value) for value in values):
            frame.isetitem(k, values.map(as_cell))
    return frame


def _changes(value: Any) -> bool:
    return isinstance(value, str) and as_cell(value) != value
