import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm

from skcalib import PredictiveCheck
from tests.posteriors import autoregressive
from tests.rates import assert_level, repeat


def simulator(mu, rng):
    return rng.normal(mu, size=(len(mu), 30))


def check(observed, simulator=simulator, seed=0, **settings):
    """Check the exact posterior of a normal mean with a standard normal prior."""
    draws = np.random.default_rng(seed).normal(np.sum(observed) / 31, 31**-0.5, 999)
    fitted = PredictiveCheck(simulator, vectorized=True, random_state=seed, **settings)
    return fitted.fit(draws).test(observed)


def test_pvalues_are_conservative_when_the_data_fit_the_posterior():
    def experiment(rng):
        return check(rng.normal(rng.normal(), size=30), seed=rng, n_replicates=199)

    assert_level(repeat(experiment, 100), conservative=True)


@pytest.mark.parametrize("statistics", [None, np.max])
def test_ties_are_broken_at_random(statistics):
    # With known parameters the observation is one more replicate, so p is uniform.
    def coins(chance, rng):
        return rng.random((len(chance), 3)) < chance

    def experiment(rng):
        fitted = PredictiveCheck(
            coins,
            statistics=statistics,
            n_replicates=59,
            vectorized=True,
            random_state=rng,
        )
        return fitted.fit([0.3]).test(rng.random(3) < 0.3)

    assert_level(repeat(experiment, 200))


def test_a_statistics_pvalue_matches_its_closed_form():
    fitted = PredictiveCheck(
        simulator,
        statistics=np.mean,
        n_replicates=9999,
        vectorized=True,
        random_state=0,
    )
    result = fitted.fit([0.0]).test(np.full(30, 1.5 / np.sqrt(30)))
    assert_allclose(
        [result.pvalues["mean"], result.pvalue], 2 * norm.sf(1.5), atol=0.02
    )
    assert_allclose(result.effect, 1.5, atol=0.08)


@pytest.mark.parametrize(
    ("observed", "statistic"),
    [
        (2 * norm.ppf((np.arange(30) * 7 % 30 + 0.5) / 30), "sd"),
        (1.4 * np.sin(np.arange(30) * np.pi / 15), "autocorrelation"),
    ],
)
def test_default_statistics_name_the_misfit(observed, statistic):
    result = check(observed)
    assert not result.passed
    assert result.details[statistic] > 3.5
    assert statistic in str(result)


def test_many_statistics_do_not_put_a_floor_under_the_pvalue():
    observed = np.where(np.arange(30) == 4, 9.0, 0)
    result = check(observed, statistics={"entry": lambda x: x}, n_replicates=99)
    assert result.pvalue == 0.01
    assert max(result.details, key=result.details.get) == "entry[4]"


def test_default_statistics_do_not_depend_on_units():
    scale = np.r_[1e6, np.ones(29)]
    observed = autoregressive(np.random.default_rng(0), (1, 30), 0.3)[0]
    results = [
        PredictiveCheck(
            lambda mu, rng, s=s: rng.normal(mu, size=30) * s, random_state=0
        )
        .fit([0.0])
        .test(observed * s)
        for s in (1, scale)
    ]
    assert_allclose(*(list(result.details.values()) for result in results), atol=1e-6)


def test_each_column_of_a_table_has_its_own_summaries():
    fitted = PredictiveCheck(lambda mu, rng: rng.normal(size=(40, 2)), random_state=0)
    observed = np.random.default_rng(0).normal(size=(40, 2)) * [1, 0.3]
    result = fitted.fit([0.0]).test(observed)
    assert min(result.details, key=result.details.get) == "sd of column 1"


def test_statistics_get_counts_as_integers():
    def commonest(counts):
        return np.bincount(counts).max()

    fitted = PredictiveCheck(
        lambda rate, rng: rng.poisson(rate, 20), statistics=commonest, random_state=0
    )
    assert not fitted.fit([3.0]).test([3] * 20).passed


def test_it_says_what_it_is():
    text = str(check(np.random.default_rng(0).normal(size=30)))
    assert "a check and not a metric" in text
    assert "conservative" in text


def test_replicates_do_not_depend_on_the_jobs():
    with parallel_config(backend="threading"):
        first, second = (
            PredictiveCheck(simulator, vectorized=True, n_jobs=n_jobs, random_state=0)
            .fit(np.arange(5))
            .replicates_
            for n_jobs in (1, 2)
        )
    assert_array_equal(first, second)
    assert_allclose(first.mean(), 2, atol=0.05)  # All draws are used equally.


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"statistics": "mean"}, TypeError, "statistics must be a function"),
        ({"statistics": {"odd": lambda x: np.nan}}, ValueError, "'odd' is NaN"),
        ({"n_replicates": 10}, ValueError, "at least 19"),
        ({"simulator": lambda mu: mu}, TypeError, r"simulator\(theta, rng\)"),
        ({"simulator": lambda mu, rng: mu}, ValueError, "simulator's shape"),
        ({"simulator": lambda mu, rng: mu * np.nan}, Exception, "NaN"),
    ],
)
def test_bad_input_is_named(settings, error, message):
    with pytest.raises(error, match=message):
        check(np.zeros((15, 2)).ravel(), **settings)


@pytest.mark.parametrize(
    ("form", "size"), [(dict, 3), (pd.Series, None), (pd.DataFrame, 3)]
)
def test_a_labelled_observation_is_matched_to_the_simulators_names(form, size):
    def labelled(mu, rng):
        return form(
            {"u": rng.normal(mu[0], size=size), "v": rng.normal(100, size=size)}
        )

    fitted = PredictiveCheck(labelled, n_replicates=19, random_state=0).fit([0.0, 0.1])
    observed = labelled([0], np.random.default_rng(0))
    result = fitted.test(form({name: observed[name] for name in "vu"}))
    assert result.effect < 10
    assert result.details == fitted.test(observed).details
    with pytest.raises(ValueError, match="labels of observed must be"):
        fitted.test(form({"u": observed["u"]}))
