import numpy as np
import pytest

from skcalib._core.thinning import Thinning, find_thinning, thinning_note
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


def test_the_note_tells_too_few_effective_draws():
    assert "too few effective" in thinning_note(Thinning(100, 40.0), 100)
    assert "too few" not in thinning_note(Thinning(25, 19.0), 1000)
    assert thinning_note(Thinning(1, 1.0), 100) is None
