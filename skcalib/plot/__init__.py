"""Displays: they take computed values and only draw."""
