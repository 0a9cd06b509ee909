"""Run simulations, in parallel and with checkpoints, and keep them."""

from skcalib.simulation._calls import SamplerLike, check_arguments, check_function
from skcalib.simulation._checkpoint import Checkpoint, fingerprint, is_same
from skcalib.simulation._conditioning import condition
from skcalib.simulation._data import data_bytes, failed_data
from skcalib.simulation._experiment import Experiment
from skcalib.simulation._failures import ON_ERROR, Failure, SimulationError, dropped
from skcalib.simulation._model import NEEDS_SIMULATOR, Model, parts_of
from skcalib.simulation._observed import fit_observed
from skcalib.simulation._parallel import check_workers, map_unordered, sharing_processes
from skcalib.simulation._process import Deadline, Lost
from skcalib.simulation._replicates import simulate_at
from skcalib.simulation._rescue import rescuing
from skcalib.simulation._simulate import simulate
from skcalib.simulation._simulations import Simulations
from skcalib.simulation._theta import draw_theta, proposal_order

__all__ = ["Failure", "SimulationError", "Simulations", "simulate"]

# Offered to the folders below this one, and not public.
_INTERNAL = [
    Checkpoint,
    Deadline,
    Experiment,
    Lost,
    Model,
    NEEDS_SIMULATOR,
    condition,
    parts_of,
    SamplerLike,
    ON_ERROR,
    data_bytes,
    failed_data,
    check_arguments,
    check_function,
    check_workers,
    draw_theta,
    dropped,
    fit_observed,
    fingerprint,
    is_same,
    map_unordered,
    proposal_order,
    rescuing,
    sharing_processes,
    simulate_at,
]
