"""Posterior SBC: the posterior at the observed data plays the prior."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from math import ceil
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from skcalib._core.draws.chains import own_times
from skcalib._core.draws.repeats import frozen_fits
from skcalib._core.random import make_rng
from skcalib._core.typing import Array
from skcalib.interop import as_posterior, is_frame, is_labelled
from skcalib.simulation._calls import check_function
from skcalib.simulation._checkpoint import Checkpoint
from skcalib.simulation._model import NEEDS_SIMULATOR, Model
from skcalib.simulation._observed import fit_observed
from skcalib.simulation._process import Deadline

# The fewest truths that a fit of the observed data must give on average.
_MIN_TRUTHS = 5


@dataclass(frozen=True)
class Conditioning:
    """The observed data, and the sampler that fits them alone."""

    observed: Any
    sampler: Callable[..., Any]

    def truths(
        self, n: int, names: list[str], pieces: Checkpoint, deadline: Deadline | None
    ) -> Array:
        """Return n independent draws, of which a shorter run would get the first."""
        parts: list[Array] = []
        fit = np.empty(0)
        while sum(map(len, parts)) < n:
            key = f"observed fit {len(parts)}"
            if key not in pieces:
                call = partial(self._fit, names, make_rng(pieces.seed, key))
                pieces[key] = fit_observed(call, deadline, "condition_on")
            previous, fit = fit, np.array(pieces[key], dtype=np.float64)
            if np.array_equal(fit, previous):
                raise ValueError(
                    "The sampler gave the same draws twice for the observed data, so "
                    "truths would repeat. Take all its randomness from rng."
                )
            # Fits can be sorted or grouped by chain, and a run may stop early.
            rng = make_rng(pieces.seed, f"truths {len(parts)}")
            parts.append(rng.permutation(_independent(fit)))
            if len(parts) >= 3 and np.mean(list(map(len, parts))) < _MIN_TRUTHS:
                raise ValueError(
                    f"A fit of the observed data is worth fewer than {_MIN_TRUTHS} "
                    "independent draws, which is too few to take truths from. Run the "
                    "sampler for longer."
                )
        return np.concatenate(parts)[:n]

    def _fit(self, names: list[str], rng: np.random.Generator) -> Array:
        try:
            fit = as_posterior(self.sampler(deepcopy(self.observed), rng), names)
        except Exception as error:
            error.add_note("The sampler failed on condition_on.")
            raise
        if not np.isfinite(fit).all():
            raise ValueError("The sampler returned NaN or infinity for condition_on.")
        return fit


def _independent(fit: Array) -> Array:
    """Thin a chain by twice its autocorrelation time, and drop resampled copies."""
    if frozen_fits(fit[None])[0]:
        return fit[:1]
    thinned = fit[:: ceil(2 * own_times(fit[None], np.arange(1))[0])]
    if np.all(fit == np.round(fit)):
        return thinned
    return thinned[np.sort(np.unique(thinned, axis=0, return_index=True)[1])]


@dataclass(frozen=True)
class CombiningSampler:
    """A sampler that sees the observed data together with those that it is given."""

    sampler: Callable[..., Any]
    observed: Any
    combine: Callable[[Any, Any], Any]

    def __call__(self, data: Any, rng: np.random.Generator) -> Any:
        return self.sampler(self.combine(deepcopy(self.observed), data), rng)


def condition(
    sampler: Callable[..., Any], observed: Any, combine: Any, model: Model | None
) -> tuple[Conditioning, Callable[..., Any]]:
    """Return the source of the truths, and a sampler that sees both data sets."""
    check_function(sampler, "sampler", "data")
    if model is not None:
        if not model._takes_any_theta:
            raise ValueError(NEEDS_SIMULATOR)
        observed = model._read_data(observed)
    elif isinstance(observed, list):
        observed = np.array(observed)
    if combine is None and model and model._given and sampler is model.sampler:
        both = model._given(observed)
    else:
        both = CombiningSampler(sampler, observed, combine or concatenate)
    return Conditioning(observed, sampler), both


def concatenate(observed: Any, simulated: Any) -> Any:
    """Join two data sets along their first axis; dicts are joined key by key."""
    if isinstance(observed, Mapping) and isinstance(simulated, Mapping):
        if {*observed} == {*simulated}:
            return {
                key: concatenate(observed[key], simulated[key]) for key in simulated
            }
    elif is_frame(observed) and is_frame(simulated):
        first, second = map(nw.from_native, (observed, simulated))
        joined = nw.concat([first.select(second.columns), second])
        return nw.maybe_reset_index(joined).to_native()
    elif not any(is_labelled(x) or isinstance(x, tuple) for x in (observed, simulated)):
        first, second = np.atleast_1d(observed, simulated)
        if first.shape[1:] == second.shape[1:]:
            return np.concatenate([first, second])
    raise ValueError(
        "condition_on and the simulator's data cannot be joined along their first "
        f"axis: they are {observed!r:.80} and {simulated!r:.80}. Give both one form, "
        "or pass combine=, a function (observed, simulated) -> data."
    )
