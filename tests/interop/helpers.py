import numpy as np
import pandas as pd
import polars as pl
import polars.testing
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal


def assert_same(found, wanted):
    """Two containers agree in type, labels, order, precision and values."""
    assert type(found) is type(wanted)
    if isinstance(wanted, xr.DataTree):
        assert list(found.children) == list(wanted.children)
        assert_same(found.to_dataset(), wanted.to_dataset())
        assert_same(list(found.children.values()), list(wanted.children.values()))
    elif isinstance(wanted, xr.Dataset | xr.DataArray):
        xr.testing.assert_allclose(found, wanted, rtol=1e-6)
        assert found.attrs == wanted.attrs
        if isinstance(wanted, xr.Dataset):
            assert_same(dict(found.data_vars), dict(wanted.data_vars))
        else:
            assert (found.dtype, found.name) == (wanted.dtype, wanted.name)
    elif isinstance(wanted, pd.DataFrame):
        pd.testing.assert_frame_equal(found, wanted)
    elif isinstance(wanted, pd.Series):
        pd.testing.assert_series_equal(found, wanted)
    elif isinstance(wanted, pl.DataFrame | pl.LazyFrame):
        pl.testing.assert_frame_equal(found, wanted)
    elif isinstance(wanted, dict):
        assert list(found) == list(wanted)
        assert_same(list(found.values()), list(wanted.values()))
    elif isinstance(wanted, list | tuple):
        for pair in zip(found, wanted, strict=True):
            assert_same(*pair)
    elif isinstance(wanted, np.ndarray) and wanted.dtype.names:
        assert_same(*({k: x[k] for k in x.dtype.names} for x in (found, wanted)))
    elif isinstance(wanted, np.ndarray) and wanted.dtype.kind == "f":
        assert_allclose(found, wanted, rtol=1e-5, atol=1e-6, strict=True)
    else:
        assert_array_equal(found, wanted, strict=True)
