"""Checks of learned likelihoods and ratios, on plain functions and arrays."""

from skcalib._core.result import CheckResult
from skcalib.surrogates._auc import ratio_auc_test
from skcalib.surrogates._expectations import normalization_test, ratio_mean_test
from skcalib.surrogates._invariance import reference_invariance_test
from skcalib.surrogates._likelihood_ratio import likelihood_ratio_test
from skcalib.surrogates._samples import classifier_test, mmd_test
from skcalib.surrogates._score import score_mean_test

__all__ = [
    "CheckResult",
    "classifier_test",
    "likelihood_ratio_test",
    "mmd_test",
    "normalization_test",
    "ratio_auc_test",
    "ratio_mean_test",
    "reference_invariance_test",
    "score_mean_test",
]
