"""`ScoringRuleCalibrator` and its families of maps."""
