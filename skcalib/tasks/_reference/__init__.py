"""Samplers of reference posteriors."""
