"""The maximum mean discrepancy."""
