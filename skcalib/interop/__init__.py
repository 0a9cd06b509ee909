"""Adapters for the containers, priors and estimators of other libraries."""

from skcalib.interop._constraints import (
    find_columns,
    read_constraints,
    stated_constraints,
    usable_constraints,
)
from skcalib.interop._containers.coordinates import (
    Coordinates,
    agree,
    stored_coordinates,
    take_coordinates,
)
from skcalib.interop._containers.data.many import (
    DataSets,
    join_data,
    read_data_sets,
    split_data_sets,
)
from skcalib.interop._containers.data.one import read_data_set
from skcalib.interop._containers.data.structure import Structure, arrange
from skcalib.interop._containers.data.values import is_ragged, numbers_in, stack_data
from skcalib.interop._containers.datasets import to_dataset
from skcalib.interop._containers.draws import as_draws
from skcalib.interop._containers.fits import (
    Fits,
    check_same_fits,
    is_one_fit,
    read_fits,
)
from skcalib.interop._containers.in_place import Places, find_places
from skcalib.interop._containers.kinds import is_from, is_list
from skcalib.interop._containers.labels import Pairing, check_same_rows
from skcalib.interop._containers.lengths import stack_fits
from skcalib.interop._containers.libraries import is_labelled
from skcalib.interop._containers.paired import (
    Paired,
    Source,
    holds_simulations,
    read_simulations,
)
from skcalib.interop._containers.posterior import (
    Posterior,
    read_posterior,
)
from skcalib.interop._containers.sampler_output import (
    as_posterior,
    in_form_of_fit,
    read_fit,
)
from skcalib.interop._containers.sampler_stats import Samples, read_stats, stack_stats
from skcalib.interop._containers.tables import (
    empty_like,
    frame_like,
    is_frame,
    is_series,
    is_table,
)
from skcalib.interop._containers.truth import read_parameters, read_points, read_truth
from skcalib.interop._containers.variables import (
    Layout,
    check_same_order,
    group_columns,
    layout_of,
    to_floats,
)
from skcalib.interop._densities import FittedSampler, log_prob_from
from skcalib.interop._estimators import (
    draws_from,
    in_fitted_order,
    is_gaussian,
)
from skcalib.interop._observations import DataForm, read_observation
from skcalib.interop._priors import Prior, as_prior, with_names
from skcalib.interop._regressors.distributions import (
    Point,
    Predictive,
    Sampled,
    count_targets,
    has_density,
    law_log_prob,
)
from skcalib.interop._regressors.features import Features, column_names, select_columns
from skcalib.interop._regressors.fitting import (
    fit_on_rows,
    fit_params,
    fit_regressors,
    group_numbers,
    is_frozen,
    is_regressor,
    joint_predictive,
    make_splits,
)
from skcalib.interop._regressors.reading import check_has_spread
from skcalib.interop._regressors.steps import count_rows, take_rows
from skcalib.interop._sbi import SbiSource, is_sbi_posterior, sbi_has_density
from skcalib.interop._scorer import Scorer
from skcalib.interop._supports import (
    CIRCLE,
    side_by_side,
    stated_blocks,
    support_box,
    support_constraints,
)
from skcalib.interop._torch import as_tensor, one_thread, seeded_torch

__all__ = ["as_draws"]

# Offered to the folders below this one, and not public.
_INTERNAL = [
    holds_simulations,
    read_points,
    Source,
    check_same_fits,
    in_fitted_order,
    DataForm,
    DataSets,
    Fits,
    Layout,
    Paired,
    Pairing,
    Places,
    Posterior,
    Prior,
    Scorer,
    Structure,
    arrange,
    as_posterior,
    as_prior,
    check_same_order,
    check_same_rows,
    draws_from,
    empty_like,
    find_columns,
    find_places,
    frame_like,
    Features,
    Point,
    Predictive,
    Sampled,
    check_has_spread,
    count_rows,
    count_targets,
    fit_on_rows,
    fit_params,
    fit_regressors,
    group_numbers,
    has_density,
    is_frozen,
    is_regressor,
    joint_predictive,
    law_log_prob,
    make_splits,
    select_columns,
    column_names,
    take_rows,
    group_columns,
    is_one_fit,
    is_frame,
    is_from,
    is_gaussian,
    is_labelled,
    is_list,
    is_ragged,
    is_series,
    is_table,
    join_data,
    layout_of,
    log_prob_from,
    numbers_in,
    read_constraints,
    read_data_set,
    read_data_sets,
    read_fits,
    read_fit,
    Coordinates,
    agree,
    stored_coordinates,
    take_coordinates,
    read_observation,
    read_parameters,
    read_posterior,
    read_simulations,
    read_stats,
    read_truth,
    seeded_torch,
    SbiSource,
    is_sbi_posterior,
    sbi_has_density,
    as_tensor,
    one_thread,
    FittedSampler,
    in_form_of_fit,
    split_data_sets,
    stack_data,
    stack_fits,
    stack_stats,
    stated_constraints,
    to_dataset,
    to_floats,
    usable_constraints,
    with_names,
    Samples,
    CIRCLE,
    side_by_side,
    stated_blocks,
    support_box,
    support_constraints,
]
