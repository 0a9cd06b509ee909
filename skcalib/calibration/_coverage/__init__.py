"""`CoverageCalibrator` and its maps of quantile levels."""
