import numpy as np
import pytest
from scipy.stats import chi2, norm

from skcalib import CoverageTest
from tests.diagnostics.cases import from_proposal, log_densities
from tests.posteriors import gaussian
from tests.rates import assert_level

LEVELS = np.array([0.5, 0.9])


def test_central_coverage_of_narrow_draws_has_its_closed_form():
    X, y, _ = gaussian(0, 4000, 300, scale=0.5)
    test = CoverageTest(levels=LEVELS, alpha=0.001).fit(X, y)
    expected = 2 * norm.cdf(0.5 * norm.ppf(0.5 + LEVELS / 2))[:, None] - 1
    low, high = np.moveaxis(test.coverage_interval_, 2, 0)
    assert np.all((low < expected) & (expected < high) & (high < low + 0.06))


def test_hpd_coverage_of_narrow_draws_has_its_closed_form():
    X, y, data = gaussian(0, 4000, 300, scale=0.7)
    densities = log_densities(X, y, data / 2, 0.7 * np.sqrt(0.5))
    test = CoverageTest("hpd", levels=LEVELS).fit(X, y, **densities)
    expected = chi2.cdf(0.49 * chi2.ppf(LEVELS, 2), 2)
    assert test.coverage_[:, 0] == pytest.approx(expected, abs=0.03)
    assert not test.passed_


def test_hpd_holds_its_level():
    found = []
    for seed in range(200):
        X, y, data = gaussian(seed, 50, 9)
        densities = log_densities(X, y, data / 2, np.sqrt(0.5))
        test = CoverageTest("hpd", n_resamples=199, random_state=seed)
        found.append(test.fit(X, y, **densities).pvalue_)
    assert_level(np.array(found))


@pytest.mark.parametrize("region", ["central", "tarp"])
def test_nine_exact_draws_do_not_look_under_covered(region):
    X, y, _ = gaussian(0, 10_000, 9)
    test = CoverageTest(region, random_state=0).fit(X, y)
    assert np.abs(test.coverage_ - test.levels_[:, None]).max() < 0.022
    assert "resolve levels up to" in test.notes_[0]


@pytest.mark.filterwarnings("ignore:With sample_weight")
def test_coverage_under_a_proposal_is_nominal():
    X, y, _, log_ratio = from_proposal(np.random.default_rng(0), 10_000)
    for given in (
        {"log_ratio": log_ratio},
        {"sample_weight": np.exp(-log_ratio[:, 0])},
    ):
        test = CoverageTest(levels=LEVELS).fit(X, y, **given)
        assert test.coverage_[:, 0] == pytest.approx(LEVELS, abs=0.03)


def test_references_that_follow_the_data_expose_the_prior():
    X, y, data = gaussian(0, 500)
    prior = np.random.default_rng(1).normal(size=X.shape)
    test = CoverageTest("tarp", alpha=0.002, random_state=0)
    assert test.fit(prior, y).passed_
    assert not test.fit(prior, y, references=data / 2).passed_
    assert test.fit(X, y, references=data / 2).passed_


@pytest.mark.peers
def test_tarp_agrees_with_the_tarp_package():
    from tarp import get_tarp_coverage

    X, y, data = gaussian(0, 2000, 200, scale=0.6)
    coverage, levels = get_tarp_coverage(X.swapaxes(0, 1), y, references=data)
    test = CoverageTest("tarp", levels=LEVELS).fit(X, y, references=data)
    expected = np.interp(LEVELS, levels, coverage)
    assert test.coverage_[:, 0] == pytest.approx(expected, abs=0.015)


def test_the_score_is_minus_the_mean_gap():
    X, y, _ = gaussian(0, scale=0.5)
    test = CoverageTest(levels=LEVELS).fit(X, y)
    assert test.score(X, y) == pytest.approx(-np.mean(LEVELS[:, None] - test.coverage_))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"region": "hpd"}, "needs log_prob"),
        ({"region": "box"}, "region must be"),
        ({"levels": (50, 90)}, "between 0 and 1"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        CoverageTest(**settings).fit(*gaussian(0)[:2])


def test_each_parameter_has_its_own_pvalue():
    members = np.random.default_rng(0).normal(size=(200, 40, 4))
    members[:, 1:, 1] *= 0.5
    members[..., 3] = 1
    test = CoverageTest(random_state=0).fit(members[:, 1:], members[:, 0])
    first, narrow, third, constant = test.pvalues_
    assert narrow < 0.005 < min(first, third)
    assert constant == 1
