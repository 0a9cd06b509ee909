"""Check, diagnose and correct approximate posteriors."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "interop": ["as_draws"],
    "simulation": ["Simulations", "simulate"],
    "metrics": [
        "C2STScorer",
        "EnergyScorer",
        "LogProbScorer",
        "MMDScorer",
        "ReferenceScorer",
    ],
    "model_selection": ["smallest_budget"],
    "diagnostics": [
        "CoverageTest",
        "JointCalibrationTest",
        "LocalC2ST",
        "MisspecificationTest",
        "PredictiveCheck",
        "SBCValidator",
        "diagnose",
    ],
    "calibration": ["CoverageCalibrator", "ScoringRuleCalibrator", "calibrate"],
    "inference": ["PosteriorSampler"],
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"skcalib.{home}"), name)
    raise AttributeError(f"module 'skcalib' has no attribute {name!r}")
