"""Rank several approximations of the same posteriors, and mix them."""
