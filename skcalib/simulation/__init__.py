"""Run simulations, in parallel and with checkpoints, and keep them."""

from skcalib.simulation._failures import Failure, SimulationError
from skcalib.simulation._simulate import simulate
from skcalib.simulation._simulations import Simulations

__all__ = ["Failure", "SimulationError", "Simulations", "simulate"]
