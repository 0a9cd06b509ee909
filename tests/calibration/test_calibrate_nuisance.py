"""``calibrate(parameters=)`` when the data measure a + b, and b is a nuisance."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import stats

from skcalib import calibrate
from skcalib.calibration._calibrate import run as run_module
from skcalib.calibration._calibrate.nuisance import tied_nuisance

PRECISION = np.ones((2, 2)) / 0.01 + np.diag([0.01, 1])
COVARIANCE = np.linalg.inv(PRECISION)
GAIN = COVARIANCE.sum(axis=1) / 0.01


def run(covariance=COVARIANCE, bias=0, **settings):
    return calibrate(
        [2.0],
        {"a": stats.norm(0, 10), "b": stats.norm()},
        lambda theta, rng: rng.normal(theta.sum(keepdims=True), 0.1),
        lambda x, rng: rng.multivariate_normal(GAIN * x + bias, covariance, 300),
        **{"parameters": "a", "progress": False, "random_state": 0} | settings,
    )


def test_an_exact_sampler_is_not_blamed():
    result = run(alpha=0.002)
    assert result.report.exact
    assert result.report.diagnosis_before.passed
    assert result.draws.sum(axis=1).std() == pytest.approx(0.1, rel=0.3)


def test_the_margin_is_corrected_and_the_broken_tie_is_a_warning():
    with pytest.warns(UserWarning, match="The data tie b to the corrected"):
        result = run(COVARIANCE / 4, [2, 0], n_simulations=300)
    a = result.draws[:, 0]
    assert a.mean() == pytest.approx(2 * GAIN[0], abs=0.4)
    assert a.std() == pytest.approx(COVARIANCE[0, 0] ** 0.5, rel=0.25)
    assert_array_equal(result.draws[:, 1], result.observed_draws[:, 1])


def test_a_tie_that_mean_field_draws_hide_is_a_warning():
    with pytest.warns(UserWarning, match="The errors of b go with"):
        run(np.diag(1 / np.diag(PRECISION)))


def test_a_checkpoint_from_before_ties_were_inflated_resumes(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(run_module, "_with_tied_nuisance", lambda space, *_: space.target)
        with pytest.warns(UserWarning, match="Add them|add them"):
            old = run(checkpoint=tmp_path)
    with pytest.warns(UserWarning, match="Add them|add them"):
        new = run(checkpoint=tmp_path)
    assert_array_equal(new.draws, old.draws)


def test_chains_and_sums_are_ties_and_noise_is_not():
    values = np.random.default_rng(0).normal(size=(1000, 50))
    target, free = np.array([0]), np.ones(50, dtype=bool)
    assert not len(tied_nuisance(values, target, free))

    chain = values.copy()
    chain[:, 0] += values[:, 1]
    chain[:, 1] += values[:, 2]
    chain[:, 2] += values[:, 3]
    assert_array_equal(tied_nuisance(chain, target, free), [1, 2, 3])

    values[:, 0] = values[:, 1:].sum(axis=1)
    assert len(tied_nuisance(values, target, free)) > 35


@pytest.mark.filterwarnings("ignore::skcalib.calibration.CorrectionWarning")
def test_correcting_both_keeps_the_width_of_their_ridge():
    for seed in range(8):
        result = run(COVARIANCE / 4, [1, -1], parameters=None, random_state=seed)
        assert 0.04 < result.draws.sum(axis=1).std() < 0.15
