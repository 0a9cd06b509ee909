"""Adapters for the containers, priors and estimators of other libraries."""
