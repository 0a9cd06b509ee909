"""Corrections of real inference methods' output, always out of fold."""

import runpy

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import KFold

from skcalib import CoverageCalibrator, ScoringRuleCalibrator
from skcalib._core.bounds import check_bounds
from tests.calibration.helpers import coverage, gain, within_correlation

# Each file's bounds, and the least gain in the energy score.
FILES = {
    "advi_regression": ([None] * 3, 0.04),
    "npe_two_moons_5000": ([(-1, 1)] * 2, -0.005),
    "npe_slcp_3000": ([(-3, 3)] * 5, 0.005),
    "mcmc_autocorrelated": ([None, (0, None)], -0.005),
    "eight_schools_vi": ([None, (0, None)] + [None] * 8, 0.04),
}


def out_of_fold(calibrator, file, with_data=False):
    X, y = file["samples"], file["theta"]
    corrected = np.empty_like(X)
    for rows in KFold(5, shuffle=True, random_state=0).split(X):
        seen, new = ({"data": file["x"][r]} if with_data else {} for r in rows)
        calibrator.fit(X[rows[0]], y[rows[0]], **seen)
        corrected[rows[1]] = calibrator.transform(X[rows[1]], **new)
    return corrected


@pytest.mark.filterwarnings("error")
def test_mean_field_inference_gets_its_coverage_and_correlations_back(shared):
    file = np.load(shared / "posteriors/advi_regression.npz")
    corrected = out_of_fold(ScoringRuleCalibrator(random_state=0), file)
    sd = np.sqrt(file["exact_cov"].diagonal())
    assert coverage(file["samples"], file["theta"]).max() < 0.6
    assert coverage(corrected, file["theta"]).min() >= 0.85
    exact = file["exact_cov"] / np.outer(sd, sd)
    assert_allclose(within_correlation(corrected), exact, atol=0.12)


@pytest.mark.slow
@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(
    "family",
    ["affine", "coverage", "conditional"],
)
def test_no_harm(shared, name, family):
    file, (bounds, least_gain) = np.load(shared / f"posteriors/{name}.npz"), FILES[name]
    calibrator = CoverageCalibrator(bounds=bounds, random_state=0)
    if family != "coverage":
        calibrator = ScoringRuleCalibrator(family=family, bounds=bounds, random_state=0)

    corrected = out_of_fold(calibrator, file, with_data=family == "conditional")

    X, y, limits = file["samples"], file["theta"], check_bounds(bounds, len(bounds))
    assert gain(corrected, X, y) > least_gain
    assert np.all((corrected >= limits[:, 0]) & (corrected <= limits[:, 1]))
    if family == "coverage":
        assert_allclose(coverage(corrected, y), 0.9, atol=0.05)


def test_a_repair_of_slcp_without_bounds_warns(shared):
    file = np.load(shared / "posteriors/npe_slcp_3000.npz")
    calibrator = ScoringRuleCalibrator(random_state=0)
    with pytest.warns(UserWarning, match=r"outside \[-3, 3\]"):
        calibrator.fit(file["samples"], file["theta"]).transform(file["samples_obs"])


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["prior", "half_data", "local_bias"])
def test_the_conditional_family_closes_the_gap_of_known_faults(shared, fault):
    make_fault = runpy.run_path(str(shared / "faults.py"))["make_fault"]
    X, y, data = make_fault(fault, np.random.default_rng(0), 2000)
    calibrator = ScoringRuleCalibrator(family="conditional", random_state=0)
    calibrator.fit(X, y, data=data)
    X, y, data = make_fault(fault, np.random.default_rng(1), 10_000)
    exact = make_fault("none", np.random.default_rng(1), 10_000)[0]

    corrected = calibrator.transform(X, data=data)

    assert gain(corrected, X, y) > 0.85 * gain(exact, X, y)


def test_a_slight_gain_does_not_let_a_varying_map_blur_thin_crescents(shared):
    file = np.load(shared / "posteriors/npe_two_moons_5000.npz")
    X, y, data = (file[key][:150] for key in ("samples", "theta", "x"))
    calibrator = ScoringRuleCalibrator(
        family="conditional", bounds=[(-1, 1)] * 2, random_state=0
    ).fit(X, y, data=data)
    assert_allclose(calibrator.transform(X, data=data), X)
