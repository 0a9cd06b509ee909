"""Step 4: name and size the causes of a rejection, or the limits of a pass."""
