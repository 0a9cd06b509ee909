"""Correct approximate posteriors."""

from skcalib.calibration._scoring_rule import ScoringRuleCalibrator

__all__ = ["ScoringRuleCalibrator"]
