"""Constraints between parameters, and the free scale on which they always hold."""
