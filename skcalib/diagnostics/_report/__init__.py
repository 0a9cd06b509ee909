"""Step 5: show the results as text, tables, plots and a page."""
