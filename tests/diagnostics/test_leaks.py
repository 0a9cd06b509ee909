import numpy as np
import pytest

from skcalib import JointCalibrationTest, diagnose

NAMES = ["rate", "share[0]", "share[1]"]


def uniform(n_sims=30):
    members = np.random.default_rng(0).random((n_sims, 21, 3))
    return members[:, 1:], members[:, 0]


def run(X, y, bounds, **given):
    return diagnose(X, y, bounds=bounds, parameter_names=NAMES, random_state=0, **given)


@pytest.mark.parametrize(
    "bounds", [[None, (0, 1), (None, 1)], {"share": (0, 1)}, {"share[1]": (0, 1)}]
)
def test_draws_outside_fail_and_are_counted(bounds):
    X, y = uniform()
    X[7, :3, 2] = 1.001

    report = run(X, y, bounds)

    finding = report.findings[0]
    assert (report.passed, report.pvalue) == (False, 0.001)
    assert (finding.kind, finding.parameters) == ("out_of_bounds", ["share[1]"])
    assert finding.estimate == pytest.approx(3 / 600)
    assert "above 1" in finding.effect
    assert "15% of fit 7" in finding.effect


def test_bounds_that_hold_change_nothing():
    X, y = uniform()
    X[0, 0] = 0, 1, 1
    assert run(X, y, [(0, 1)] * 3).pvalue == run(X, y, None).pvalue


def test_rounding_is_no_leak():
    X, y = (0.1 * values for values in uniform())
    X[0, 0, 0], X[1, 0, 1], y[0, 1] = 0.1, 0.3 - 0.1 - 0.2, -1e-18
    X = X.astype(np.float32).astype(np.float64)
    assert X.max() > 0.1
    assert X.min() < 0
    assert run(X, y, [(0, 0.1)] * 3).pvalue == run(X, y, None).pvalue


def test_a_leak_that_thinning_skips_counts_and_gets_advice_on_bugs():
    X, y = uniform()
    X[0, :2, 0] = 0.5, -0.1
    (finding,) = run(X, y, {"rate": (0, None)}, thin=2, exact=True).findings
    assert "constraint" in finding.advice


@pytest.mark.parametrize(
    ("bounds", "message"),
    [
        ({"rate": (0.5, 1)}, r"y has rate = 0\.\d+ in row \d+, outside its bounds"),
        ({"speed": (0, 1)}, r"bounds names \['speed'\]"),
        ([(0, 1)], "one .low, high. pair"),
    ],
)
def test_wrong_bounds_are_refused(bounds, message):
    with pytest.raises(ValueError, match=message):
        JointCalibrationTest(bounds=bounds, parameter_names=NAMES).fit(*uniform())
