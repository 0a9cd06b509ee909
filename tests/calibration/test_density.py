"""The learned density, against posteriors that are known."""

import pickle
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn import config_context
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from skcalib import AutoCalibrator, DensityCalibrator, calibrate
from skcalib.calibration import CorrectionWarning
from skcalib.calibration._density.smoothing import part_log_densities, sample_smoothed
from skcalib.calibration._density.tails import learn_tails
from tests.posteriors import gaussian

pytestmark = pytest.mark.filterwarnings("ignore:A fault remains")
FILES = Path(__file__).parent / "files"
NOISE = 0.1


def with_torch(test):
    return pytest.mark.peers(pytest.mark.usefixtures("torch")(test))


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def one_sign(seed, n, m=60, centre=0.0):
    """The data give a parameter's size, and the draws are all positive."""
    rng = np.random.default_rng(seed)
    theta = rng.normal(centre, size=(n, 1))
    data = np.abs(theta) + NOISE * rng.normal(size=(n, 1))
    return data[:, None] + NOISE * rng.normal(size=(n, m, 1)), theta, data


def at_size(size, m=500):
    return size + NOISE * np.random.default_rng(0).normal(size=(m, 1))


def banana(seed, n, m=100):
    """The posterior is a parabola about the data; the draws have its covariance."""
    rng = np.random.default_rng(seed)
    data, u = rng.normal(size=(n, 2)), rng.normal(size=(n, 2))
    theta = data + np.c_[u[:, 0], u[:, 0] ** 2 - 1 + 0.3 * u[:, 1]]
    return data[:, None] + [1, 1.45] * rng.normal(size=(n, m, 2)), theta, data


@cache
def fitted_banana():
    X, y, data = banana(0, 1500)
    y = pd.DataFrame(y, columns=["a", "b"])
    return DensityCalibrator(random_state=0).fit(X, y, data=data)


def mass_and_fit(log_prob, draws, grid):
    """Return a density's mass on a grid, and the p-value of draws under it."""
    density = np.exp(log_prob(grid))
    cdf = np.r_[0, np.cumsum(np.diff(grid) * (density[1:] + density[:-1]) / 2)]
    return cdf[-1], stats.kstest(draws, lambda x: np.interp(x, grid, cdf)).pvalue


def test_a_stored_density_restores_the_other_sign_and_needs_no_torch():
    # Fitted on one_sign(0, 1500).
    path = FILES / "density-1.skcalib"
    calibrator, given = DensityCalibrator.load(path), at_size(1.0)
    draws = calibrator.sample(given, 5000, data=[1.0], random_state=0)[:, 0]
    assert np.mean(draws < 0) == pytest.approx(0.5, abs=0.08)
    assert np.median(np.abs(np.abs(draws) - 1)) == pytest.approx(0.067, abs=0.02)
    mass, pvalue = mass_and_fit(
        lambda t: calibrator.log_prob(t, given, data=[1.0]),
        draws,
        np.linspace(-9, 9, 4000),
    )
    assert mass == pytest.approx(1, abs=0.002)
    assert pvalue > 0.001
    code = (
        "import sys, numpy as np, skcalib;"
        "c = skcalib.DensityCalibrator.load(sys.argv[1]);"
        "c.transform(np.linspace(0.8, 1.2, 50), data=[1.0]);"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, path], check=True)


def test_a_row_is_corrected_alike_alone_and_no_two_rows_share_noise():
    calibrator = DensityCalibrator.load(FILES / "density-1.skcalib")
    X, _, data = one_sign(1, 200)
    corrected = calibrator.transform(X, data=data)
    assert_allclose(calibrator.transform(X[7], data=data[7]), corrected[7], atol=1e-4)
    assert np.ptp(np.mean(corrected[..., 0] < 0, axis=0)) < 0.35


def test_input_unlike_that_of_fit_is_named():
    calibrator = DensityCalibrator.load(FILES / "density-1.skcalib")
    with pytest.warns(UserWarning, match="far outside"):
        calibrator.transform(at_size(1.0), data=[1000.0])
    with pytest.warns(UserWarning, match="Pass at least 20"):
        calibrator.transform(at_size(1.0, 5), data=[1.0])
    with pytest.raises(ValueError, match="pass data="):
        calibrator.log_prob(0.0, at_size(1.0))
    X, y, data = one_sign(1, 4)
    with pytest.raises(ValueError, match="4 posteriors"):
        calibrator.log_prob(y[:3], X, data=data)


def test_smoothed_draws_follow_their_own_density():
    rng = np.random.default_rng(0)
    draws = rng.choice([-1, 1], (200, 1)) + 0.2 * rng.normal(size=(200, 1))
    shares = np.array([0.1, 0.2, 0.3, 0.4])

    def log_prob(t):
        parts = part_log_densities(draws[None], t[None, :, None], True)[0]
        return np.log(np.exp(parts) @ shares)

    new = sample_smoothed(draws, shares, 20_000, rng)[:, 0]
    mass, pvalue = mass_and_fit(log_prob, new, np.linspace(-6, 6, 3000))
    assert mass == pytest.approx(1, abs=1e-4)
    assert pvalue > 0.001


def test_tails_are_drawn_in_by_a_change_of_variables():
    rng, row = np.random.default_rng(0), np.zeros(20_000, int)
    tails = learn_tails(rng.normal(size=(200, 1))).around(
        rng.normal(size=(1, 50, 1)), False
    )
    draws = tails.draw_in(rng.normal(0, 5, (len(row), 1)), row)[:, 0]

    def log_prob(t):
        z, jacobian = tails.let_out(t[:, None], row)
        return stats.norm.logpdf(z[:, 0], 0, 5) + jacobian

    mass, pvalue = mass_and_fit(log_prob, draws, np.linspace(-8, 8, len(row)))
    assert mass == pytest.approx(1, abs=1e-4)
    assert pvalue > 0.001


@with_torch
def test_no_wild_draw_ruins_the_moments_of_a_positive_parameter():
    rng = np.random.default_rng(0)
    shape = rng.integers(1, 9, (500, 1, 2)) / 4
    X, y = rng.gamma(4 * shape, size=(500, 100, 2)), rng.gamma(shape[:, 0])
    calibrator = DensityCalibrator(bounds=[(0, None)] * 2, random_state=0)
    draws = calibrator.fit_transform(X, y)
    assert_allclose([draws.mean(), draws.std()], [y.mean(), y.std()], rtol=0.3)


def test_too_few_simulations_leave_the_draws_and_say_so():
    X, y, _ = gaussian(0, 30, 20, shift=1.0)
    with pytest.warns(CorrectionWarning, match="needs 50 effective"):
        calibrator = DensityCalibrator().fit(X, y)
    assert_array_equal(calibrator.transform(X), X)
    normal = stats.multivariate_normal(X[0].mean(axis=0), np.cov(X[0].T))
    assert_allclose(calibrator.log_prob(y, X[0]), normal.logpdf(y), rtol=1e-6)


def test_what_it_cannot_learn_is_refused_at_once():
    X, y, _ = gaussian(0, 60, 10, 101)
    with pytest.raises(ValueError, match="at most 100 parameters"):
        DensityCalibrator().fit(X, y)
    X, y = X[..., :2], y[:, :2]
    with pytest.raises(ValueError, match="at most 2,000"):
        DensityCalibrator().fit(X, y, data=np.ones((60, 2001)))
    with pytest.raises(ValueError, match=r"theta\[0\] is 0 in"):
        DensityCalibrator().fit(X, np.maximum(y, 0))


@pytest.mark.exhaustive
@with_torch
@pytest.mark.parametrize("kind", [DensityCalibrator, AutoCalibrator])
def test_an_exact_skewed_parameter_stays_beside_one_that_is_repaired(kind):
    X, y, data = one_sign(0, 600)
    rng = np.random.default_rng(1)
    members = rng.gamma(rng.integers(1, 5, (600, 1, 1)), size=(600, 61, 1))
    X, y = np.dstack([X, members[:, 1:]]), np.c_[y, members[:, 0]]
    calibrator = kind(bounds=[(None, None), (0, None)], random_state=0)
    corrected = calibrator.fit_transform(X, y, data=data)
    assert list(calibrator.report_.applied) == ["theta[0]"]
    assert_array_equal(corrected[..., 1], X[..., 1])
    assert np.mean(corrected[..., 0] < 0) == pytest.approx(0.5, abs=0.07)


@with_torch
def test_a_curved_dependence_is_restored():
    calibrator, (X, y, data) = fitted_banana(), banana(1, 1000)
    u = y - data
    exact = stats.norm.logpdf(u[:, 0]) + stats.norm.logpdf(
        u[:, 1], u[:, 0] ** 2 - 1, 0.3
    )
    # The normal law of the draws loses 1.57.
    assert 0 < np.mean(exact - calibrator.log_prob(y, X, data=data)) < 0.2
    u = calibrator.transform(X, data=data) - data[:, None]
    assert stats.iqr(u[..., 1] - u[..., 0] ** 2) == pytest.approx(0.405, abs=0.08)


@pytest.mark.exhaustive
@with_torch
def test_the_joint_density_integrates_to_one_and_matches_its_draws():
    calibrator, given, data = (
        fitted_banana(),
        banana(1, 1, 4000)[0][0],
        banana(1, 1)[2][0],
    )
    a, b = np.meshgrid(np.arange(-7, 7, 0.04), np.arange(-8, 20, 0.05))
    grid = np.c_[a.ravel(), b.ravel()] + data
    logs = calibrator.log_prob(grid, given, data=data)
    masses = np.exp(logs) * 0.04 * 0.05
    assert masses.sum() == pytest.approx(1, abs=0.003)
    order = np.argsort(logs)
    for draws in (
        calibrator.transform(given, data=data),
        calibrator.sample(given, 4000, data=data, random_state=0),
    ):
        own = calibrator.log_prob(draws, given, data=data)
        levels = np.interp(own, logs[order], np.cumsum(masses[order]))
        assert stats.kstest(levels, "uniform").pvalue > 0.001


@with_torch
def test_labels_are_matched_and_kept():
    calibrator, (X, y, data) = fitted_banana(), banana(1, 3)
    given = pd.DataFrame(X[0, :, ::-1], columns=["b", "a"])
    found = calibrator.transform(given, data=data[0])
    assert_array_equal(found[["a", "b"]], calibrator.transform(X[0], data=data[0]))
    drawn = calibrator.sample(given, 7, data=data[0], random_state=0)
    assert_array_equal(
        drawn[["a", "b"]], calibrator.sample(X[0], 7, data=data[0], random_state=0)
    )
    points = pd.DataFrame(y[:, ::-1], columns=["b", "a"])
    assert_array_equal(
        calibrator.log_prob(points, X, data=data), calibrator.log_prob(y, X, data=data)
    )
    one = calibrator.log_prob({"b": y[0, 1], "a": y[0, 0]}, given, data=data[0])
    assert one == pytest.approx(calibrator.log_prob(y, X, data=data)[0], abs=1e-4)


@with_torch
def test_files_and_pickles_give_the_same_draws(tmp_path):
    calibrator, (X, _, data) = fitted_banana(), banana(1, 3)
    calibrator.save(tmp_path / "file")
    for copy in (
        DensityCalibrator.load(tmp_path / "file"),
        pickle.loads(pickle.dumps(calibrator)),
    ):
        assert_array_equal(
            copy.transform(X, data=data), calibrator.transform(X, data=data)
        )
        assert copy.report_ == calibrator.report_


@pytest.mark.exhaustive
@with_torch
def test_importance_weights_give_the_posterior_under_the_prior():
    X, y, data = one_sign(0, 3000, centre=0.6)
    weight = np.exp(stats.norm.logpdf(y) - stats.norm.logpdf(y, 0.6))[:, 0]
    for weights, share in ((weight, 0.5), (None, 1 / (1 + np.exp(1.2)))):
        calibrator = DensityCalibrator(random_state=0).fit(X, y, weights, data=data)
        draws = calibrator.sample(at_size(1.0), 5000, data=[1.0], random_state=0)
        assert np.mean(draws < 0) == pytest.approx(share, abs=0.08)


@with_torch
@pytest.mark.parametrize("circle", [False, True])
def test_bounds_and_circles_keep_the_draws_and_the_mass(circle):
    X, y, _ = one_sign(0, 600)
    squeeze = (
        (lambda t: 2 * t % (2 * np.pi))
        if circle
        else lambda t: 2 * np.pi * stats.norm.cdf(t / 2)
    )
    ends = 0, 2 * np.pi
    settings = {"constraints": ("periodic", *ends)} if circle else {"bounds": [ends]}
    calibrator = DensityCalibrator(random_state=0, **settings).fit(
        squeeze(X), squeeze(y)
    )
    assert calibrator.report_.applied
    given = squeeze(at_size(1.0))
    draws = calibrator.sample(given, 5000, random_state=0)[:, 0]
    mass, pvalue = mass_and_fit(
        lambda t: calibrator.log_prob(t, given), draws, np.linspace(*ends, 5000)
    )
    assert mass == pytest.approx(1, abs=0.003)
    assert pvalue > 0.001
    assert circle or calibrator.log_prob(-0.1, given) == -np.inf


@with_torch
def test_a_simplex_and_whole_numbers_stay_what_they_are():
    rng = np.random.default_rng(0)
    counts = rng.integers(1, 9, (400, 1, 3))

    def members(scale, m):
        shares = rng.gamma(scale * counts, size=(400, m, 3))
        whole = rng.poisson(scale * counts[..., :1], (400, m, 1))
        return np.dstack([shares / shares.sum(axis=2, keepdims=True), whole])

    X, y = members(4, 40), members(1, 1)[:, 0]
    calibrator = DensityCalibrator(
        parameter_names=["w[0]", "w[1]", "w[2]", "n"],
        bounds={"n": (0, None)},
        constraints={"w": "simplex"},
        random_state=0,
    ).fit(X, y)
    for draws in (calibrator.transform(X), calibrator.sample(X, 40, random_state=0)):
        assert_allclose(draws[..., :3].sum(axis=2), 1)
        assert draws.min() >= 0
        assert_array_equal(draws[..., 3], draws[..., 3].round())
        assert draws[..., 3].mean() == pytest.approx(y[:, 3].mean(), abs=0.7)
    with pytest.raises(TypeError, match="whole numbers"):
        calibrator.log_prob(y, X)


@with_torch
@pytest.mark.parametrize("kind", [DensityCalibrator, AutoCalibrator])
def test_exact_draws_with_a_sharp_shape_are_left_alone(kind):
    rng = np.random.default_rng(0)
    angle, radius = rng.uniform(0, 7, (400, 101)), rng.uniform(1, 3, (400, 1, 1))
    members = radius * np.dstack([np.cos(angle), np.sin(angle)])
    members += 0.02 * rng.normal(size=members.shape)
    X, y = members[:, 1:], members[:, 0]
    assert_array_equal(kind(random_state=0).fit(X, y).transform(X), X)


@pytest.mark.exhaustive
@with_torch
def test_the_result_depends_on_neither_jobs_nor_units_and_leaves_torch_alone(torch):
    X, y, data = banana(0, 300, 30)
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    expected = DensityCalibrator(random_state=0).fit_transform(X, y, data=data)
    assert not np.allclose(expected, X)
    with torch.no_grad():
        found = DensityCalibrator(n_jobs=2, random_state=0).fit_transform(
            X, y, data=data
        )
    assert_allclose(found, expected, atol=1e-4)
    unit = np.array([1e-6, 1e5])
    found = DensityCalibrator(random_state=0).fit_transform(
        X * unit, y * unit, data=3 * data
    )
    assert np.median(np.abs(found / unit - expected)) < 0.01
    assert torch.equal(state, torch.get_rng_state())
    assert threads == torch.get_num_threads()


@with_torch
def test_it_works_in_a_pipeline_with_routed_data():
    X, y, data = one_sign(0, 400)
    with config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(DensityCalibrator(random_state=0))
        scores = cross_val_score(pipeline, X, y, cv=2, params={"data": data})
    # Half of the mean distance between two draws of the exact posterior.
    assert scores.mean() == pytest.approx(-0.43, abs=0.07)


@pytest.mark.exhaustive
@with_torch
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", [DensityCalibrator, AutoCalibrator])
def test_calibrate_restores_a_mode_from_simulations_of_the_prior(kind):
    result = calibrate(
        np.array([1.0]),
        stats.norm(),
        lambda theta, rng: np.abs(theta) + NOISE * rng.normal(size=1),
        lambda data, rng: data + NOISE * rng.normal(size=(400, 1)),
        n_simulations=600,
        proposal="prior",
        calibrator=kind(),
        random_state=0,
    )
    assert np.mean(result.draws < 0) == pytest.approx(0.5, abs=0.15)
    assert np.median(np.abs(np.abs(result.draws) - 1)) < 0.15


def test_calibrate_says_that_its_own_proposal_hides_a_mode():
    with pytest.warns(UserWarning, match='Pass proposal="prior"'):
        calibrate(
            np.array([1.0]),
            stats.norm(),
            lambda theta, rng: np.abs(theta) + NOISE * rng.normal(size=1),
            lambda data, rng: data + NOISE * rng.normal(size=(40, 1)),
            n_simulations=30,
            calibrator=AutoCalibrator(),
            progress=False,
            random_state=0,
        )
