import numpy as np

from skcalib.inference import RandomForestABC
from tests.inference.models import OBSERVED, simulations


def test_draws_follow_the_forests_weights():
    data, theta = simulations(500)
    abc = RandomForestABC(n_trees=20, n_draws=100_000, random_state=0).fit(data, theta)

    means = abc.transform([OBSERVED])[0].mean(axis=0)

    features = (OBSERVED - data.mean(axis=0)) / data.std(axis=0)
    predicted = [forest.predict([features])[0] for forest in abc.forests_]
    expected = theta.mean(axis=0) + theta.std(axis=0) * predicted
    np.testing.assert_allclose(means, expected, atol=0.012)


def test_marginals_are_right_and_dependence_is_lost():
    rng = np.random.default_rng(0)
    theta = rng.normal(size=(5000, 2))
    total = theta.sum(axis=1) + 0.1 * rng.normal(size=5000)
    abc = RandomForestABC(
        n_trees=10, min_samples_leaf=200, n_draws=5000, random_state=0
    )

    draws = abc.fit(total, theta).transform([1.0])[0]

    np.testing.assert_allclose(draws.mean(axis=0), 0.5, atol=0.2)
    np.testing.assert_allclose(draws.std(axis=0), 0.71, atol=0.12)
    assert abs(np.corrcoef(draws.T)[0, 1]) < 0.06
