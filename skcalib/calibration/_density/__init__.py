"""A density of the true posterior, given the approximate one and the data."""
