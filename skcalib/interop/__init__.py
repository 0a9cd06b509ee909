"""Adapters for the containers, priors and estimators of other libraries."""

from skcalib.interop._draws import as_draws

__all__ = ["as_draws"]
