"""Containers of ArviZ, whose version 1 replaced InferenceData by the DataTree."""


def is_old(az):
    return az.__version__.startswith("0.")


def from_groups(**groups):
    """Return what ``az.from_dict`` makes of dicts of arrays."""
    import arviz as az

    return az.from_dict(**groups) if is_old(az) else az.from_dict(groups)


def from_datasets(**groups):
    import arviz as az
    import xarray as xr

    return az.InferenceData(**groups) if is_old(az) else xr.DataTree.from_dict(groups)


def dataset(tree, group):
    held = tree[group]
    return held.to_dataset() if hasattr(type(held), "children") else held
