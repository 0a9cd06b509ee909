"""Angles are tested on their circle, and a draw that breaks a constraint is proof."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from skcalib import diagnose
from skcalib.diagnostics._prepare.inputs import prepare
from tests.constrained import CIRCLE, angles, names_of, sample
from tests.rates import assert_level, repeat


@pytest.mark.parametrize(
    ("fault", "kind"), [({"shift": 0.3}, "bias"), ({"scale": 0.5}, "too_narrow")]
)
def test_a_fault_of_an_angle_gets_its_name(fault, kind):
    X, y, x = angles(np.random.default_rng(0), 300, 40, **fault)
    report = diagnose(X, y, data=x, constraints=CIRCLE, random_state=0)
    assert [finding.kind for finding in report.findings] == [kind]
    assert "same constraints" in report.findings[0].advice


@pytest.mark.parametrize("thin", [1, 3])
def test_unwrapping_does_not_depend_on_which_member_is_the_truth(thin):
    X, y, _ = angles(np.random.default_rng(0), 50, 12, kappa=0)

    def members(X, y):
        settings = {"parameter_names": None, "random_state": 0, "constraints": CIRCLE}
        return prepare(X, y, thin=thin, **settings)

    first, rows = members(X, y), np.arange(50)
    last = -1 if first.source is None else first.source[:, -1] - 1
    swapped = X.copy()
    swapped[rows, last] = y
    second = members(swapped, X[rows, last])
    assert_allclose(np.sort(first.values()), np.sort(second.values()))


def test_a_chain_that_fills_the_circle_is_thinned_by_its_own_time():
    rng = np.random.default_rng(0)
    # The cosine of this walk has a lag-1 correlation of 0.8, and so a time of 9.
    steps = rng.normal(0, np.sqrt(-2 * np.log(0.8)), (100, 300))
    X, y = steps.cumsum(axis=1) % (2 * np.pi), rng.uniform(0, 2 * np.pi, 100)
    settings = {"parameter_names": None, "random_state": 0, "constraints": CIRCLE}
    time = prepare(X, y, thin="auto", **settings).thinning.time
    assert np.median(time) == pytest.approx(9, rel=0.15)


@pytest.mark.slow
def test_an_exact_posterior_that_fills_the_circle_keeps_the_level():
    def experiment(rng):
        X, y, x = angles(rng, 100, 10, kappa=0.3)
        return diagnose(
            X, y, data=x, constraints=CIRCLE, n_resamples=99, random_state=rng
        )

    assert_level(repeat(experiment, 200))


def test_quantities_and_bounds_see_angles_in_their_range():
    X, y, _ = angles(np.random.default_rng(0), 30, 10, centre=0)
    seen = []

    def record(theta, data):
        seen.append(theta[:, 0])
        return theta[:, 0]

    settings = {"bounds": CIRCLE[1:], "constraints": CIRCLE, "random_state": 0}
    report = diagnose(X - 2 * np.pi, y, quantities=record, **settings)
    assert "out_of_bounds" not in [finding.kind for finding in report.findings]
    assert 0 <= np.min(seen) < np.max(seen) < 2 * np.pi


def test_one_draw_that_breaks_a_constraint_fails_and_rounding_does_not():
    z = np.random.default_rng(0).normal(size=(40, 11, 6))
    values = sample("corr_cholesky", z).round(5)
    X, y = values[:, 1:], values[:, 0]
    settings = {
        "constraints": {"v": "corr_cholesky"},
        "parameter_names": names_of("corr_cholesky"),
        "random_state": 0,
    }
    assert diagnose(X, y, alpha=0.01, **settings).passed
    X[3, 4, 4] += 0.05
    finding = diagnose(X, y, **settings).findings[0]
    assert (finding.kind, finding.estimate) == ("out_of_bounds", pytest.approx(1 / 400))
    assert "rows of length 1" in finding.effect
    with pytest.raises(ValueError, match=r"y has .* in row 0"):
        diagnose(X, 2 * y, **settings)
