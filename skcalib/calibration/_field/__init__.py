"""Rescale a field by frequency band and by a smooth map."""
