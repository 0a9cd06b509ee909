"""Read the arguments of a user's function."""

import inspect
import sys
from contextlib import suppress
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


def keywords(function: Any) -> dict[str, Any]:
    """Return the defaults of the arguments after the first two; None if required."""
    with suppress(TypeError, ValueError):  # Compiled functions have no signature.
        return {
            p.name: None if p.default is p.empty else p.default
            for p in list(signature(function).parameters.values())[2:]
            if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)
        }
    return {}
