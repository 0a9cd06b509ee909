import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from skcalib import metrics
from skcalib.metrics import (
    ensemble_disagreement,
    median_distance,
    moment_errors,
    wasserstein,
)
from tests.metrics.samples import normal

DISTANCES = ["kl_divergence", "mmd", "wasserstein"]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(("m", "n"), [(30, 30), (17, 40), (1, 5)])
def test_wasserstein_agrees_with_scipy(m, n, rng):
    draws, reference = normal(rng, m) + 1, normal(rng, n)

    expected = stats.wasserstein_distance_nd(draws, reference)
    on_line = stats.wasserstein_distance(draws[:, 0], reference[:, 0])

    assert wasserstein(draws, reference) == pytest.approx(expected)
    assert wasserstein(1e-9 * draws, 1e-9 * reference) * 1e9 == pytest.approx(expected)
    assert wasserstein(draws[:, 0], reference[:, 0]) == pytest.approx(on_line)


@pytest.mark.parametrize(
    ("method", "m", "n", "share"),
    [("auto", 1100, 1100, 1), ("auto", 500, 600, 1), ("sliced", 1500, 2000, 0.5)],
)
def test_wasserstein_of_two_normals(method, m, n, share, rng):
    draws, reference = 2 * normal(rng, m) + [2, 0], normal(rng, n)
    draws = draws[np.argsort(draws[:, 0])]

    value = wasserstein(draws, reference, p=2, method=method)

    assert value == pytest.approx(np.sqrt(share * (2**2 + 2 * (2 - 1) ** 2)), rel=0.12)


def test_moment_errors_of_two_normals(rng):
    draws = rng.multivariate_normal([1, 0], [[4, 0], [0, 9]], 20_000)
    reference = rng.multivariate_normal([0, 0], [[1, 3], [3, 36]], 20_000)

    errors = moment_errors(draws, reference)
    relative = moment_errors(draws, reference, standardize=True)

    np.testing.assert_allclose(errors.mean, [1, 0], atol=0.2)
    np.testing.assert_allclose(errors.std, [1, -3], atol=0.15)
    np.testing.assert_allclose(errors.correlation, [[0, -0.5], [-0.5, 0]], atol=0.04)
    np.testing.assert_allclose(relative.std, [1, -0.5], atol=0.06)


def test_moment_errors_of_a_constant_parameter_are_zero(rng):
    samples = [np.c_[normal(rng, 30, 1), np.full(30, 0.1)] for _ in "ab"]

    errors = moment_errors(*samples, standardize=True)

    assert errors.mean[1] == errors.std[1] == 0
    assert not errors.correlation.any()


def test_median_distance_is_the_median_of_a_chi_law(rng):
    simulated = 5 + rng.normal(size=(10_000, 2, 3))

    value = median_distance(simulated, np.full((2, 3), 5))

    assert value == pytest.approx(stats.chi(6).median(), abs=0.04)
    assert median_distance([1, 2, 7], 3) == 2


def test_median_distance_matches_names_and_refuses_other_shapes():
    simulated = pd.DataFrame({"a": [3, 3], "b": [14, 14]})

    assert median_distance(simulated, pd.Series({"b": 10, "a": 0})) == 5
    with pytest.raises(ValueError, match=r"\(2,\); got shape \(3,\)"):
        median_distance(simulated, [0, 0, 0])
    with pytest.raises(ValueError, match="observed contains NaN"):
        median_distance(simulated, [0, np.nan])


def test_disagreement_singles_out_the_odd_posterior(rng):
    posteriors = [normal(rng, n) for n in (300, 400, 300)]
    posteriors[2][:, 0] += 3

    result = ensemble_disagreement(posteriors, random_state=0)

    apart = stats.norm.cdf(1.5)
    expected = [[np.nan, 0.5, apart], [0.5, np.nan, apart], [apart, apart, np.nan]]
    np.testing.assert_allclose(result.pairwise, expected, atol=0.08)
    assert result.mean == pytest.approx(np.nanmean(result.pairwise))
    np.testing.assert_allclose(result.variance_share, [0.75, 0], atol=0.05)


def test_disagreement_takes_any_metric_and_refuses_bad_shapes(rng):
    posteriors = normal(rng, 20) + np.arange(3)[:, None, None] * [3, 4]

    result = ensemble_disagreement(posteriors, metric="wasserstein")

    assert result.mean == pytest.approx((5 + 5 + 10) / 3)
    with pytest.raises(ValueError, match="2 to 50"):
        ensemble_disagreement(posteriors[:1])
    with pytest.raises(ValueError, match="list of samples"):
        ensemble_disagreement(posteriors[0])
    with pytest.raises(TypeError, match="one number"):
        ensemble_disagreement(posteriors, metric=moment_errors)


@pytest.mark.parametrize(
    "name", [*DISTANCES, "c2st", "moment_errors", "c2st_test", "mmd_test"]
)
def test_bad_samples_are_named(name, rng):
    metric, sample = getattr(metrics, name), normal(rng, 30, 5)
    with pytest.raises(ValueError, match="transpose"):
        metric(sample.T, sample)
    with pytest.raises(ValueError, match="at least"):
        metric(sample[:0], sample)
    with pytest.raises(ValueError, match="NaN or infinity in draw 17"):
        metric(np.where(np.arange(30)[:, None] == 17, np.nan, sample), sample)


@pytest.mark.parametrize("name", DISTANCES)
def test_containers_and_types_do_not_matter(name, rng):
    metric = getattr(metrics, name)
    draws, reference = rng.integers(200, size=(2, 40, 2), dtype=np.uint8)
    frames = [pd.DataFrame(sample, columns=["a", "b"]) for sample in (draws, reference)]

    expected = metric(draws.astype(float), reference.astype(float))

    np.testing.assert_equal(metric(draws, reference.tolist()), expected)
    np.testing.assert_equal(metric(draws.astype(np.float32), reference), expected)
    assert metric(frames[0][["b", "a"]], frames[1]) == pytest.approx(expected)


@pytest.mark.parametrize("name", ["mmd", "mmd_test", "kernel_stein_discrepancy"])
def test_too_many_pairs_are_refused(name):
    with pytest.raises(ValueError, match="random subset"):
        getattr(metrics, name)(*np.zeros((2, 100_001)))


def test_exact_wasserstein_states_its_limit():
    with pytest.raises(ValueError, match="sliced"):
        wasserstein(*np.zeros((2, 5001, 2)), method="exact")


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    ["kernel_stein_discrepancy", "kl_divergence", "mmd", "mmd_test", "wasserstein"],
)
def test_ten_thousand_draws_a_side_fit_in_memory(name, rng):
    samples = rng.normal(size=(2, 10_000, 5))
    tracemalloc.start()
    try:
        getattr(metrics, name)(*samples)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert peak < 300e6
