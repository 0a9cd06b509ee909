import numpy as np
import pytest
from scipy.stats import chisquare, norm

from skcalib import SBCValidator
from tests.posteriors import gaussian


def log_likelihood(theta, data):
    return -np.sum((theta - data) ** 2, axis=1)


def test_ranks_count_the_draws_below_the_truth():
    X, y, _ = gaussian(0, 3000, 200)
    sbc = SBCValidator().fit(X, y)
    assert np.array_equal(sbc.ranks_, np.sum(y[:, None] > X, axis=1))
    assert (sbc.ranks_.min(), sbc.ranks_.max(), sbc.n_draws_) == (0, 200, 200)


def test_fair_coins_rank_uniformly():
    coins = np.random.default_rng(0).integers(2, size=(3000, 100))
    sbc = SBCValidator(random_state=0).fit(coins[:, 1:], coins[:, 0])
    assert chisquare(np.bincount(sbc.ranks_[:, 0], minlength=100)).pvalue > 1e-4


def test_the_prior_passes_but_has_no_contraction_and_fails_a_quantity():
    X, y, data = gaussian(0, 1000)
    prior = np.random.default_rng(1).normal(size=X.shape)
    sbc = SBCValidator(alpha=0.002, random_state=0)

    assert sbc.fit(X, y).contraction_.mean() == pytest.approx(0.5, abs=0.06)
    assert sbc.z_scores_.std() == pytest.approx(1, abs=0.1)
    assert sbc.fit(prior, y).passed_
    assert sbc.contraction_.mean() == pytest.approx(0, abs=0.12)
    sbc.set_params(quantities=log_likelihood).fit(prior, y, data=data)
    assert not sbc.passed_
    assert sbc.names_[np.argmin(sbc.pvalues_)] == "log_likelihood"


def test_the_effect_is_the_largest_gap_of_a_shifted_normal():
    sbc = SBCValidator(alpha=0.001).fit(*gaussian(0, 4000, 200, 1, shift=0.5)[:2])
    low, high = sbc.effect_interval_[0]
    assert low < 2 * norm.cdf(0.25) - 1 < high < low + 0.07


def test_a_faulty_quantity_is_named():
    X, y, _ = gaussian(0)
    with pytest.raises(ValueError, match=r"'total' must map .* returned \(\)"):
        SBCValidator(quantities={"total": lambda theta, data: theta.sum()}).fit(X, y)
    with pytest.raises(TypeError) as caught:
        SBCValidator(quantities=[log_likelihood]).fit(X, y)
    assert "No data= was passed" in caught.value.__notes__[0]


@pytest.mark.filterwarnings("ignore:Each row of X is in order")
def test_bins_that_do_not_divide_the_ranks_expect_what_they_hold():
    X = np.tile(np.arange(10.0), (110, 1))
    y = np.repeat(np.arange(11) - 0.5, 10)
    sbc = SBCValidator(thin=1).fit(X, y)
    display = sbc.plot("histogram", n_bins=4)
    assert sorted(display.expected) == pytest.approx([20, 30, 30, 30])
    assert display.counts[:, 0] == pytest.approx(display.expected)
    assert sbc.score(X, y) == 0


@pytest.mark.parametrize("kind", ["ecdf", "histogram", "sharpness"])
def test_plots_put_the_worst_parameter_first(kind):
    X, y, _ = gaussian(0, n_params=30)
    X[..., 21] += 1
    display = SBCValidator().fit(X, y).plot(kind, max_panels=2)
    assert [axes.get_title() for axes in display.ax_][:1] == ["theta[21]"]
    assert len(display.ax_) == 2


def test_the_log_density_is_ranked_and_shows_a_missing_correlation():
    rng = np.random.default_rng(0)
    y = rng.normal(size=(300, 1)) * np.ones(4)
    X = rng.normal(size=(300, 50, 4))
    densities = {"log_prob": -np.sum(X**2, 2), "log_prob_true": -np.sum(y**2, 1)}
    sbc = SBCValidator(random_state=0).fit(X, y, **densities)
    assert sbc.names_[-1] == "log density"
    assert sbc.pvalues_[-1] <= 0.002 < sbc.pvalues_[:-1].min()
