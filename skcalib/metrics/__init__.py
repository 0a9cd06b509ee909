"""Distances and scoring rules as functions, and the scorers built on them."""

from skcalib.metrics._c2st import c2st, c2st_test
from skcalib.metrics._c2st_scorer import C2STScorer
from skcalib.metrics._energy import EnergyScorer, energy_score

__all__ = ["C2STScorer", "EnergyScorer", "c2st", "c2st_test", "energy_score"]
