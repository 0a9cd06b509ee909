"""Step 2: measure where each truth and draw lies, and describe each simulation."""
