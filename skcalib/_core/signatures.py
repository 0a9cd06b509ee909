"""Read the arguments of a user's function."""

import inspect
import sys
from typing import Any


def signature(function: Any, *, follow_wrapped: bool = True) -> inspect.Signature:
    """Return the signature, without evaluating annotations.

    From Python 3.14 they are lazy, and may name what exists for type checkers alone.
    """
    options: dict[str, Any] = {}
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        options["annotation_format"] = Format.FORWARDREF
    return inspect.signature(function, follow_wrapped=follow_wrapped, **options)
