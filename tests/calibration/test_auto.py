"""The choice among calibrators."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.utils.estimator_checks import parametrize_with_checks

from skcalib import AutoCalibrator, DensityCalibrator
from tests.calibration.test_density import (
    at_size,
    mass_and_fit,
    one_sign,
    torch,  # noqa: F401
    with_torch,
)
from tests.posteriors import gaussian

pytestmark = pytest.mark.filterwarnings("ignore:A fault remains")


@pytest.fixture
def no_torch(monkeypatch):
    monkeypatch.setattr("skcalib.calibration._auto.estimator.find_spec", lambda _: None)


def faulty(kind, seed=0, n=500, m=60):
    """Return draws of a standard normal posterior about the data, but for a fault."""
    rng = np.random.default_rng(seed)
    data, z = rng.normal(size=(n, 1)), rng.normal(size=(n, m, 1))
    z = {
        "identity": z,
        "affine": 1 + z / 2,
        "conditional": z + data[:, None] ** 2 - 1,
        "coverage": rng.standard_exponential(z.shape) - 1,
    }[kind]
    return data[:, None] + z, data + rng.normal(size=(n, 1)), data


@pytest.mark.usefixtures("no_torch")
@pytest.mark.parametrize("kind", ["identity", "affine", "conditional", "coverage"])
def test_each_fault_gets_its_correction_which_can_be_stored(kind, tmp_path):
    X, y, data = faulty(kind, n=1000)
    calibrator = AutoCalibrator(bounds=(None, None), random_state=0).fit(
        X, y, data=data
    )
    assert calibrator.report_.chosen == (kind,) * (kind != "identity")
    X, _, data = faulty(kind, seed=1, n=200)
    corrected = calibrator.transform(X, data=data)
    assert stats.kstest(np.ravel(corrected - data[:, None]), "norm").statistic < 0.06
    assert not np.shares_memory(corrected, X)

    table = calibrator.report_.to_frame()
    assert table.outcome[kind] == "chosen"
    assert "skcalib[torch]" in table.outcome["density"]
    assert table.gain[kind] >= 2 * table.stderr[kind]
    calibrator.save(tmp_path / "file")
    for copy in (
        AutoCalibrator.load(tmp_path / "file"),
        pickle.loads(pickle.dumps(calibrator)),
    ):
        assert_array_equal(copy.transform(X, data=data), corrected)
        assert repr(copy.report_) == repr(calibrator.report_)


def test_few_simulations_limit_the_candidates():
    X, y, _ = gaussian(0, 40, 30, shift=4.0)
    report = AutoCalibrator(random_state=0).fit(X, y).report_
    assert report.chosen == ("affine",)
    assert "100 effective" in report.comparison["conditional"][-1]
    assert "50 effective" in report.comparison["density"][-1]


@pytest.mark.usefixtures("no_torch")
def test_a_wrapped_map_has_a_density_only_if_the_sampler_has():
    X, y, data = faulty("affine")
    calibrator = AutoCalibrator(random_state=0).fit(X, y, data=data)

    def sampler(data, rng):
        return rng.normal(np.add(data, 1), 0.5, (200, 1))

    with pytest.raises(TypeError, match="log_prob"):
        calibrator.wrap(sampler).log_prob(0.0, [0.0])
    posterior = calibrator.wrap(
        sampler, log_prob=lambda t, x: stats.norm.logpdf(t, np.add(x, 1), 0.5)[:, 0]
    )
    grid = np.linspace(-1, 1, 5)
    assert_allclose(posterior.log_prob(grid, [0.0]), stats.norm.logpdf(grid), atol=0.3)


@with_torch
def test_a_missing_mode_gets_the_density_and_a_plain_fault_does_not():
    X, y, data = one_sign(0, 600)
    calibrator = AutoCalibrator(random_state=0).fit(X, y, data=data)
    assert calibrator.report_.chosen[-1] == "density"
    draws = calibrator.transform(at_size(1.0, 2000), data=[1.0])
    assert np.mean(draws < 0) == pytest.approx(0.5, abs=0.12)
    X, y, data = faulty("affine")
    assert AutoCalibrator(random_state=0).fit(X, y, data=data).report_.chosen == (
        "affine",
    )


@with_torch
def test_a_point_mass_rules_out_the_density():
    X, y, _ = gaussian(0, 80, 20, 1)
    calibrator = AutoCalibrator(bounds=(0, None), random_state=0)
    report = calibrator.fit(np.maximum(X, 0), np.maximum(y, 0)).report_
    assert "theta[0] is 0 in" in report.comparison["density"][-1]


@with_torch
def test_a_good_shape_is_kept_beside_a_restored_mode_with_an_exact_density():
    # A comb, which the networks cannot learn, and a second mode, which the draws lack.
    teeth = np.linspace(-1, 1, 15)

    def sampler(data, rng, m=300):
        return data + rng.choice(teeth, (m, 1)) + 0.01 * rng.normal(size=(m, 1))

    def log_prob(theta, data):
        return np.log(stats.norm.pdf(theta - data, teeth, 0.01).mean(axis=1) + 1e-300)

    rng = np.random.default_rng(0)
    data = rng.normal(size=(600, 1))
    members = np.array([sampler(x, rng, 301) for x in data])
    y = np.where(rng.random((600, 1)) < 0.3, rng.normal(data + 6, 0.5), members[:, 0])
    calibrator = AutoCalibrator(bounds=(None, None), random_state=0)
    posterior = calibrator.fit(members[:, 1:], y, data=data).wrap(
        sampler, log_prob=log_prob, random_state=0
    )
    draws = posterior.sample([0.0], 5000)[:, 0]
    assert np.mean(draws > 3) == pytest.approx(0.3, abs=0.08)
    assert np.mean(np.abs(draws[:, None] - teeth).min(axis=1) < 0.03) > 0.55
    mass, pvalue = mass_and_fit(
        lambda t: posterior.log_prob(t, [0.0]), draws, np.linspace(-15, 20, 20_000)
    )
    assert mass == pytest.approx(1, abs=0.003)
    assert pvalue > 0.001


def expected_failures(calibrator):
    one = {"check_fit2d_predict1d": "A 1-D array is one posterior of the parameter."}
    if isinstance(calibrator, DensityCalibrator):
        return one | {"check_dtype_object": "Its y has point masses, so no density."}
    return one | {
        "check_sample_weight_equivalence_on_dense_data": "They are importance weights."
    }


@with_torch
@pytest.mark.filterwarnings("ignore::UserWarning")
@parametrize_with_checks(
    [AutoCalibrator(), DensityCalibrator()],
    expected_failed_checks=expected_failures,
)
def test_scikit_learn_contract(estimator, check):
    check(estimator)
