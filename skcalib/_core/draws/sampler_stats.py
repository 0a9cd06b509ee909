"""What a sampler said of each fit, carried by the array of its draws."""

from typing import Any

import numpy as np

from skcalib._core.typing import Array

# The columns of a table of statistics. Files store them in this order: only append.
STATS = ("n_chains", "divergences", "max_depth_hits", "bfmi")


class SampledDraws(np.ndarray):
    """Draws (n_sims, n_draws, n_params) with a row of `STATS` for each fit.

    Selecting simulations or parameters keeps the table. Any other operation may
    reorder or move the draws, so its result has none.
    """

    stats: Array | None = None

    def __getitem__(self, key: Any) -> Any:
        result = self.view(np.ndarray)[key]
        if self.stats is None or np.ndim(result) != 3:
            return result
        rows, *rest = (key or (...,)) if isinstance(key, tuple) else (key,)
        if rows is Ellipsis:
            rows, rest = slice(None), [slice(None)] * (2 - len(rest)) + rest
        whole = not rest or rest[0] is Ellipsis or _is_whole(rest[0])
        by_row = isinstance(rows, slice) or np.ndim(rows) == 1
        if whole and by_row and len(rest) < 3 and result.shape[1] == self.shape[1]:
            return with_stats(result, self.stats[rows])
        return result

    def __array_wrap__(
        self, array: Any, context: Any = None, return_scalar: bool = False
    ) -> Any:
        return array[()] if return_scalar else array.view(np.ndarray)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return with_stats, (self.view(np.ndarray), self.stats)

    def __deepcopy__(self, memo: Any) -> Any:
        return self.copy()

    def __copy__(self) -> Any:
        return self.copy()

    def copy(self, order: Any = "C") -> Any:
        return with_stats(self.view(np.ndarray).copy(order), self.stats)

    def astype(self, *args: Any, **kwargs: Any) -> Any:
        return with_stats(self.view(np.ndarray).astype(*args, **kwargs), self.stats)


def _is_whole(index: Any) -> bool:
    return isinstance(index, slice) and index == slice(None)


def with_stats(draws: Array, stats: Array | None) -> Array:
    """Attach a table (n_sims, len(STATS)) to draws, unless it is all NaN."""
    if stats is None or np.isnan(stats).all():
        return draws
    result = draws.view(SampledDraws)
    result.stats = stats
    return result


def stats_of(draws: Any, n_sims: int) -> Array:
    """Return the table that draws carry; NaN stands for what is not known."""
    if isinstance(draws, SampledDraws) and draws.stats is not None:
        return draws.stats
    return np.full((n_sims, len(STATS)), np.nan)
