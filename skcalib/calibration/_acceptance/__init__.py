"""Judge a correction on rows that its fit did not see, and keep what helps."""

from skcalib.calibration._acceptance.choice import Step, accept
from skcalib.calibration._acceptance.criteria import coverage_of, estimate, failed_fits
from skcalib.calibration._acceptance.report import CorrectionReport, CorrectionWarning
from skcalib.calibration._acceptance.trial import (
    EACH_PARAMETER,
    N_FOLDS,
    Nearby,
    Training,
    Trial,
    take_trial,
    usable_widths,
)

__all__ = [
    "EACH_PARAMETER",
    "N_FOLDS",
    "CorrectionReport",
    "CorrectionWarning",
    "Nearby",
    "Step",
    "Training",
    "Trial",
    "accept",
    "coverage_of",
    "estimate",
    "failed_fits",
    "take_trial",
    "usable_widths",
]
