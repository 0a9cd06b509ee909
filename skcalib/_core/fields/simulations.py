"""Pass over the simulations of a field, one block in memory at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import Any

import numpy as np

from skcalib._core.blocks import map_in_waves
from skcalib._core.draws.thinning import check_thin
from skcalib._core.fields.grid import Grid
from skcalib._core.fields.store import Store
from skcalib._core.fields.support import FieldBounds
from skcalib._core.limits import Limit, progress_bar
from skcalib._core.typing import Array

PIXELS = Limit(
    2**22,
    "values in one field",
    "Take one channel or region at a time, or average neighbouring pixels.",
)
CHANNELS = Limit(64, "channels", "Take some at a time, or check channel_axis.")
# More draws add under 1% to the precision of a mean; ranks then also fit in a byte.
MAX_DRAWS = 200
CHAINS = Limit(MAX_DRAWS, "chains of a field", "Stack them with the draws.")
_MIN_DRAWS = 19  # The fewest that give a 90% interval.
_ROW_SIZE = 2**23
# What a pass returns for each simulation: some maps, and features of a bounded size.
_N_MAPS, _N_FEATURES = 16, 2**17


@dataclass(frozen=True, eq=False)
class FieldSimulations:
    """Draws and truths whose rows and axes agree, and how to work through them."""

    draws: Store
    truth: Store
    grid: Grid
    n_jobs: int | None = None
    thin: Any = 1  # As the user gave it; "auto" is left to `choose_members`.
    free_within: FieldBounds | None = None  # Puts members on the unconstrained scale.

    @property
    def n_sims(self) -> int:
        return self.draws.n_rows

    @cached_property
    def used(self) -> slice:
        """The evenly spaced draws of each chain that are read, the last among them."""
        most = np.clip(_ROW_SIZE // self.grid.size, _MIN_DRAWS, MAX_DRAWS)
        most = max(1, most // self.draws.n_chains)
        length = self.draws.n_draws // self.draws.n_chains
        step = 1 if self.thin == "auto" else int(self.thin or 1)
        step *= ceil(ceil(length / step) / most)
        return slice((length - 1) % step, length, step)

    @cached_property
    def positions(self) -> Array:
        """Where the draws that are read stand among all of a simulation's."""
        each = np.arange(self.draws.n_draws).reshape(self.draws.n_chains, -1)
        return each[:, self.used].ravel()

    @property
    def n_draws(self) -> int:
        return len(self.positions)

    @cached_property
    def precision(self) -> type[np.floating]:
        """The coarser format of draws and truths, in which their ties survive."""
        formats = [
            _precision(self.draws, self.used),
            _precision(self.truth, slice(None)),
        ]
        return min(formats, key=lambda kind: np.dtype(kind).itemsize)

    def check_size(self, min_sims: int, min_draws: int) -> None:
        """Refuse too few simulations or draws, and more chains than draws are read."""
        check_thin(self.thin)
        if self.n_sims < min_sims or self.n_draws < min_draws:
            raise ValueError(
                f"At least {min_sims} simulations (rows of X) with {min_draws} or more "
                f"draws each are needed; got {self.n_sims} with {self.n_draws}."
            )
        CHAINS.check(self.draws.n_chains, "skcalib")

    def map(
        self, function: Callable[..., Any], desc: str, *extras: Any, every: int = 1
    ) -> Iterator[Any]:
        """Yield ``function(row, members, *extras)`` for ``every``-th row, in order.

        ``members`` is (1 + n_draws, *planes), the truth first, and the function's own
        to change. Each extra is None or gives a block of rows when it is called with a
        slice. Results are by row, so sums of them do not depend on the blocks.
        """
        if every > 1:
            blocks = [slice(k, k + 1) for k in range(0, self.n_sims, every)]
        else:
            size = (self.n_draws + _N_MAPS) * self.grid.size + _N_FEATURES
            blocks = self.draws.blocks(size)
        # The names of a long vector would be sent to a worker with every block.
        grid = Grid(self.grid.shape, self.grid.channel_axis)
        tasks = (
            (
                function,
                rows.start,
                grid.split(self.truth.read(rows)),
                grid.split(self.draws.read(rows, self.used)),
                self.precision,
                self.free_within,
                [extra and extra(rows) for extra in extras],
            )
            for rows in blocks
        )
        with progress_bar(desc, len(blocks), unit="block") as bar:
            for results in bar.over(map_in_waves(_each_row, tasks, self.n_jobs)):
                yield from results


def _each_row(
    function: Callable[..., Any],
    first: int,
    truth: Array,
    draws: Array,
    precision: type[np.floating],
    bounds: FieldBounds | None,
    extras: list[Any],
) -> list[Any]:
    results = []
    for i in range(len(truth)):
        members: Array = np.empty((1 + draws.shape[1], *draws.shape[2:]), precision)
        members[:1], members[1:] = truth[i], draws[i]
        members = members.astype(np.promote_types(precision, np.float32), copy=False)
        if bounds is not None:
            is_finite = np.isfinite(members).all(axis=0)
            members = bounds.to_free(members, first + i)
            # A pixel that sits on a bound has no place on that scale.
            members[:, is_finite & np.isinf(members).any(axis=0)] = np.nan
        own = [None if extra is None else extra[i] for extra in extras]
        results.append(function(first + i, members, *own))
    return results


def _precision(store: Store, draws: slice) -> type[np.floating]:
    if str(store.array.dtype).endswith("float16"):
        return np.float16
    values = store.read(slice(0, 1), draws)[0, 0]
    if values.dtype == np.float32:
        return np.float32
    values = values[np.isfinite(values)]
    with np.errstate(over="ignore"):
        was_single = np.array_equal(values.astype(np.float32), values)
    # Whole numbers are exact in every format, so they tell nothing of theirs.
    return np.float32 if was_single and np.any(values % 1) else np.float64
