"""Regressors of any library: fitting them, and reading what they predict."""
