"""Check, diagnose and correct approximate posteriors."""

from skcalib import (
    _renamed,
    benchmark,
    inference,
    metrics,
    models,
    plot,
    surrogates,
    tasks,
)
from skcalib.calibration import (
    AutoCalibrator,
    ConfidenceSets,
    CoverageCalibrator,
    DensityCalibrator,
    FieldCalibrator,
    ScoringRuleCalibrator,
    StackingCalibrator,
    calibrate,
    compare,
)
from skcalib.diagnostics import (
    CoverageTest,
    JointCalibrationTest,
    LocalC2ST,
    MisspecificationTest,
    PredictiveCheck,
    SBCValidator,
    check,
    diagnose,
    plot_corner,
)
from skcalib.inference import PosteriorSampler
from skcalib.interop import as_draws
from skcalib.metrics import (
    C2STScorer,
    EnergyScorer,
    LogProbScorer,
    MMDScorer,
    ReferenceScorer,
)
from skcalib.model_selection import smallest_budget
from skcalib.models import from_numpyro, from_pymc, from_stan
from skcalib.regression import CalibratedRegressor
from skcalib.simulation import Simulations, simulate

_renamed.install()

__version__ = "0.1.0"

__all__ = [
    "AutoCalibrator",
    "C2STScorer",
    "CalibratedRegressor",
    "ConfidenceSets",
    "CoverageCalibrator",
    "CoverageTest",
    "DensityCalibrator",
    "EnergyScorer",
    "FieldCalibrator",
    "JointCalibrationTest",
    "LocalC2ST",
    "LogProbScorer",
    "MMDScorer",
    "MisspecificationTest",
    "PosteriorSampler",
    "PredictiveCheck",
    "ReferenceScorer",
    "SBCValidator",
    "ScoringRuleCalibrator",
    "Simulations",
    "StackingCalibrator",
    "as_draws",
    "benchmark",
    "calibrate",
    "check",
    "compare",
    "diagnose",
    "from_numpyro",
    "from_pymc",
    "from_stan",
    "inference",
    "metrics",
    "models",
    "plot",
    "plot_corner",
    "simulate",
    "smallest_budget",
    "surrogates",
    "tasks",
]
