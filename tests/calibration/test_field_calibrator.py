import pickle
from contextlib import nullcontext

import numpy as np
import pytest
import xarray as xr
from joblib import parallel_config
from numpy.testing import assert_allclose, assert_array_equal
from scipy import fft
from sklearn.base import clone
from sklearn.model_selection import cross_val_score

from skcalib import FieldCalibrator, diagnose
from skcalib.calibration import CorrectionWarning
from skcalib.calibration._field import apply
from skcalib.metrics import energy_score
from tests.fields import Watched, chained, denoising, frequency, independent, smooth

pytestmark = pytest.mark.filterwarnings("error")
X, Y, _ = denoising(0, power=smooth)


def fit(X, y, **settings):
    return FieldCalibrator(**{"thin": 1, "random_state": 0} | settings).fit(X, y)


def band_power(draws):
    deviations = draws - draws.mean(axis=1, keepdims=True)
    power = np.mean(np.abs(fft.fft2(deviations)) ** 2, axis=(0, 1))
    bands = np.digitize(frequency(power.shape), [0.12, 0.25, 0.4], right=True)
    return np.bincount(bands.ravel(), power.ravel())


@pytest.fixture(scope="module")
def fitted():
    return fit(X, Y)


@pytest.mark.slow
@pytest.mark.parametrize("power", [smooth, independent])
def test_each_band_gets_its_power_back(power):
    calibrator = fit(*denoising(0, 200, 12, (32, 24), power=power)[:2])
    given, exact = (denoising(1, 3, 200, (32, 24), power=p)[0] for p in (power, None))
    assert_allclose(
        band_power(calibrator.transform(given)), band_power(exact), rtol=0.05
    )
    # With few draws too, which a plain rescaling about their mean would fail.
    few, y, _ = denoising(2, 60, 5, (32, 24), power=power)
    assert diagnose(calibrator.transform(few), y, alpha=0.01, random_state=0).passed


@pytest.mark.slow
def test_exact_draws_are_left_alone():
    changed = 0
    for seed in range(12):
        X, y, data = denoising(seed, 30, 4 + 12 * (seed % 2), (24, 24))
        X = chained(X, y, data, 0.3) if seed % 2 else X
        changed += not np.array_equal(fit(X, y, thin="auto").transform(X), X)
    assert changed <= 1


def test_a_correction_helps_new_simulations(fitted):
    X, y, _ = denoising(1, 20, power=smooth)
    assert fitted.report_.applied == {"theta": ("a scale for each band",)}
    assert_allclose(
        band_power(fitted.transform(X)), band_power(denoising(1, 20)[0]), rtol=0.12
    )
    unit = y.std(axis=0)
    flat = (fitted.transform(X) / unit).reshape(20, 20, -1), (y / unit).reshape(20, -1)
    assert fitted.score(X, y) == pytest.approx(-energy_score(*flat).mean())


def test_maps_of_shifts_and_scales_are_learned_without_wrapping_the_edges():
    rng, ramp = np.random.default_rng(0), np.linspace(0, 1, 24)
    values = rng.normal(size=(80, 11, 8, 25))
    values = values[..., 1:] + values[..., :-1]
    calibrator = fit(values[:, 1:] / (1 + ramp) + ramp, values[:, 0])
    assert not calibrator._correction.periodic[1]
    assert_allclose(calibrator.shift_.mean(axis=0), -ramp, atol=0.2)
    new = rng.normal(size=(2000, 8, 25))
    new = calibrator.transform((new[..., 1:] + new[..., :-1]) / (1 + ramp) + ramp)
    assert_allclose(new.std(axis=0).mean(axis=0), 2**0.5, rtol=0.15)


def test_a_blurred_mean_is_sharpened():
    calibrator = fit(*denoising(0, 100, blur=3)[:2])
    blurred, exact = (denoising(1, 1, 500, blur=blur)[0][0] for blur in (3, 0))
    before, after = (
        np.std(v - exact) for v in (blurred, calibrator.transform(blurred))
    )
    assert after < 0.75 * before


def test_units_of_pixels_change_nothing(fitted):
    unit = 10.0 ** np.random.default_rng(0).integers(-20, 20, Y.shape[1:])
    corrected = fit((X + 5) * unit, (Y + 5) * unit).transform((X[0] + 5) * unit)
    assert_allclose(corrected / unit - 5, fitted.transform(X[0]), atol=1e-4)


def test_masked_and_constant_pixels_stay_and_bounds_hold():
    draws, y = np.exp(X).astype(np.float32), np.exp(Y)
    for values in (draws, y):
        values[..., :2, :2], values[..., -1, 0], values[..., -1, 1] = np.nan, 0.1, 0
    draws.flags.writeable = y.flags.writeable = False
    corrected = fit(draws, y, bounds=(0, None)).transform(draws)
    assert corrected.dtype == np.float32 and np.nanmin(corrected) == 0
    stays = np.isnan(y[0]) | (y[0] == y[1])
    assert_array_equal(corrected[..., stays], draws[..., stays])
    assert np.mean(corrected[..., ~stays] != draws[..., ~stays]) > 0.99


def test_a_sign_that_is_lost_is_warned_of(fitted):
    with pytest.warns(CorrectionWarning, match="bounds"):
        fitted.transform(X[0] - X[0].min(axis=0))


def test_failed_fits_are_left_out_and_reported(fitted):
    draws = X.copy()
    draws[7] += 100
    with pytest.warns(CorrectionWarning, match="1 fits"):
        calibrator = fit(draws, Y)
    assert_allclose(calibrator.transform(X[0]), fitted.transform(X[0]), atol=0.25)


def test_channels_and_labels_are_followed(tmp_path):
    coords = {"band": ["g", "r"], "lon": np.arange(12)}
    exact = denoising(0)[0]
    dims = "sim", "draw", "lat", "lon", "band"
    draws = xr.DataArray(np.stack([exact, X], axis=-1), coords, dims)
    y = xr.DataArray(np.stack([Y, Y], axis=-1), coords, ("sim", *dims[2:]))
    fit(draws, y, channel_axis="band").save(tmp_path / "file")
    calibrator = FieldCalibrator.load(tmp_path / "file")
    expected = calibrator.transform(draws[0])
    assert_allclose(expected.sel(band="g"), exact[0], atol=0.05)
    assert not np.allclose(expected.sel(band="r"), X[0], atol=0.05)

    def scrambled(array):
        array = array.isel(lon=np.roll(np.arange(12), 5), band=[1, 0])
        chains = array.coarsen(draw=10).construct(draw=("chain", "draw"))
        return chains.transpose("band", "draw", "lon", "chain", "lat")

    xr.testing.assert_allclose(
        calibrator.transform(scrambled(draws[0])), scrambled(expected)
    )
    turned = y[:5].transpose("band", ...).isel(band=[1, 0])
    assert calibrator.score(draws[:5], turned) == calibrator.score(draws[:5], y[:5])


def test_files_pickles_and_clones_agree(fitted, tmp_path):
    fitted.save(tmp_path / "file")
    loaded = FieldCalibrator.load(tmp_path / "file")
    assert repr(loaded.report_) == repr(fitted.report_)
    for other in (loaded, pickle.loads(pickle.dumps(fitted)), clone(fitted).fit(X, Y)):
        assert_array_equal(other.transform(X[:2]), fitted.transform(X[:2]))


@pytest.mark.slow
def test_it_can_be_cross_validated(fitted):
    assert np.all(cross_val_score(clone(fitted), X, Y, cv=2) < 0)


def test_a_long_posterior_is_corrected_in_parts(fitted, monkeypatch, tmp_path):
    expected, store = fitted.transform(X[:2]), Watched(X[:2])
    monkeypatch.setattr(apply, "_WHOLE_SIZE", 1000)
    monkeypatch.setattr(apply, "BLOCK_SIZE", 1400)
    monkeypatch.setattr("skcalib._core.fields.store.BLOCK_SIZE", 1400)
    out = np.lib.format.open_memmap(tmp_path / "out.npy", "w+", float, store.shape)
    assert fitted.transform(store, out=out) is out and store.largest <= 1400
    assert_allclose(np.load(tmp_path / "out.npy"), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c: c.transform(X[..., :5]), r"\(n_draws, 16, 12\)"),
        (lambda c: c.transform(X[0, 0]), r"\(n_draws, 16, 12\)"),
        (lambda c: c.transform(X[0, :1]), "at least 2 draws"),
        (lambda c: c.transform(np.where(X[0] > 2, np.nan, X[0])), "NaN"),
        (lambda c: c.transform(X, out=X[::-1]), "must not be X"),
        (lambda c: c.transform(X, out=np.empty(X.shape, int)), "floats"),
        (lambda c: c.transform(X, out=np.empty(3)), "of shape"),
        (lambda c: clone(c).fit(X[:9], Y[:9]), "At least 10"),
        (lambda c: fit(X, Y, bounds=(0, None)), "outside bounds"),
    ],
)
def test_bad_input_is_refused(fitted, call, message):
    with pytest.raises(ValueError, match=message):
        call(fitted)


@pytest.mark.peers
@pytest.mark.parametrize("backend", ["loky", "dask"])
def test_stores_and_backends_give_one_result(fitted, tmp_path, backend):
    h5py, zarr = pytest.importorskip("h5py"), pytest.importorskip("zarr")
    from dask.array import from_array
    from distributed import Client

    def stored(values):
        shape, chunks = values.shape, (7, *values.shape[1:])
        array = zarr.open(
            tmp_path / "zarr", mode="w", shape=shape, chunks=chunks, dtype=float
        )
        array[:] = values
        return array

    expected = fitted.transform(X), diagnose(X, Y, thin=1, random_state=0).findings
    local = {"host": "127.0.0.1", "dashboard_address": None, "processes": False}
    local["protocol"] = "tcp://"
    with (
        Client(n_workers=2, threads_per_worker=1, local_directory=tmp_path, **local)
        if backend == "dask"
        else nullcontext(),
        parallel_config(backend=backend, n_jobs=2),
        h5py.File(tmp_path / "h5", "w") as file,
    ):
        if backend == "dask":
            draws, out = from_array(X, chunks=(9, 10, 16, 12)), stored(0 * X)
        else:
            draws, out = stored(X), file.create_dataset("out", X.shape, float)
        y = file.create_dataset("y", data=Y)
        fit(draws, y).transform(draws, out=out)
        assert_array_equal(out[:], expected[0])
        assert diagnose(draws, y, thin=1, random_state=0).findings == expected[1]


def test_pixels_on_a_bound_are_counted_in_a_warning():
    draws, truth = X[:20].clip(0), Y[:20].clip(0)
    share = np.mean((draws.min(axis=1) == 0) | (truth == 0))
    with pytest.warns(CorrectionWarning, match=f"In {share:.0%} of the pixels"):
        fit(draws, truth, bounds=(0, None))
