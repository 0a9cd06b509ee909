"""`calibrate`: propose, simulate in rounds, weight, fit, judge and report."""
