"""A sampler and its correction as one posterior."""
