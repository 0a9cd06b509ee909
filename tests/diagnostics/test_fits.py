import numpy as np
import pytest
from numpy.testing import assert_allclose

from skcalib import SBCValidator, as_draws, diagnose
from tests.posteriors import autoregressive, gaussian
from tests.rates import assert_level

pytestmark = pytest.mark.filterwarnings("ignore:The draws")


def kinds(report):
    return [finding.kind for finding in report.findings]


@pytest.mark.parametrize("n_params", [1, 10])
def test_planted_fits_are_suspect_and_shorten_no_other(n_params):
    X, y, _ = gaussian(0, 200, 200, n_params)
    X[3] = X[3, 0]
    X[50] = X[50, 0] + 0.01 * X[50].cumsum(axis=0)
    X[70, 100:, 0] += 4
    X[199, :, -1] += 10

    report = diagnose(X, y, n_resamples=99, random_state=0)

    assert {3, 50, 70, 199} <= {*report.suspect_fits}
    assert len(report.suspect_fits) <= 6
    assert f"{len(report.suspect_fits)} suspect fits" in str(report).splitlines()[0]
    table = report.to_frame("fits")
    assert table.n_tested.drop([3, 50, 70]).min() == 200
    assert list(table.problem[[70, 199]]) == ["not mixed", "far from the truth"]
    assert "stuck" in table.problem[3]
    z = (y[199] - X[199].mean(axis=0)) / X[199].std(axis=0, ddof=1)
    assert_allclose(table.distance[199], np.abs(z).max())


def test_a_fault_that_all_fits_share_makes_none_suspect():
    report = diagnose(*gaussian(0, scale=0.3)[:2], n_resamples=99, random_state=0)
    assert kinds(report)[0] == "too_narrow"
    assert len(report.suspect_fits) <= 2


def test_rare_failed_fits_are_named_and_are_no_other_fault():
    X, y, _ = gaussian(0, 400, 100)
    X[:16, :, 1] += 10 * (-1) ** np.arange(16)[:, None]
    report = diagnose(X, y, alpha=0.01, random_state=0)
    assert kinds(report) == ["failed_fits"]
    assert report.findings[0].parameters == ["theta[1]"]


def test_label_switching_is_named():
    rng = np.random.default_rng(0)
    y = rng.normal(size=(200, 4))
    X = y[:, None] + 0.1 * (
        rng.normal(size=(200, 1, 4)) + rng.normal(size=(200, 50, 4))
    )
    y[:, :3] = rng.permuted(y[:, :3], axis=1)
    report = diagnose(X, y, n_resamples=99, random_state=0)
    assert kinds(report)[0] == "label_switching"
    assert sorted(report.findings[0].parameters) == ["theta[0]", "theta[1]", "theta[2]"]


def test_chains_with_different_labels_are_told_from_other_unmixed_ones():
    rng = np.random.default_rng(0)
    fits = rng.normal([0, 8], size=(50, 2, 100, 2))
    fits[0, 1] = fits[0, 1, :, ::-1]
    fits[1, 1] += 4
    X, y = as_draws(
        fits, rng.normal([0, 8], size=(50, 2)), axes=("sim", "chain", "draw", "param")
    )
    table = diagnose(X, y, n_resamples=99, random_state=0).to_frame("fits")
    assert list(table.problem[:2]) == ["label switching", "not mixed"]


def test_short_fits_do_not_draw_the_coverage_to_its_level():
    X, y, _ = gaussian(0, 400, 100, 1, scale=0.3)
    X[:150] = X[:150, :1]
    assert diagnose(X, y, n_resamples=99, random_state=0).coverage[0] < 0.48


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["resampled", "uneven"])
def test_false_alarms_with_unequal_numbers_of_draws(fault):
    pvalues = []
    for rng in np.random.default_rng(0).spawn(100):
        X = rng.normal(size=(200, 60, 5))
        if fault == "resampled":
            X = np.take_along_axis(X, rng.integers(20, size=(200, 60, 1)), 1)
        else:
            X[:60] = autoregressive(rng, (60, 60, 5), 0.99)
        test = SBCValidator(n_resamples=199, random_state=rng)
        pvalues.append(test.fit(X, rng.normal(size=(200, 5))).pvalue_)
    assert_level(np.array(pvalues))
