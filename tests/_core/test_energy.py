import numpy as np
import pytest
from scipy.spatial.distance import pdist

from skcalib._core.energy import energy_scores, standard_score

AWKWARD = {
    "normal": lambda z: z,
    "one parameter": lambda z: z[:, :1],
    "ties": lambda z: np.round(z / 2),
    "repeats": lambda z: np.repeat(z[:20], len(z) // 20, axis=0),
    "outlier": lambda z: np.vstack([z[1:], 1e7 * z[:1]]),
    "tight clusters": lambda z: 1e-4 * z + np.sign(z[:, :1]),
    "far from zero": lambda z: z + 1e6,
    "huge": lambda z: z * 1e30,
    "tiny": lambda z: z * 1e-30,
    "constant": np.ones_like,
}


def by_definition(draws, theta, beta=1.0):
    to_truth = np.linalg.norm(draws - theta, axis=1) ** beta
    return to_truth.mean() - np.mean(pdist(draws) ** beta) / 2


@pytest.mark.parametrize("kind", AWKWARD)
@pytest.mark.parametrize(
    ("n_draws", "beta", "rtol"),
    [(40, 1, 1e-7), (600, 1, 2e-5), (200, 0.1, 1e-9), (400, 1.5, 1e-7)],
)
def test_score_matches_its_definition(kind, n_draws, beta, rtol):
    draws = AWKWARD[kind](np.random.default_rng(0).normal(size=(n_draws, 3)))
    theta = draws[0] * 1.1

    score = energy_scores(draws[None], theta[None], beta=beta)

    np.testing.assert_allclose(score, by_definition(draws, theta, beta), rtol=rtol)


@pytest.mark.parametrize("kind", ["normal", "repeats", "outlier"])
def test_linear_method_is_close_to_the_exact_one_for_sorted_draws(kind):
    draws = AWKWARD[kind](np.random.default_rng(0).normal(size=(2000, 3)))
    draws = draws[np.argsort(draws[:, 0])]

    score = energy_scores(draws[None], np.ones((1, 3)), method="linear")

    np.testing.assert_allclose(score, by_definition(draws, 1.0), rtol=0.01)


def test_many_draws_take_the_linear_method_or_are_refused():
    draws = np.random.default_rng(0).normal(size=(1, 100_001, 2))
    theta = np.zeros((1, 2))

    expected = np.sqrt(np.pi / 2) - np.sqrt(np.pi) / 2  # Means of Rayleigh laws.
    assert standard_score(draws, theta) == pytest.approx(-expected, abs=0.005)
    with pytest.raises(ValueError, match='method="linear"'):
        energy_scores(draws, theta, method="exact")
