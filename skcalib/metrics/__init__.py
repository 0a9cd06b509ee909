"""Distances and scoring rules as functions, and the scorers built on them."""

from skcalib.metrics._c2st.accuracy import C2STResult, c2st, c2st_test
from skcalib.metrics._c2st.classifiers import held_out_scores
from skcalib.metrics._c2st.scorer import C2STScorer
from skcalib.metrics._energy import EnergyScorer, energy_score
from skcalib.metrics._ensemble import Disagreement, ensemble_disagreement
from skcalib.metrics._f_divergence import f_divergence
from skcalib.metrics._kl import kl_divergence
from skcalib.metrics._log_prob import LogProbResult, LogProbScorer, negative_log_prob
from skcalib.metrics._mmd.distance import mmd
from skcalib.metrics._mmd.pvalue import MMDResult, mmd_test
from skcalib.metrics._mmd.scorer import MMDScorer
from skcalib.metrics._moments import MomentErrors, moment_errors
from skcalib.metrics._predictive import median_distance
from skcalib.metrics._reference import ReferenceScorer
from skcalib.metrics._stein import kernel_stein_discrepancy
from skcalib.metrics._wasserstein import wasserstein

__all__ = [
    "C2STResult",
    "C2STScorer",
    "Disagreement",
    "EnergyScorer",
    "LogProbResult",
    "LogProbScorer",
    "MMDResult",
    "MMDScorer",
    "MomentErrors",
    "ReferenceScorer",
    "c2st",
    "c2st_test",
    "energy_score",
    "ensemble_disagreement",
    "f_divergence",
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
