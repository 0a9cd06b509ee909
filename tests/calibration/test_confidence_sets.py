import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats
from sklearn.dummy import DummyRegressor

from skcalib import ConfidenceSets


def posterior(theta, rng, n_draws=50):
    """Return exact draws for a standard normal prior and unit noise."""
    mean = (theta + rng.normal(size=theta.shape))[:, None] / 2
    return mean + rng.normal(size=(len(theta), n_draws, theta.shape[1])) / 2**0.5


def simulations(n_sims, n_params, n_draws=50):
    rng = np.random.default_rng(0)
    y = rng.normal(size=(n_sims, n_params))
    return posterior(y, rng, n_draws), y


@pytest.fixture(scope="module")
def fitted():
    return ConfidenceSets(random_state=0).fit(*simulations(4000, 1, 400))


@pytest.fixture(scope="module")
def named():
    X, y = simulations(600, 2)
    X, y = ({"a": v[..., 0], "b": 100 * v[..., 1]} for v in (X, y))
    return X, y, ConfidenceSets(random_state=0).fit(X, y)


@pytest.mark.parametrize("value", [-2.5, 0, 2.5])
def test_sets_cover_where_credible_intervals_do_not(fitted, value):
    theta = np.full((3000, 1), value)
    found = fitted.coverage(posterior(theta, np.random.default_rng(1), 400), theta)
    assert np.nanmean(found.confidence) == pytest.approx(0.9, abs=0.05)
    reach = stats.norm.ppf(0.95) * 2**0.5
    exact = np.diff(stats.norm.cdf([value - reach, value + reach]))[0]
    assert np.nanmean(found.credible) == pytest.approx(exact, abs=0.04)


def test_the_interval_is_that_of_the_exact_neyman_construction(fitted):
    x = 0.8
    draws = x / 2 + stats.norm.ppf((np.arange(400) + 0.5) / 400) / 2**0.5

    def gap(theta):
        return (x - 2 * theta) ** 2 - stats.ncx2.ppf(0.9, 1, theta**2 + 1e-9)

    exact = [optimize.brentq(gap, x / 2, end) for end in (-5, 5)]
    assert_allclose(fitted.intervals(draws)["theta[0]"], exact, atol=0.2)


def test_a_set_that_leaves_the_simulated_range_says_so(fitted):
    draws = np.random.default_rng(0).normal(size=(400, 1)) / 2**0.5
    with pytest.warns(UserWarning, match="reaches the end of the simulated values"):
        assert fitted.intervals(draws + 1.8)["theta[0]"][1] == fitted.range_[0, 1]
    with pytest.warns(UserWarning, match="is empty"):
        assert np.isnan(fitted.intervals(draws + 20)["theta[0]"]).all()
    with pytest.warns(UserWarning, match="extrapolated"):
        fitted.contains(draws[None], [[9.0]])


def test_labels_win_and_a_pickle_agrees(named):
    X, y, sets = named
    turned = [dict(reversed(v.items())) for v in (X, y)]
    assert_array_equal(
        pickle.loads(pickle.dumps(sets)).contains(*turned), sets.contains(X, y)
    )
    one = {name: values[0] for name, values in turned[0].items()}
    repeated = {name: np.tile(values, (600, 1)) for name, values in one.items()}
    inside = sets.contains(repeated, y)
    assert 0 < inside.mean() < 1
    assert_array_equal(sets.region(one, turned[1])[:, 1], y["b"][inside])


@pytest.mark.filterwarnings("ignore:The set reaches", "ignore:Few truths")
def test_joint_intervals_span_the_region(named):
    X, y, sets = named
    one = {name: values[0] for name, values in X.items()}
    points, intervals = sets.region(one, y), sets.intervals(one)
    for values, (low, high) in zip(points.T, intervals.values(), strict=True):
        assert low - 0.02 * (high - low) < values.min() < low + 0.3 * (high - low)
        assert high - 0.3 * (high - low) < values.max() < high + 0.02 * (high - low)


def test_each_parameter_can_have_its_own_set_beside_a_constant():
    X, y = simulations(3000, 2)
    X[..., 1], y[:, 1] = 1, 1
    quantile = DummyRegressor(strategy="quantile", quantile=0.8)
    sets = ConfidenceSets(0.8, joint=False, regressor=quantile, random_state=0)
    inside = sets.fit(X[:1000], y[:1000]).contains(X[1000:], y[1000:])
    assert_allclose(inside.mean(axis=0), [0.8, 1], atol=0.05)
    assert sets.intervals(X[0] * [0.5, 1])["theta[1]"] == (1, 1)


def test_the_plot_has_both_kinds_of_set(named):
    X, y, sets = named
    found = sets.coverage(X, y, n_bins=5)
    lines = {line.get_label(): line for line in found.plot().ax_[1].lines}
    assert_array_equal(lines["credible"].get_ydata(), found.credible[:, 1])
    assert_array_equal(lines["confidence"].get_xdata(), found.values[:, 1])


def test_mistakes_are_named(fitted):
    with pytest.raises(ValueError, match="at least 2000 simulations"):
        ConfidenceSets(0.99).fit(*simulations(500, 1))
    with pytest.raises(ValueError, match="at least 12 draws"):
        ConfidenceSets().fit(*simulations(500, 10, 5))
    with pytest.raises(ValueError, match="at least 400 draws"):
        fitted.contains(*simulations(5, 1))


def test_a_rare_discrete_value_is_covered_and_has_its_own_bin():
    rng = np.random.default_rng(0)

    def draws(theta):
        odds = 0.05 * np.exp(theta + rng.normal(size=theta.shape) - 0.5)[:, None]
        return 1.0 * (rng.random((len(theta), 50, 1)) < odds / (1 + odds))

    y, new = 1.0 * (rng.random((2, 3000, 1)) < 0.05)
    found = ConfidenceSets(random_state=0).fit(draws(y), y).coverage(draws(new), new)
    full = found.counts > 0
    assert_array_equal(found.values[full], [0, 1])
    assert found.confidence[full].min() > 0.78
    assert len(found.plot().ax_[0].lines[-1].get_xdata()) == 2
