"""One module for each model, and the numerics that they share."""
