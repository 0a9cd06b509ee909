"""Take a prior, a simulator and a sampler from a PyMC, NumPyro or Stan model."""

from skcalib.models._adapters import from_numpyro, from_pymc, from_stan
from skcalib.simulation import Model

__all__ = ["Model", "from_numpyro", "from_pymc", "from_stan"]
