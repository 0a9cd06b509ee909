import numpy as np
import pytest

from skcalib._core.draws.thinning import (
    find_thinning,
    thinning_note,
)
from tests.posteriors import autoregressive


def steps(draws, **settings):
    return find_thinning(draws, "auto", **settings).step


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
    assert all(steps(make(rng, shape)).max() == 1 for _ in range(5))


@pytest.mark.parametrize("coefficient", [0.3, 0.9])
def test_the_step_is_at_least_the_autocorrelation_time(coefficient):
    chains = autoregressive(np.random.default_rng(0), (200, 1000, 2), coefficient)
    time = (1 + coefficient) / (1 - coefficient)

    found = find_thinning(chains, "auto")

    assert np.median(found.time) == pytest.approx(time, rel=0.2)
    assert time <= found.usual_step <= 3 * time


def test_one_slow_parameter_sets_the_step():
    rng = np.random.default_rng(0)
    chains = rng.normal(size=(100, 500, 6))
    chains[..., 4] = autoregressive(rng, (100, 500), 0.8)
    assert find_thinning(chains, "auto").usual_step >= 9


def test_interleaved_walkers_are_found():
    walkers = autoregressive(np.random.default_rng(0), (100, 100, 8), 0.7)
    assert find_thinning(walkers.reshape(100, 800, 1), "auto").usual_step >= 5


def test_an_antithetic_chain_is_thinned_for_its_squares():
    chains = autoregressive(np.random.default_rng(0), (100, 1000, 1), -0.9)
    assert find_thinning(chains, "auto").usual_step >= 9


@pytest.mark.parametrize("n_params", [2, 10])
def test_draws_sorted_by_density_are_left_alone(n_params):
    draws = np.random.default_rng(0).normal(size=(200, 100, n_params))
    order = np.argsort(np.sum(draws**2, axis=2, keepdims=True), axis=1)
    assert steps(np.take_along_axis(draws, order, 1)).max() == 1


def test_chains_that_share_a_burn_in_are_thinned():
    chains = autoregressive(np.random.default_rng(0), (100, 400, 1), 0.9)
    burn_in = 20 * 0.9 ** np.arange(400)[:, None]
    assert find_thinning(chains + burn_in, "auto").usual_step >= 10


def test_an_indicator_that_moves_once_does_not_pass_for_sorting():
    chains = autoregressive(np.random.default_rng(0), (50, 400, 2), 0.9)
    chains[..., 1] = 0
    chains[0, 200:, 1] = 1
    assert find_thinning(chains, "auto").usual_step >= 19


@pytest.mark.parametrize("n_params", [2, 10, 50])
def test_a_slow_contrast_is_found_in_any_direction(n_params):
    rng = np.random.default_rng(0)
    z = rng.normal(size=(30, 1000, n_params))
    z[..., 0] = 0.01 * autoregressive(rng, (30, 1000), 0.9)
    rotations = np.linalg.qr(rng.normal(size=(30, n_params, n_params)))[0]
    assert np.median(steps(z @ rotations)) >= 19


def test_each_fit_is_thinned_by_its_own_time():
    rng = np.random.default_rng(0)
    draws = rng.normal(size=(100, 1000, 2))
    draws[:10] = autoregressive(rng, (10, 1000, 2), 0.9)
    draws[10, :, 1], draws[11, 500:, 0] = 0.3, draws[11, 500:, 0] + 5

    found = find_thinning(draws, "auto")

    assert np.all((found.step[:10] >= 15) & (found.step[:10] < 100))
    assert list(found.step[10:12]) == [1000, 1000]
    assert np.all(found.step[12:] == 1)
    assert "12 of 100 fits" in thinning_note(found, 1000)


@pytest.mark.parametrize("sizes", [[100] * 5, [30, 100, 70], [10] * 10])
def test_an_ensemble_is_no_chain_unless_it_is_said_to_be(sizes):
    rng = np.random.default_rng(0)
    parts = [rng.normal(rng.normal(size=(200, 1, 2)), size=(200, n, 2)) for n in sizes]
    draws = np.concatenate(parts, axis=1)
    assert steps(draws).max() == 1
    assert np.median(steps(draws, are_chains=True)) > 1


@pytest.mark.parametrize("coefficient", [0.9, 0.995])
def test_a_slow_part_under_noise_is_no_ensemble(coefficient):
    rng = np.random.default_rng(0)
    slow = autoregressive(rng, (200, 300, 1), coefficient)
    assert np.median(steps(rng.normal(slow))) > 1


def test_the_note_tells_too_few_effective_draws():
    def note(coefficient):
        chains = autoregressive(np.random.default_rng(0), (50, 300, 1), coefficient)
        return thinning_note(find_thinning(chains, "auto"), 300)

    assert "too few effective" in note(0.98)
    assert "too few" not in note(0.5)
    assert note(0) is None
