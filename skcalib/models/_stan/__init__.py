"""The Stan adapter."""
