"""The conditional family: shifts and scales that vary from row to row."""
