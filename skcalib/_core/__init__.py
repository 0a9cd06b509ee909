"""Input validation and pure numerics. Nothing here is public."""
