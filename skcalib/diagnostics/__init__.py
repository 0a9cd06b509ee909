"""Validators, checks at the observed data, and the report."""

from skcalib.diagnostics._misspecification import MisspecificationTest

__all__ = ["MisspecificationTest"]
