"""Adapters for the containers, priors and estimators of other libraries."""

from skcalib.interop._containers.draws import (
    as_draws,
    read_fits,
    read_fits_and_stats,
    read_truth,
)
from skcalib.interop._containers.lengths import stack_fits
from skcalib.interop._containers.libraries import is_from
from skcalib.interop._containers.sampler_output import as_posterior, layout_of
from skcalib.interop._containers.sampler_stats import read_stats, stack_stats
from skcalib.interop._containers.variables import check_same_order, to_floats
from skcalib.interop._estimators import (
    draws_from,
    gaussian_from,
    is_gaussian,
    log_prob_from,
)
from skcalib.interop._observations import DataForm, read_observation
from skcalib.interop._priors import Prior, as_prior, with_names
from skcalib.interop._scorer import Scorer
from skcalib.interop._torch import seeded_torch

__all__ = ["as_draws"]

# Offered to the folders below this one, and not public.
_INTERNAL = [
    DataForm,
    Prior,
    Scorer,
    as_posterior,
    as_prior,
    check_same_order,
    draws_from,
    gaussian_from,
    is_from,
    is_gaussian,
    layout_of,
    log_prob_from,
    read_fits,
    read_fits_and_stats,
    read_observation,
    read_stats,
    read_truth,
    seeded_torch,
    stack_fits,
    stack_stats,
    to_floats,
    with_names,
]
