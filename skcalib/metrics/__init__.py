"""Distances and scoring rules as functions, and the scorers built on them."""

from skcalib.metrics._c2st import c2st, c2st_test
from skcalib.metrics._c2st_scorer import C2STScorer
from skcalib.metrics._classifiers import held_out_scores
from skcalib.metrics._energy import EnergyScorer, energy_score
from skcalib.metrics._ensemble import ensemble_disagreement
from skcalib.metrics._kl import kl_divergence
from skcalib.metrics._log_prob import LogProbScorer, negative_log_prob
from skcalib.metrics._mmd import mmd
from skcalib.metrics._mmd_pvalue import mmd_test
from skcalib.metrics._mmd_scorer import MMDScorer
from skcalib.metrics._moments import moment_errors
from skcalib.metrics._predictive import median_distance
from skcalib.metrics._reference import ReferenceScorer
from skcalib.metrics._stein import kernel_stein_discrepancy
from skcalib.metrics._wasserstein import wasserstein

__all__ = [
    "C2STScorer",
    "EnergyScorer",
    "LogProbScorer",
    "MMDScorer",
    "ReferenceScorer",
    "c2st",
    "c2st_test",
    "energy_score",
    "ensemble_disagreement",
    "kernel_stein_discrepancy",
    "kl_divergence",
    "median_distance",
    "mmd",
    "mmd_test",
    "moment_errors",
    "negative_log_prob",
    "wasserstein",
]

# Offered to the folders below this one, and not public.
_INTERNAL = [held_out_scores]
