"""The observed data of ``calibrate``: their posterior, and their place among others."""

from collections.abc import Callable
from copy import deepcopy
from math import ceil
from typing import Any

import numpy as np

from skcalib._core.notes import silenced
from skcalib._core.typing import Array
from skcalib._core.validation import as_floats
from skcalib.calibration._calibrate.rounds import Rounds
from skcalib.calibration._score.sample import moments
from skcalib.diagnostics import MisspecificationTest
from skcalib.interop import (
    Coordinates,
    DataSets,
    arrange,
    is_labelled,
    layout_of,
    read_data_set,
    read_fit,
    read_fits,
)

_MIN_ROWS = 9
_MAX_FEATURES = 5000  # Larger data sets are thinned evenly.
_FAR = 4.0  # Robust standard deviations of the outlier score.


def as_numbers(observed: Any) -> Array | None:
    """Return the observation as ``simulate`` stores data, or None if it has no form."""
    try:
        return as_floats(read_data_set(observed, "observed")[0], "observed")
    except (TypeError, ValueError):
        return None


def has_labels(observed: Any) -> bool:
    """Tell whether named values might come in another order than the simulator's."""
    try:
        structure = read_data_set(observed, "observed")[1]
    except ValueError:
        return False
    return (
        structure is not None
        and structure.has_names
        and len(structure.entry_names()) > 1
        and (len(structure.parts) > 1 or any(structure.parts[0].labels))
    )


def refuse_labels(observed: Any, user: str) -> None:
    """Refuse to guess the order of named values."""
    if has_labels(observed):
        raise ValueError(
            f"{user} takes data as one array, and the order of the names in observed "
            "need not be the simulator's. Pass observed as an array, in that order."
        )


def sample_observed(
    sampler: Callable[..., Any],
    observed: Any,
    names: list[str],
    rng: np.random.Generator,
    *,
    vectorized: bool,
    vectorized_sampler: bool,
    example: Callable[[], DataSets],
) -> tuple[Array, Coordinates]:
    """Call the sampler on the observation, in the form that simulations give it.

    ``example`` simulates a data set, in whose order the labels of an array belong.
    """
    data, numbers = deepcopy(observed), as_numbers(observed)
    if (vectorized or vectorized_sampler) and is_labelled(observed):
        data, held = read_data_set(observed, "observed")
        wanted = example().structure if has_labels(observed) else None
        if wanted is None and held is not None and len(held.parts) > 1:
            refuse_labels(observed, "In a vectorized run, the sampler")
        data = arrange(data[None], held, wanted, "observed")[0][0]
    elif numbers is not None and (
        vectorized or vectorized_sampler or isinstance(observed, list)
    ):
        data = np.array(numbers if hasattr(observed, "detach") else observed)
    try:
        output = sampler(data[None] if vectorized_sampler else data, rng)
    except Exception as error:
        error.add_note("The sampler failed on the observed data.")
        raise
    if vectorized_sampler:
        fits, _, coordinates = read_fits(output, layout_of(tuple(names)), 1)
        return np.array(fits[0]), coordinates
    return read_fit(output, names)


def comparable_data(observed: Any, data: Array) -> Array | None:
    """Return the observation in the shape of one row of ``data``, if it has that."""
    numbers = as_numbers(observed)
    if numbers is None or has_labels(observed) or data.dtype.kind not in "biuf":
        return None
    if np.squeeze(numbers).shape != np.squeeze(data[0]).shape:
        return None
    is_usable = np.isfinite(numbers) | (np.isnan(numbers) & np.isnan(data).any())
    return numbers.reshape(data.shape[1:]) if is_usable.all() else None


def find_extrapolation(rounds: Rounds, observed: Any, seed: int) -> str | None:
    """Say how the observation lies outside the last round's simulations, if it does.

    It must be the most extreme of them all, and by far, in the mean and sd of its
    posterior or in the data themselves.
    """
    space, sims = rounds.space, rounds.sims[rounds.last]
    numbers = as_numbers(observed)
    if (
        numbers is not None
        and sims.data.dtype != object
        and numbers.size != sims.data[0].size
    ):
        return (
            f"it has shape {numbers.shape}, and they have {sims.data.shape[1:]}. The "
            "simulator must make data sets like the observed one"
        )
    if len(sims) < _MIN_ROWS:
        return None
    summaries = [
        np.hstack(moments(space.unconstrain(draws)[..., space.target]))
        for draws in (sims.draws, rounds.observed_draws[None])
    ]
    if found := _outlying(summaries[0], summaries[1][0], seed):
        j = np.argmax(np.abs(list(found.details.values())))
        moment, j = divmod(j, len(space.target))
        return (
            f"above all in the posterior {('mean', 'sd')[moment]} of "
            f"{space.names[space.target[j]]}. Try more rounds or a larger inflate, and "
            "check that the simulator and the prior can give such data"
        )
    row = comparable_data(observed, sims.data)
    if row is None:
        return None
    step = ceil(row.size / _MAX_FEATURES)
    data = sims.data.reshape(len(sims), -1)
    if found := _outlying(data[:, ::step], row.ravel()[::step], seed):
        named = found.features[:3] if step == row.ndim == 1 else []
        where = f" ({', '.join(named)})" * bool(named)
        return f"in the data themselves{where}. Check that the simulator can give them"
    return None


def _outlying(simulated: Array, observed: Array, seed: int) -> Any:
    alpha = max(0.01, 1.001 / (len(simulated) + 1))
    with silenced(), np.errstate(all="ignore"):
        test = MisspecificationTest(alpha=alpha, random_state=seed).fit(simulated)
        result = test.test(observed)
    return result if not result.passed and result.effect > _FAR else None
