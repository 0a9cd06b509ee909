import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import config_context
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skcalib.inference import (
    SMCABC,
    RandomForestABC,
    RejectionABC,
    SyntheticLikelihood,
)
from tests.inference.models import OBSERVED, PRIOR, simulations, simulator

AMORTIZED = [
    RejectionABC(n_draws=20, random_state=0),
    RandomForestABC(n_trees=5, n_draws=20, random_state=0),
]
QUICK = {"n_candidates": 20, "n_repeats": 5, "n_chains": 4, "n_warmup": 10}
ALL = [
    *(clone(a).set_params(n_simulations=203) for a in AMORTIZED),
    SMCABC(n_simulations=203, n_draws=20, random_state=0),
    SyntheticLikelihood(n_draws=20, random_state=0, **QUICK),
]


@pytest.fixture(params=AMORTIZED, ids=lambda a: type(a).__name__)
def amortized(request):
    return clone(request.param)


@pytest.fixture(params=ALL, ids=lambda a: type(a).__name__)
def algorithm(request):
    return clone(request.param)


def test_a_row_gets_the_same_draws_in_any_company(amortized):
    data, theta = simulations(100)
    draws = amortized.fit(data, theta).transform(data)

    assert draws.shape == (100, 20, 2)
    np.testing.assert_array_equal(amortized.transform(data[::-3]), draws[::-3])
    restored = pickle.loads(pickle.dumps(amortized))
    np.testing.assert_array_equal(restored.transform(data[7:8]), draws[7:8])


@pytest.mark.parametrize("gap", [0, 1e-9])
def test_draws_are_independent_between_rows_even_equal_ones(amortized, gap):
    amortized.set_params(n_draws=2000).fit(*simulations(200))

    first, second = amortized.transform([OBSERVED, OBSERVED + gap])[..., 0]

    assert abs(np.corrcoef(first, second)[0, 1]) < 0.1  # 4.5 standard errors.


@pytest.mark.parametrize("n_simulations", [None, 60])
def test_fit_transform_never_shows_a_row_its_own_answer(n_simulations):
    data, theta = simulations(100)
    nearest = RejectionABC(n_simulations=n_simulations, n_accepted=1, random_state=0)

    out_of_fold = nearest.fit_transform(data, theta)[:, 0]

    assert not np.any(out_of_fold == theta)
    assert np.isin(out_of_fold, theta[:n_simulations]).all()
    assert np.corrcoef(out_of_fold[:, 0], theta[:, 0])[0, 1] > 0.15
    np.testing.assert_array_equal(nearest.transform(data[:60])[:, 0], theta[:60])


def test_a_budget_uses_the_first_rows_and_refuses_too_few(amortized):
    data, theta = simulations(100)
    expected = amortized.fit(data[:40], theta[:40]).transform(data)

    amortized.set_params(n_simulations=40).fit(data, theta)

    np.testing.assert_array_equal(amortized.transform(data), expected)
    with pytest.raises(ValueError, match="n_simulations=40, but fit got only 39"):
        amortized.fit(data[:39], theta[:39])


def test_a_parameters_units_do_not_matter(amortized):
    data, theta = simulations(200)
    amortized.set_params(n_draws=500)
    scale, shift = np.array([1e-6, 1.0]), np.array([0, 1e4])
    expected = amortized.fit(data, theta).transform(data[:5])

    draws = amortized.fit(data, theta * scale + shift).transform(data[:5])

    np.testing.assert_allclose((draws - shift) / scale, expected, atol=1e-6)


def test_tables_are_matched_by_name(amortized):
    data, theta = simulations(100)
    X, y = (
        pd.DataFrame(data, columns=["u", "v"]),
        pd.DataFrame(theta, columns=["a", "b"]),
    )
    expected = amortized.fit(data, theta).score(data, theta)

    score = amortized.fit(X, y).score(X[["v", "u"]], y[["b", "a"]])

    assert score == pytest.approx(expected)


@pytest.mark.parametrize("shape", [(), (3, 2)])
def test_data_of_any_shape_and_a_constant_parameter(amortized, shape):
    rng = np.random.default_rng(0)
    data = rng.poisson(3, size=(50, *shape))
    theta = np.column_stack([rng.normal(size=50), np.full(50, 0.1)])
    data.flags.writeable = theta.flags.writeable = False

    draws = amortized.fit_transform(data, theta)

    assert np.isfinite(draws).all()
    assert np.all(draws[..., 1] == 0.1)


def test_bad_input_is_named(amortized):
    data, theta = simulations(50)
    with pytest.raises(NotFittedError):
        amortized.transform(data)
    with pytest.raises(ValueError, match=r"observed\[None\]"):
        amortized.fit(data, theta).transform(OBSERVED)
    with pytest.raises(ValueError, match="one row for each of the 50"):
        amortized.fit(data, theta[1:])
    data[17, 0] = np.nan
    with pytest.raises(ValueError, match="simulation 17"):
        amortized.fit(data, theta)


@pytest.mark.parametrize("routing", [False, True])
def test_informative_data_score_better_in_a_pipeline(amortized, routing):
    data, theta = simulations(400)
    pipeline = make_pipeline(StandardScaler(), amortized).set_output(transform="pandas")

    with config_context(enable_metadata_routing=routing):
        real, shuffled = (
            cross_val_score(pipeline, X, theta, cv=2, error_score="raise").mean()
            for X in (data, data[::-1])
        )

    assert real > shuffled + 0.1


@pytest.mark.parametrize("vectorized", [False, True])
def test_simulator_calls_are_counted(algorithm, vectorized):
    sizes = []

    def counting(theta, rng):
        assert theta.ndim == 1 + vectorized
        sizes.append(theta.size // 2)
        return simulator(theta, rng)

    settings = algorithm.set_params(vectorized=vectorized).get_params()
    draws = algorithm.sample_posterior(PRIOR, counting, OBSERVED)

    assert draws.shape == (20, 2)
    assert algorithm.n_simulator_calls_ == sum(sizes)
    assert algorithm.n_simulations in (None, sum(sizes))
    assert algorithm.get_params() == settings


def test_the_seed_alone_decides_even_if_the_simulator_writes_to_theta(algorithm):
    def writing(theta, rng):
        theta += rng.normal(size=theta.shape)
        return theta

    first = algorithm.sample_posterior(PRIOR, simulator, OBSERVED)
    again = algorithm.sample_posterior(PRIOR, writing, [list(OBSERVED)])
    algorithm.set_params(random_state=1)

    np.testing.assert_array_equal(first, again)
    assert np.any(first != algorithm.sample_posterior(PRIOR, simulator, OBSERVED))


def test_failed_simulations_are_left_out(algorithm):
    def failing(theta, rng):
        return simulator(theta, rng) * (np.nan if theta[0] < 0 else 1)

    with pytest.warns(UserWarning, match="simulations hold NaN"):
        draws = algorithm.sample_posterior(PRIOR, failing, OBSERVED)

    assert np.mean(draws[:, 0] > 0) > 0.8


def test_an_observation_of_the_wrong_shape_is_refused(algorithm):
    with pytest.raises(ValueError, match=r"shape \(2,\); got shape \(3,\)"):
        algorithm.sample_posterior(PRIOR, simulator, [1, 2, 3])


def test_a_simulator_that_is_not_vectorized_is_named(algorithm):
    algorithm.set_params(vectorized=True)
    with pytest.raises(ValueError, match="With vectorized=True"):
        algorithm.sample_posterior(PRIOR, lambda theta, rng: np.zeros(2), OBSERVED)


@pytest.mark.parametrize("kind", [SMCABC, SyntheticLikelihood])
def test_a_missing_density_is_found_before_simulating(kind):
    with pytest.raises(ValueError, match="needs the prior's density"):
        kind().sample_posterior(lambda rng: rng.normal(size=2), pytest.fail, OBSERVED)


@pytest.mark.parametrize("kind", [SMCABC, SyntheticLikelihood])
def test_a_discrete_parameter_is_found_before_simulating(kind):
    with pytest.raises(
        ValueError, match=r"parameter 1 \(counting from 0\) is discrete"
    ):
        kind().sample_posterior([stats.norm(), stats.poisson(3)], pytest.fail, OBSERVED)


@pytest.mark.parametrize("vectorized", [False, True])
def test_a_simulator_may_return_the_same_buffer_every_time(algorithm, vectorized):
    buffer = np.empty(1000)

    def reusing(theta, rng):
        view = buffer[: theta.size].reshape(theta.shape)
        view[:] = simulator(theta, rng)
        return view

    algorithm.set_params(vectorized=vectorized)

    np.testing.assert_array_equal(
        algorithm.sample_posterior(PRIOR, reusing, OBSERVED),
        algorithm.sample_posterior(PRIOR, simulator, OBSERVED),
    )
