"""Inference algorithms, as estimators."""

from skcalib.inference._base import DRAWS_PER_ROW, Algorithm, count_or, drop_failed
from skcalib.inference._forest import RandomForestABC
from skcalib.inference._neural import NLE, NPE, NRE
from skcalib.inference._rejection import RejectionABC
from skcalib.inference._sampler import PosteriorSampler
from skcalib.inference._sequential import SNLE, SNPE, SNRE
from skcalib.inference._simulator import CountedSimulator
from skcalib.inference._smc import SMCABC
from skcalib.inference._synthetic import SyntheticLikelihood

__all__ = [
    "NLE",
    "NPE",
    "NRE",
    "SMCABC",
    "SNLE",
    "SNPE",
    "SNRE",
    "PosteriorSampler",
    "RandomForestABC",
    "RejectionABC",
    "SyntheticLikelihood",
]

# Offered to the folders below this one, and not public.
_INTERNAL = [
    Algorithm,
    CountedSimulator,
    DRAWS_PER_ROW,
    count_or,
    drop_failed,
]
