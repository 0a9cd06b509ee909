"""Checks at the observed data."""
