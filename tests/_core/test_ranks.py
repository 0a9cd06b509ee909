import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest, chisquare, kstest

from skcalib._core.ranks import (
    covered_share,
    ecdf_band,
    ecdf_difference,
    random_ranks,
    rank_counts,
    rank_scores,
    rank_spans,
    span_means,
    wilson_interval,
)

seeds = st.integers(0, 2**32 - 1)


@given(seeds, st.integers(2, 70), st.integers(1, 100))
def test_spans_count_the_members_below_and_not_above(seed, n_members, n_values):
    rng = np.random.default_rng(seed)
    members = rng.integers(n_values, size=(6, 3, n_members)).astype(float)
    picks = rng.integers(n_members, size=(6, 4))

    low, high = rank_spans(members, picks)

    picked = np.take_along_axis(members, picks[:, None], axis=2).swapaxes(1, 2)
    assert np.array_equal(low, np.sum(members[:, None] < picked[..., None], axis=3))
    assert np.array_equal(high, np.sum(members[:, None] <= picked[..., None], axis=3))


@given(seeds, st.integers(2, 20), st.sampled_from([0.1, 1, 1000]))
def test_exchangeable_values_rank_uniformly_despite_ties(seed, n_members, rate):
    rng = np.random.default_rng(seed)
    members = rng.poisson(rate, size=(3000, 1, n_members)).astype(float)

    spans = rank_spans(members, np.zeros((3000, 1), int))
    ranks = random_ranks(*spans, n_members, rng)

    assert chisquare(rank_counts(ranks[:, 0], n_members)[:, 0]).pvalue > 1e-5


def test_a_member_picked_by_weight_has_a_uniform_weighted_rank():
    rng = np.random.default_rng(0)
    members = rng.poisson(3, size=(4000, 1, 5)).astype(float)
    chance = np.exp(members[:, 0]) / np.exp(members).sum(axis=2)
    picks = np.array([[rng.choice(5, p=p)] for p in chance])

    low, high = rank_spans(members, picks, chance)

    points = low + rng.random(low.shape) * (high - low)
    assert kstest(points.ravel() / 5, "uniform").pvalue > 1e-4


@pytest.mark.parametrize("level", [0.1, 0.5, 0.9, 0.99])
def test_every_rank_once_gives_exactly_the_nominal_coverage(level):
    ranks = np.arange(10.0)
    shares = covered_share(ranks, ranks + 1, 5 - 5 * level, 5 + 5 * level)
    assert shares.mean() == pytest.approx(level)


@pytest.mark.parametrize("n_members", [2, 5, 11, 1001])
def test_rank_scores_are_orthonormal_and_centred(n_members):
    scores = rank_scores(n_members)[:, : n_members - 1]
    assert np.allclose(
        scores.T @ scores / n_members, np.eye(scores.shape[1]), atol=1e-4
    )
    assert np.allclose(scores.mean(axis=0), 0, atol=1e-5)


def test_a_tie_gets_the_mean_score_of_its_ranks():
    means = span_means(np.array([1.0, 2, 4, 8]), np.array([0.0, 1]), np.array([1.0, 4]))
    assert means == pytest.approx([1, 14 / 3])


def test_equal_counts_give_an_ecdf_difference_of_exactly_zero():
    assert not ecdf_difference(np.full((28, 1), 7)).any()


def test_the_band_holds_whole_curves_at_its_level():
    rng = np.random.default_rng(0)
    levels = np.arange(1, 101) / 100
    lower, upper = ecdf_band(1000, levels, 0.05, rng)

    ranks = rng.integers(100, size=(1000, 4000))
    curves = ecdf_difference(rank_counts(ranks, 100)).T

    inside = np.all((curves >= lower - 1e-12) & (curves <= upper + 1e-12), axis=1)
    assert inside.mean() == pytest.approx(0.95, abs=0.02)


def test_wilson_interval_agrees_with_scipy():
    expected = binomtest(34, 100).proportion_ci(0.9, method="wilson")
    assert wilson_interval(np.array(0.34), 100, 0.1) == pytest.approx(expected)
