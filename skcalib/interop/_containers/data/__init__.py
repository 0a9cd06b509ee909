"""Read data sets, which may be labelled, ragged, hold text or have gaps."""
