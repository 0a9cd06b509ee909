"""Import optional dependencies on first use."""

from importlib import import_module
from typing import Any


def import_extra(module: str, *, extra: str) -> Any:
    """Import ``module``, or raise an error that names the extra that provides it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"This feature needs {module.partition('.')[0]}, which comes with the "
            f"'{extra}' extra: install skcalib[{extra}], for instance with "
            f'pip install ".[{extra}]" in its source folder.'
        ) from error
