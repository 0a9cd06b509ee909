"""Turn a ``metric`` argument into a function of two samples."""

from collections.abc import Callable, Sequence
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from skcalib._core.parallel import Parallel, delayed
from skcalib._core.random import draw_seed
from skcalib._core.settings import check_option
from skcalib._core.signatures import signature
from skcalib._core.typing import Array
from skcalib.metrics._c2st.accuracy import c2st
from skcalib.metrics._kl import kl_divergence
from skcalib.metrics._mmd.distance import mmd
from skcalib.metrics._wasserstein import wasserstein

_METRICS: dict[str, Callable[..., float]] = {
    "c2st": c2st,
    "kl_divergence": kl_divergence,
    "mmd": mmd,
    "wasserstein": wasserstein,
}


def compare_pairs(
    metric: Any,
    pairs: Sequence[tuple[Any, Any]],
    n_jobs: int | None,
    rng: np.random.Generator,
) -> Array:
    """Return ``metric(draws, reference)`` for each pair, seeded if it takes a seed."""
    if not callable(metric):
        metric = _METRICS[check_option(metric, "metric", _METRICS)]
    seed = signature(metric).parameters.get("random_state")
    unseeded = seed is not None and seed.default in (None, seed.empty)
    values = Parallel(n_jobs=n_jobs)(
        delayed(partial(metric, random_state=draw_seed(rng)) if unseeded else metric)(
            *pair
        )
        for pair in pairs
    )
    if not all(isinstance(value, Real) for value in values):
        raise TypeError(
            "metric(draws, reference) must return one number, lower for closer "
            f"samples; got {type(values[0]).__name__}. Wrap it in a function that "
            "picks one."
        )
    return np.array(values, dtype=float)
