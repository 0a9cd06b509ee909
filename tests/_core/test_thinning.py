import numpy as np
import pytest

from skcalib._core.draws.thinning import (
    Thinning,
    find_thinning,
    stuck_note,
    thinning_note,
)
from tests.posteriors import autoregressive


@pytest.mark.parametrize(
    "make",
    [
        lambda rng, shape: rng.normal(size=shape),
        lambda rng, shape: rng.standard_cauchy(shape),
        lambda rng, shape: (rng.random(shape) < 0.02).astype(float),
        lambda rng, shape: np.sort(rng.normal(size=shape), axis=1),
        lambda rng, shape: np.ones(shape),
    ],
)
@pytest.mark.parametrize("shape", [(10, 9, 1), (100, 50, 3), (30, 1000, 2)])
def test_independent_draws_are_left_alone(make, shape):
    rng = np.random.default_rng(0)
    assert all(find_thinning(make(rng, shape), "auto") == (1, 1) for _ in range(5))


@pytest.mark.parametrize("coefficient", [0.3, 0.9])
def test_the_step_is_at_least_the_autocorrelation_time(coefficient):
    chains = autoregressive(np.random.default_rng(0), (200, 1000, 2), coefficient)
    time = (1 + coefficient) / (1 - coefficient)

    found = find_thinning(chains, "auto")

    assert found.time == pytest.approx(time, rel=0.2)
    assert time <= found.step <= 3 * time


def test_one_slow_parameter_sets_the_step():
    rng = np.random.default_rng(0)
    chains = rng.normal(size=(100, 500, 6))
    chains[..., 4] = autoregressive(rng, (100, 500), 0.8)
    assert find_thinning(chains, "auto").step >= 9


def test_interleaved_walkers_are_found():
    walkers = autoregressive(np.random.default_rng(0), (100, 100, 8), 0.7)
    assert find_thinning(walkers.reshape(100, 800, 1), "auto").step >= 5


def test_an_antithetic_chain_is_thinned_for_its_squares():
    chains = autoregressive(np.random.default_rng(0), (100, 1000, 1), -0.9)
    assert find_thinning(chains, "auto").step >= 9


@pytest.mark.parametrize("n_params", [2, 10])
def test_draws_sorted_by_density_are_left_alone(n_params):
    draws = np.random.default_rng(0).normal(size=(200, 100, n_params))
    order = np.argsort(np.sum(draws**2, axis=2, keepdims=True), axis=1)
    assert find_thinning(np.take_along_axis(draws, order, 1), "auto") == (1, 1)


def test_chains_that_share_a_burn_in_are_thinned():
    chains = autoregressive(np.random.default_rng(0), (100, 400, 1), 0.9)
    burn_in = 20 * 0.9 ** np.arange(400)[:, None]
    assert find_thinning(chains + burn_in, "auto").step >= 10


def test_an_indicator_that_moves_once_does_not_pass_for_sorting():
    chains = autoregressive(np.random.default_rng(0), (50, 400, 2), 0.9)
    chains[..., 1] = 0
    chains[0, 200:, 1] = 1
    assert find_thinning(chains, "auto").step >= 19


def test_stuck_chains_are_named():
    chains = autoregressive(np.random.default_rng(0), (200, 400, 2), 0.7)
    assert stuck_note(chains, find_thinning(chains, "auto")) is None
    chains[17], chains[30, :, 0] = 0.1, 0.1
    chains[40] = np.repeat(chains[40, :2], 200, axis=0)
    assert "(17, 40;" in stuck_note(chains, find_thinning(chains, "auto"))


def test_the_note_tells_too_few_effective_draws():
    assert "too few effective" in thinning_note(Thinning(100, 40.0), 100)
    assert "too few" not in thinning_note(Thinning(25, 19.0), 1000)
    assert thinning_note(Thinning(1, 1.0), 100) is None
