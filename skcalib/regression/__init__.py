"""Calibrated intervals, quantiles and draws for any regressor."""

from skcalib.regression._estimator import CalibratedRegressor

__all__ = ["CalibratedRegressor"]
