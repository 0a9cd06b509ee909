import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import chisquare, kstest

from skcalib._core.draws.convergence import convergence
from skcalib._core.draws.precision import match_precision
from skcalib._core.draws.repeats import can_drop_copies, drop_copies, may_be_resampled
from skcalib._core.draws.sampler_stats import stats_of, with_stats
from skcalib._core.draws.selection import member_sources
from tests.posteriors import autoregressive

STORED = {
    "cast": lambda k: (k / 30).astype("f4"),
    "computed": lambda k: k.astype("f4") * np.float32(1 / 30),
    "widened": lambda k: (k / 30).astype("f4").astype("f8"),
    "half": lambda k: (k / 30).astype("f2").astype("f8"),
    "text": lambda k: np.char.mod("%g", k / 30).astype(float),
    "summed": lambda k: k * 0.1 / 3,
}


@pytest.mark.parametrize("store", STORED.values(), ids=STORED)
def test_ties_survive_any_storage(store):
    first, second = np.random.default_rng(0).poisson(3, (2, 300, 1))
    draws, reference = match_precision(store(first), second / 30)
    assert_array_equal(draws == reference.T, first == second.T)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_rounding_noise_around_one_and_zero_is_constant(dtype):
    rng = np.random.default_rng(0)
    axes = np.linalg.qr(rng.normal(size=(50, 20, 5, 5)))[0].astype(dtype)
    draws = (axes @ axes.mT)[..., 0, :2]
    assert np.ptp(draws, axis=(0, 1)).all()
    draws, theta = match_precision(draws, np.tile([1.0, 0], (50, 1)))
    assert np.all(draws == theta[:, None])


def test_small_but_real_differences_are_kept():
    rng = np.random.default_rng(0)
    # A sharp posterior, tiny units, large counts, and a constant that the draws miss.
    theta = np.c_[
        rng.normal(size=(200, 2)) * [1, 1e-21], rng.poisson(1e7, 200), [1] * 200
    ]
    draws = theta[:, None] + rng.normal(size=(200, 50, 4)) * [1e-9, 1e-22, 3, 1e-5]
    draws[..., 2] = draws[..., 2].round()
    found = match_precision(draws, theta)
    assert found[0] is draws
    assert found[1] is theta


def test_dropping_copies_keeps_their_weights():
    rng = np.random.default_rng(0)
    particles = rng.normal(0, 2, size=(100, 300))
    weights = np.exp(-3 / 8 * particles**2)
    rows = zip(particles, weights / weights.sum(axis=1, keepdims=True), strict=True)
    draws = np.array([rng.choice(row, 300, p=p) for row, p in rows])[..., None]
    theta = rng.normal(size=(100, 1))
    assert can_drop_copies(draws, theta)

    kept = drop_copies(draws, theta, np.ones((100, 300), bool), rng)

    assert len(np.unique(draws[kept])) == kept.sum() > 3000
    assert kstest(draws[kept].ravel(), "norm").pvalue > 1e-4
    assert kstest(np.unique(draws), "norm").pvalue < 1e-4


def test_the_ties_of_a_discrete_law_are_no_copies():
    rng = np.random.default_rng(0)
    values = rng.poisson(3, size=(1000, 101, 2)).astype(float)
    draws, theta = values[:, 1:], values[:, 0]
    assert not can_drop_copies(draws, theta)
    resampled = np.take_along_axis(draws, rng.integers(100, size=(1000, 100, 1)), 1)
    assert may_be_resampled(resampled, theta)
    assert not may_be_resampled(np.minimum(draws, 2), theta)


def test_the_truth_of_a_short_fit_is_exchangeable_with_its_members():
    kept = np.ones((6000, 9), bool)
    kept[:3000, 3:] = False
    sources = member_sources(kept, np.random.default_rng(0))
    assert np.all(np.sort(sources[3000:]) == np.arange(10))
    # Of ten members, two values come three times and two come twice.
    for position in (0, 1, 9):
        copies = np.sum(sources[:3000] == sources[:3000, [position]], axis=1)
        assert chisquare(np.bincount(copies)[2:], [1200, 1800]).pvalue > 1e-4


def test_the_effective_size_of_an_autoregression():
    chains = autoregressive(np.random.default_rng(0), (200, 1000, 1), 0.5)
    r_hat, size = convergence(chains.reshape(50, 4000, 1), 4)
    assert_allclose(size.mean(), 4000 / 3, rtol=0.05)
    assert r_hat.max() < 1.02


@pytest.mark.peers
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("n_chains", "length", "coefficient"),
    [(4, 200, 0.8), (2, 101, 0.98), (3, 50, -0.6)],
)
def test_r_hat_and_effective_size_are_those_of_arviz(n_chains, length, coefficient):
    az = pytest.importorskip("arviz")
    rng = np.random.default_rng(0)
    fits = autoregressive(rng, (10 * n_chains, length), coefficient)
    fits = fits.reshape(10, n_chains, length)
    fits[5:] = fits[5:].round()
    r_hat, size = convergence(fits.reshape(10, -1, 1), n_chains)
    assert_allclose(r_hat[:, 0], [az.rhat(fit) for fit in fits])
    assert_allclose(size[:, 0], [az.ess(fit) for fit in fits])


def test_statistics_follow_their_rows_and_nothing_else():
    stats = np.arange(16.0).reshape(4, 4)
    X = with_stats(np.zeros((4, 4, 4)), stats)
    for same in (
        X[..., :2],
        X[:, :, [1]],
        X.copy(),
        X.astype("f4"),
        pickle.loads(pickle.dumps(X)),
    ):
        assert_array_equal(stats_of(same, 4), stats)
    for rows in ([3, 1], slice(None, None, -1), np.arange(4) > 1):
        assert_array_equal(stats_of(X[rows], 0), stats[rows])
    for other in (
        X[:, ::2],
        X[:, ::-1],
        X.swapaxes(0, 1),
        X + 1,
        X[0][None],
        X[None, 0],
    ):
        assert np.isnan(stats_of(other, 4)).all()
    assert type(X.mean()) is np.float64
