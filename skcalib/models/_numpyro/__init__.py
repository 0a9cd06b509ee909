"""The NumPyro adapter."""
