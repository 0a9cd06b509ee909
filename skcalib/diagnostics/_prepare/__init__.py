"""Step 1: check the input, thin it, and put each truth beside its draws."""
