"""Keep a checkpoint from mixing the work of different inputs of one name."""

from collections.abc import Mapping
from functools import partial
from hashlib import blake2b
from typing import Any

import numpy as np

from skcalib.benchmark._algorithms import settings_of
from skcalib.benchmark._metrics import Case, Metric
from skcalib.interop import as_prior
from skcalib.simulation import Checkpoint, fingerprint, is_same

# The first two are set for each run, and the others do not change a result.
_IGNORED = {"n_simulations", "vectorized", "n_jobs", "progress", "verbose"}
_MAX_DEPTH = 6


def claim_names(
    pieces: Checkpoint,
    cases: Mapping[tuple[str, int], Case],
    algorithms: Mapping[str, Any],
    metrics: Mapping[str, Metric],
) -> None:
    """Refuse a name that meant something else before, and record the new ones."""
    tasks = {label: case.task for (label, _), case in cases.items()}
    claims: dict[str, Any] = {
        f"prior of {label!r}": fingerprint(as_prior(task.prior))
        for label, task in tasks.items()
    }
    for (label, i), case in cases.items():
        claims[f"observation {i} of {label!r}"] = np.asarray(case.observed, float)
        claims[f"reference {i} of {label!r}"] = describe(case.reference)
    for label, algorithm in algorithms.items():
        claims[f"algorithm named {label!r}"] = describe(algorithm)
    for label, metric in metrics.items():
        claims[f"metric named {label!r}"] = describe(metric)
    for name, now in claims.items():
        if name in pieces and not is_same(pieces[name], now):
            raise pieces.mismatch(name)
    for name, now in claims.items():
        if name not in pieces:
            pieces[name] = now


def describe(value: Any, depth: int = _MAX_DEPTH) -> Any:
    """Return the settings of an object as text; of code, only its name is kept."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str | int | float | None):
        return repr(value)
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        raw = value.astype(np.float64).tobytes()
        return f"{value.shape} {blake2b(raw, digest_size=16).hexdigest()}"
    name = getattr(value, "__name__", None)
    if isinstance(name, str) or not depth:
        return name or type(value).__name__
    if isinstance(value, partial):
        value = [value.func, value.args, value.keywords]
    if isinstance(value, list | tuple):
        return [describe(item, depth - 1) for item in value]
    if isinstance(value, Mapping):
        return {str(key): describe(item, depth - 1) for key, item in value.items()}
    settings = {
        key: item
        for key, item in settings_of(value).items()
        # Underscores mark what is private or fitted.
        if key not in _IGNORED and key == key.strip("_")
    }
    return [type(value).__name__, describe(settings, depth)]
