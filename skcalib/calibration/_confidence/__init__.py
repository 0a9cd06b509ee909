"""Confidence sets that cover at every true value."""
