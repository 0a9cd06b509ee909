"""A correction keeps what helps on held-out rows, and says what it did."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skcalib import CoverageCalibrator, ScoringRuleCalibrator
from skcalib.calibration import CorrectionWarning
from skcalib.calibration._acceptance.criteria import Judge
from skcalib.calibration._acceptance.trial import take_trial
from tests.calibration.helpers import coverage

pytestmark = pytest.mark.filterwarnings("error")
BOTH = pytest.mark.parametrize("make", [ScoringRuleCalibrator, CoverageCalibrator])


def normals(seed, n_sims, n_params, sd=1.0):
    rng = np.random.default_rng(seed)
    draws = sd * rng.normal(size=(n_sims, 100, n_params))
    return draws, rng.normal(size=(n_sims, n_params))


def fit(make, X, y, **settings):
    return make(bounds=[None] * y.shape[1], random_state=0, **settings).fit(X, y)


@pytest.mark.parametrize("n_params", [10, 60])
def test_every_one_of_many_narrow_parameters_is_widened(n_params):
    fitted = fit(ScoringRuleCalibrator, *normals(0, 150, n_params, 1 / 1.7))
    X, y = normals(1, 1000, n_params, 1 / 1.7)
    found = coverage(fitted.transform(X), y)
    assert found.min() > 0.8 and found.max() < 0.97
    assert all("scale" in steps for steps in fitted.report_.applied.values())
    before, after = np.mean(list(fitted.report_.coverage.values()), axis=0)
    assert_allclose([before, after], [0.667, 0.9], atol=0.04)


@pytest.mark.parametrize("other", ["rounded constant", "far too wide"])
def test_one_odd_parameter_does_not_disturb_the_others(other):
    X, y = normals(0, 600, 3, 0.5)
    if other == "rounded constant":
        X[..., 2], y[:, 2] = 1 + 2e-16 * np.sign(X[..., 2]), 1
    else:
        X[..., 2] *= 1000
    matrix = fit(ScoringRuleCalibrator, X, y).matrix_
    assert_allclose(matrix[:2, :2], 2 * np.eye(2), atol=0.25)


def test_a_fault_that_all_parameters_share_is_not_shrunk_away():
    fitted = fit(CoverageCalibrator, *normals(0, 225, 10, 0.87))  # Covers 85%.
    X, y = normals(1, 2000, 10, 0.87)
    assert coverage(fitted.transform(X), y).mean() == pytest.approx(0.9, abs=0.022)


@BOTH
def test_failed_fits_are_named_and_do_not_widen_the_good_ones(make):
    X, y = normals(0, 600, 3)
    y[::20] += 15
    with pytest.warns(CorrectionWarning, match="In 3. of 600 simulations the"):
        fitted = fit(make, X, y)
    sums = fitted.transform(X).sum(axis=2)
    assert sums.std() == pytest.approx(np.sqrt(3), rel=0.1)


@BOTH
def test_exact_heavy_tails_are_no_fault(make):
    rng = np.random.default_rng(0)
    X, y = rng.standard_t(2, (1000, 100, 3)), rng.standard_t(2, (1000, 3))
    assert fit(make, X, y).report_.remaining == ()


def one_of_two_modes(n_sims):
    rng = np.random.default_rng(0)
    modes = rng.choice([-1, 1], (2, n_sims, 1))
    X = modes[0, :, None] + 0.1 * rng.normal(size=(n_sims, 100, 1))
    return X, modes[1] + 0.1 * rng.normal(size=(n_sims, 1))


@pytest.mark.parametrize("family", ["diagonal", "affine", "conditional"])
def test_a_right_mode_is_not_smeared_to_reach_a_lost_one(family):
    X, y = one_of_two_modes(1000)
    with pytest.warns(CorrectionWarning, match="hold the truth in 4.% for theta"):
        fitted = fit(ScoringRuleCalibrator, X, y, family=family)
    assert_allclose(fitted.transform(X), X)
    assert "scale" in fitted.report_.held_back["theta[0]"][0]
    assert "Applied nothing" in repr(fitted.report_)

    published = fit(ScoringRuleCalibrator, X, y, penalty=0)
    assert published.matrix_[0, 0] > 5 and not published.report_.held_out


@pytest.mark.parametrize(("n_sims", "n_params"), [(600, 1), (60, 30)])
def test_a_map_that_widens_the_rows_that_were_right_warns(n_sims, n_params):
    rng = np.random.default_rng(0)
    widths = rng.choice([0.5, 1], (n_sims, 1, 1))
    X = widths * rng.normal(size=(n_sims, 100, n_params))
    with pytest.warns(CorrectionWarning, match="higher where the draws are wide"):
        fit(ScoringRuleCalibrator, X, rng.normal(size=(n_sims, n_params)))


def arcs_of_a_ring():
    """Draws on a short arc of the ring that holds the truth, and a narrow normal."""
    rng = np.random.default_rng(0)
    start, true = rng.uniform(0, 2 * np.pi, (2, 800, 1))
    angles = np.hstack([true, start + 0.4 * rng.normal(size=(800, 100))])
    radii = 1 + 0.02 * rng.normal(size=angles.shape)
    third = rng.normal(size=angles.shape) * np.r_[1, np.full(100, 0.5)]
    both = np.dstack([radii * np.cos(angles), radii * np.sin(angles), third])
    return both[:, 1:], both[:, 0]


def test_coverage_that_is_bought_with_shape_says_so():
    X, y = arcs_of_a_ring()
    with pytest.warns(CorrectionWarning, match="bought with shape"):
        fitted = fit(CoverageCalibrator, X, y)
    assert fitted.report_.worse_shape == ("theta[0]", "theta[1]")
    assert np.all(coverage(fitted.transform(X), y) > 0.8)


def test_a_level_map_that_finds_the_lost_mode_does_not_warn():
    X, y = one_of_two_modes(1000)
    fitted = fit(CoverageCalibrator, X, y)
    assert np.mean(np.abs(fitted.transform(X) + X) < 0.4) > 0.15
    assert not fitted.report_.worse_shape


def test_a_ring_is_kept_while_another_parameter_is_repaired():
    X, y = arcs_of_a_ring()
    with pytest.warns(CorrectionWarning):
        fitted = fit(ScoringRuleCalibrator, X, y)
    moved = fitted.transform(X)
    assert_array_equal(moved[..., :2], X[..., :2])
    assert moved[..., 2].std() == pytest.approx(1, abs=0.15)


def test_a_correlation_that_is_left_is_named():
    X, y = normals(0, 500, 3)
    y[:, 2] = 0.8 * y[:, 0] + 0.6 * y[:, 2]
    with pytest.warns(
        CorrectionWarning, match=r"of theta\[0\] and theta\[2\] is -?0.0"
    ):
        fit(ScoringRuleCalibrator, X, y, family="diagonal")
    assert fit(ScoringRuleCalibrator, X, y).report_.remaining == ()


def test_exact_posteriors_mostly_come_back_unchanged_and_never_warn():
    unchanged = 0
    for seed in range(30):
        X, y = normals(seed, 60, 3)
        moved = fit(ScoringRuleCalibrator, X, y).transform(X)
        unchanged += np.allclose(moved, X)
    assert unchanged >= 25


def test_the_advice_on_bounds_can_be_followed():
    rng = np.random.default_rng(0)
    y = rng.exponential(size=(400, 1))
    X = 1 + 0.4 * rng.normal(size=(400, 100, 1))  # Some are negative.
    with warnings.catch_warnings(action="ignore", category=CorrectionWarning):
        with pytest.warns(UserWarning, match="first clip any uncorrected draws"):
            ScoringRuleCalibrator(random_state=0).fit_transform(X, y)
        bounded = CoverageCalibrator(bounds=(0, None), random_state=0)
        assert_array_equal(bounded.fit_transform(X.clip(0), y) >= 0, True)


@pytest.mark.parametrize("family", ["affine", "conditional"])
@pytest.mark.parametrize("atom", [0.0, 0.3])
def test_a_point_mass_is_not_moved_off_its_value(family, atom):
    rng = np.random.default_rng(0)
    slabs = rng.normal(2, 1, (1000, 101, 1)) + np.r_[0, np.ones(100)][:, None]
    both = np.where(rng.random(slabs.shape) < 0.3, atom, slabs)
    X, y = both[:, 1:], both[:, 0]
    with warnings.catch_warnings(action="ignore", category=CorrectionWarning):
        fitted = fit(ScoringRuleCalibrator, X, y, family=family)
    assert_array_equal(fitted.transform(X) == atom, atom == X)
    assert "shift" in fitted.report_.held_back["theta[0]"][0]


@BOTH
@pytest.mark.parametrize("n_draws", [5, 10, 100])
def test_exact_skewed_draws_are_not_taken_for_failed_fits(make, n_draws):
    both = np.random.default_rng(0).gamma(1.5, size=(1000, 1 + n_draws, 10))
    fitted = make(bounds=[(0, None)] * 10, random_state=0).fit(both[:, 1:], both[:, 0])
    assert fitted.report_.remaining == ()


@pytest.mark.parametrize(("n_draws", "error"), [(20, 0.09), (30, 0.07), (100, 0.05)])
def test_the_reported_coverage_is_near_the_true_one_with_few_draws(n_draws, error):
    X, y = normals(0, 2000, 1, 0.3)
    report = fit(ScoringRuleCalibrator, X[:, :n_draws], y).report_
    assert report.coverage["theta[0]"][0] == pytest.approx(0.378, abs=error)


def test_a_correction_that_rests_on_heavy_weights_says_so():
    X, y = normals(0, 1000, 1, 0.3)
    weight = np.random.default_rng(0).pareto(1.1, 1000) + 1
    calibrator = ScoringRuleCalibrator(bounds=[None], random_state=0)
    with pytest.warns(CorrectionWarning, match="weights have a heavy tail"):
        calibrator.fit(X, y, sample_weight=weight)


@pytest.mark.parametrize("n_draws", [8, 200])  # Diagonal and full whitening.
def test_each_parameters_own_change_is_marked_as_if_alone(n_draws):
    rng = np.random.default_rng(0)
    members = rng.normal(size=(30, n_draws + 1, 3)) @ rng.normal(size=(3, 3))
    calibrator = ScoringRuleCalibrator()
    training = calibrator._read_training(members[:, 1:], members[:, 0], None)
    judge = Judge(take_trial(training, calibrator._support, rng))
    errors = judge.whiten(judge.trial.draws - judge.trial.theta[:, None])
    change = 0.1 * rng.normal(size=errors.shape)
    each = np.array(judge.joint_after_each(errors, change))
    for j, only in enumerate(np.eye(3)):
        assert_allclose(each[..., j], judge.joint(errors + judge.whiten(change * only)))
