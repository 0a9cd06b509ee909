"""The PyMC adapter."""
