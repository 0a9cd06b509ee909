import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from skcalib import diagnose
from skcalib._core.fields.bands import Bands, to_waves
from skcalib._core.fields.windows import Windows
from skcalib.diagnostics import FieldReport, Report
from tests.fields import Watched, chained, denoising, filtered, independent, smooth
from tests.rates import assert_level, repeat

pytestmark = pytest.mark.filterwarnings("error")
X, Y, DATA = denoising(0)
SMALL = X[:12, :6], Y[:12]


def run(X, y, **arguments):
    settings = {"n_resamples": 199, "thin": 1, "random_state": 0}
    return diagnose(X, y, **settings | arguments)


def summary(report):
    return report.pvalue, [(f.kind, f.parameters, f.effect) for f in report.findings]


def labelled(X, y):
    coords = {"sim": np.arange(len(y)), "lat": np.arange(16) / 2, "lon": np.arange(12)}
    draws = xr.DataArray(X, coords, ("sim", "draw", "lat", "lon"), name="T")
    return draws, xr.DataArray(y, coords, ("sim", "lat", "lon"), name="T")


@pytest.fixture(scope="module")
def patch():
    draws = X.copy()
    draws[..., 3:8, 5:9] += 0.5
    return draws, run(draws, Y)


def awkward(rng):
    """Exact draws of a skewed field with ties, masks, units and changing amplitude."""
    values = np.exp(rng.normal(size=(12, 8, 2, 7, 5)).cumsum(axis=3) / 2)
    values *= np.exp(rng.normal(size=(12, 8, 1, 1, 1))) * np.logspace(-6, 6, 5)
    values[:, :, 1, :3] = rng.poisson(0.5, (12, 8, 3, 5))
    values[:, :, 0, 0] = 0.1
    values = np.where(rng.random((12, 1, 2, 7, 5)) < 0.1, np.nan, values)
    data = rng.normal(size=(12, 7, 5))
    draws = values[:, 1:].astype(np.float32)
    return run(draws, values[:, 0], data=data, channel_axis=0, random_state=rng)


def autocorrelated(rng):
    X, y, data = denoising(rng, 15, 24, (24, 24))
    return run(chained(X, y, data, 0.25), y, thin="auto", random_state=rng)


@pytest.mark.slow
@pytest.mark.parametrize(("case", "n_repeats"), [(awkward, 80), (autocorrelated, 40)])
def test_exact_draws_are_rejected_at_the_stated_rate(case, n_repeats):
    assert_level(repeat(case, n_repeats))


def test_weak_autocorrelation_is_thinned_and_would_fail_otherwise():
    X, y, data = denoising(1, 30, 12, (40, 40))
    draws = chained(X, y, data, 0.1)
    report = run(draws, y, thin="auto", alpha=0.01)
    assert report.passed and report.notes[0].kind == "thinning"
    assert not run(draws, y, alpha=0.01).passed


def test_resampled_copies_are_dropped():
    picks = np.random.default_rng(0).integers(20, size=(40, 20))
    report = run(X[np.arange(40)[:, None], picks], Y[:40], thin="auto", alpha=0.01)
    assert report.passed and "repeats" in [note.kind for note in report.notes]


def test_a_biased_patch_is_found_and_measured(patch):
    draws, report = patch
    (finding,) = report.findings
    assert (finding.kind, finding.parameters) == ("bias", ["theta[3:8, 5:9]"])
    sd = np.sqrt(X.var(axis=1, ddof=1).mean())
    assert finding.estimate == pytest.approx(0.5 / sd, abs=0.15)
    errors = draws.mean(axis=1) - Y
    assert_allclose(report.bias, errors.mean(axis=0) / sd, atol=0.1)
    ranks = np.sum(draws < Y[:, None], axis=1)
    assert_allclose(report.coverage, np.mean(ranks % 20 > 0, axis=0), atol=0.02)


def test_missing_power_is_placed_at_its_scales():
    report = run(*denoising(1, power=smooth)[:2])
    (finding,) = report.findings
    assert finding.kind == "too_narrow" and "pixels or less" in finding.effect
    table = report.to_frame("bands")
    assert_allclose(table.ratio[table.frequency > 0.35], 1 / 0.6, rtol=0.12)


def narrow_region(X, y, data):
    mean = X.mean(axis=1, keepdims=True)
    X[..., :6, :6] = (mean + 0.5 * (X - mean))[..., :6, :6]
    return X, y


def sheared(X, y, data):
    ky, kx = np.ix_(np.fft.fftfreq(16), np.fft.fftfreq(12))
    lean = np.sqrt(1 + 0.5 * np.sin(2 * np.pi * ky) * np.sin(2 * np.pi * kx))
    noise = np.random.default_rng(1).normal(size=X.shape)
    return filtered(noise, lean), np.random.default_rng(2).normal(size=y.shape)


def skewed(X, y, data):
    rng = np.random.default_rng(1)
    return rng.normal(size=X.shape), (rng.gamma(25, size=y.shape) - 25) / 5


@pytest.mark.parametrize(
    ("make", "kind", "words"),
    [
        (lambda *_: denoising(1, power=independent)[:2], "dependence", "less correl"),
        (lambda *_: denoising(1, blur=2)[:2], "data_dependent", "too smooth"),
        (narrow_region, "too_narrow", "theta[0:6, 0:6]"),
        (sheared, "dependence", "diagonal"),
        (skewed, "shape", "skewed higher"),
        (lambda X, y, _: (X[:, :1].repeat(3, 1), y), "too_narrow", "all the same"),
    ],
)
def test_the_first_finding_names_the_fault(make, kind, words):
    finding = run(*make(X.copy(), Y, DATA)).findings[0]
    assert finding.kind == kind and words in finding.effect


@pytest.mark.parametrize(
    "data",
    [DATA, DATA[:, ::2, ::2], {"total": DATA.sum(axis=(1, 2))}],
    ids=["image", "coarser", "summary"],
)
def test_the_prior_fails_once_data_are_given(data):
    prior = denoising(1, 60 * 8, 1)[1].reshape(60, 8, 16, 12)
    assert run(prior, Y, data=data).findings[0].kind == "data_dependent"


def test_one_parameter_of_a_long_vector_is_named():
    rng = np.random.default_rng(0)
    truth = {"w": rng.normal(size=(40, 2500)), "tau": 3 * rng.normal(size=40) + 6}
    draws = {"w": rng.normal(size=(40, 9, 2500)), "tau": rng.normal(size=(40, 9))}
    assert run(draws, truth).findings[0].parameters == ["tau"]


def test_a_correlation_that_mean_field_lacks_shows_in_a_component():
    rng = np.random.default_rng(0)
    loading = rng.choice([-0.3, 0.3], 1200)
    y = rng.normal(size=(40, 1)) * loading + 0.91**0.5 * rng.normal(size=(40, 1200))
    finding = run(rng.normal(size=(40, 9, 1200)), y).findings[0]
    assert finding.kind == "dependence" and finding.estimate > 5


def test_channels_are_told_apart():
    rng = np.random.default_rng(0)
    y, draws = rng.normal(size=(30, 9, 8, 3)), rng.normal(size=(30, 9, 9, 8, 3))
    y[..., 2] = 0.8 * y[..., 2] + 0.6 * y[..., 0]
    report = run(draws, y, channel_axis=-1)
    assert report.findings[0].parameters == ["theta[:, :, 0]", "theta[:, :, 2]"]
    assert report.findings[0].estimate == pytest.approx(0.6, abs=0.06)
    assert report.coverage.shape == (9, 8, 3)


def test_units_of_pixels_change_nothing(patch):
    unit = 10.0 ** np.random.default_rng(0).integers(-20, 20, Y.shape[1:])
    assert summary(run((patch[0] + 5) * unit, (Y + 5) * unit)) == summary(patch[1])


def test_labels_win(patch):
    draws, truth = labelled(patch[0], Y)
    draws = draws.isel(sim=slice(None, None, -1), lon=np.roll(np.arange(12), 5))
    draws = draws.transpose("lon", "draw", "lat", "sim").expand_dims(c=1)
    report = run(draws, truth.expand_dims(c=1, axis=1), channel_axis="c")
    assert report.findings[0].parameters == ["T[:, lat=1.5 to 3.5, lon=5 to 8]"]
    assert_allclose(report.bias[0], patch[1].bias, atol=1e-5)
    with pytest.raises(ValueError, match="labels of 'lon' in X"):
        other = truth.assign_coords(lon=np.arange(1, 13)).expand_dims(c=1, axis=1)
        run(draws, other, channel_axis="c")


def test_small_labelled_matrices_keep_the_joint_test():
    draws, truth = X[:20, :, :2, :2], Y[:20, :2, :2]
    assert type(run({"L": draws}, {"L": truth})) is Report
    assert type(run(draws, truth)) is FieldReport


def test_stores_are_read_in_blocks_with_the_same_result(patch):
    store = Watched(patch[0])
    report = run(store, Watched(Y), n_jobs=2)
    assert summary(report) == summary(patch[1]) and store.largest < X.size
    assert_array_equal(report.spread, patch[1].spread)


def test_quantities_and_the_density_are_ranked():
    def total(theta, data):
        assert theta.shape[1:] == data.shape == (16, 12)
        return theta.sum(axis=(1, 2))

    corner = X[:30, :, 0, 0], Y[:30, 0, 0] + 1
    report = run(
        X[:30],
        Y[:30],
        data=DATA[:30],
        quantities={"total": total, "corner": corner},
        log_prob=X[:30, :, 1, 1],
        log_prob_true=Y[:30, 1, 1] - 2,
    )
    assert {*report.findings[-1].parameters} == {"corner", "log density"}


def test_bounds_observed_and_exact_are_honoured():
    draws, truth = np.abs(X[:25]), np.abs(Y[:25]) + 0.3
    draws[3, 2, 0, 0] = -1
    report = run(
        draws,
        truth,
        bounds=(0, None),
        data=DATA[:25],
        observed=9 * DATA[30],
        exact=True,
    )
    assert report.findings[0].kind == "out_of_bounds"
    assert report.findings[0].estimate == pytest.approx(1 / 500)
    assert report.findings[1].advice.startswith("Look for")
    assert not report.observed["misspecification"].passed


def test_a_failed_fit_is_named_and_kept_out_of_the_maps():
    draws = X.copy()
    draws[7] += 100
    report = run(draws, Y)
    assert report.suspect_fits == [7] and np.abs(report.bias).max() < 0.6


def with_nan(values):
    values = values.copy()
    values[4].flat[3] = np.nan
    return values


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sample_weight": np.ones(12)}, "sample_weight is not"),
        ({"log_ratio": np.zeros((12, 7))}, "log_ratio is not"),
        ({"constraints": {"theta": "simplex"}}, "constraints is not"),
        ({"tolerance": 0.05}, "tolerance is not"),
        ({"data": Y[:12], "observed": Y[0], "observed_draws": X[0]}, "observed_draws"),
        ({"parameter_names": ["a", "b"]}, "one name for a field"),
        ({"channel_axis": 2}, "channel_axis must"),
        ({"bounds": [(0, 1)] * 192}, "one pair"),
        ({"bounds": (0, None)}, "y is outside bounds"),
        ({"data": Y[:11]}, "data must have one row"),
        ({"quantities": lambda theta, data: theta.sum()}, "must map theta"),
        ({"X": with_nan(SMALL[0])}, "NaN or infinity in simulation 4"),
        ({"y": with_nan(SMALL[1])}, "NaN or infinity in simulation 4"),
        ({"X": SMALL[0].swapaxes(0, 1)}, "swapaxes"),
        ({"X": SMALL[0].swapaxes(2, 3)}, "got shapes"),
        ({"X": SMALL[0][:, None]}, "axis of chains"),
        ({"X": X[:4], "y": Y[:4]}, "At least 5 simulations"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(arguments, message):
    with pytest.raises(ValueError, match=message):
        run(**{"X": SMALL[0], "y": SMALL[1]} | arguments)


def test_the_report_prints_pickles_and_gives_tables(patch):
    report = pickle.loads(pickle.dumps(patch[1]))
    assert str(report).startswith("FAILED") and "theta[3:8, 5:9]" in str(report)
    assert report.to_frame().kind.tolist() == ["bias"]
    assert report.to_frame("parameters").loc[(3, 5)].bias == report.bias[3, 5]
    assert isinstance(report.to_frame("fits"), pd.DataFrame)
    image = report.plot("bias").ax_[0].images[0]
    assert_array_equal(image.get_array(), report.bias)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(1100,), (1, 9), (4, 5, 6)])
def test_series_and_volumes_are_drawn(shape, tmp_path):
    report = run(*denoising(0, 10, 5, shape)[:2])
    assert len(report.plot().ax_) == 5
    report.to_html(tmp_path / "report.html")
    assert "data:image/png" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize("periodic", [(False, True), (True, True)])
def test_waves_keep_power_and_invert(periodic):
    bands = Bands((16, 12), periodic=periodic)
    waves = bands.waves(Y)
    assert_allclose(bands.sums(waves**2).sum(axis=1), np.sum(Y**2, axis=(1, 2)))
    assert_allclose(to_waves(waves, periodic, inverse=True), Y, atol=1e-10)


def test_windows_sum_their_boxes():
    windows = Windows((13, 11), 30)
    expected = [Y[0, :13, :11][box].sum() for box in windows.boxes]
    assert_allclose(windows.sums(Y[0, :13, :11]), expected)
    assert windows.sizes[0] == 13 * 11


def test_a_dead_pixel_is_the_only_finding():
    dead = X.copy()
    dead[:, :, 3, 5] = 0
    assert [f.parameters for f in run(dead, Y).findings] == [["theta[3, 5]"]]
