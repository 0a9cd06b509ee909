"""Try the calibrators on held-out rows, and keep what is best."""
