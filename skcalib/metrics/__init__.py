"""Distances and scoring rules as functions, and the scorers built on them."""

from skcalib.metrics._energy import EnergyScorer, energy_score

__all__ = ["EnergyScorer", "energy_score"]
