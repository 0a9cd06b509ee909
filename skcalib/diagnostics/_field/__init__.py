"""`diagnose` for series, images, volumes and long vectors; `run.py` lists the steps."""
