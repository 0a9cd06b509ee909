import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist

from skcalib.metrics import MMDScorer, mmd, mmd_test
from tests.metrics.samples import ONE_LAW, normal
from tests.posteriors import gaussian
from tests.rates import assert_level


def by_definition(draws, reference, bandwidth):
    def mean(distances):
        return np.exp(-(distances**2) / (2 * bandwidth**2)).mean()

    return (
        mean(pdist(draws)) + mean(pdist(reference)) - 2 * mean(cdist(draws, reference))
    )


@pytest.mark.parametrize(("m", "n"), [(10, 10), (7, 12), (600, 1100)])
def test_defaults_are_the_published_definition(m, n):
    rng = np.random.default_rng(0)
    draws, reference = 2 * normal(rng, m) + 1, normal(rng, n) * [1, 3]

    expected = by_definition(draws, reference, np.median(pdist(reference)))

    assert mmd(draws, reference) == pytest.approx(expected, rel=1e-5)


def test_mean_over_small_samples_is_zero():
    samples = np.random.default_rng(0).normal(size=(300, 2, 10, 2))

    values = [mmd(*pair, bandwidth=1.0) for pair in samples]

    assert abs(np.mean(values)) < 0.015  # With the diagonal it would be 0.13.
    assert min(values) < 0


def test_closed_form_for_two_normals():
    draws, reference = np.random.default_rng(0).normal(size=(2, 2000, 2))
    expected = 2 / 3 * (1 - np.exp(-2 / 6))

    assert mmd(draws + 1, reference, bandwidth=1) == pytest.approx(expected, abs=0.04)


def test_a_reference_of_mostly_ties_still_has_a_bandwidth():
    reference = np.repeat([[0.0], [3.0]], [90, 10], axis=0)

    expected = by_definition(reference + 1, reference, 3)

    assert mmd(reference + 1, reference) == pytest.approx(expected)


@pytest.mark.peers
def test_agrees_with_sbi():
    import torch
    from sbi.utils.metrics import unbiased_mmd_squared

    rng = np.random.default_rng(0)
    samples = normal(rng, 200) + 0.5, normal(rng, 300)

    expected = unbiased_mmd_squared(*map(torch.as_tensor, samples), scale=1.3)

    assert mmd(*samples, bandwidth=1.3) == pytest.approx(float(expected))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*so autocorrelated")
@pytest.mark.parametrize("kind", ONE_LAW)
def test_false_alarms(kind):
    pvalues = [
        mmd_test(
            *ONE_LAW[kind](np.random.default_rng(seed)),
            n_resamples=39,
            random_state=seed,
        ).pvalue
        for seed in range(100)
    ]

    assert_level(
        np.array(pvalues), conservative=kind not in ("independent", "unequal sizes")
    )


@pytest.mark.parametrize("kind", ONE_LAW)
def test_a_shift_is_detected_and_the_pvalue_is_never_zero(kind):
    draws, reference = ONE_LAW[kind](np.random.default_rng(0))

    result = mmd_test(draws + 2, reference, n_resamples=99, random_state=0)

    assert (result.pvalue, result.passed) == (0.01, False)


def test_resamples_are_the_statistics_of_relabelled_rows():
    points = normal(np.random.default_rng(0), 5)
    splits = [
        by_definition(points[[i, j]], np.delete(points, [i, j], axis=0), 1.5)
        for i in range(5)
        for j in range(i)
    ]

    result = mmd_test(
        points[:2], points[2:], bandwidth=1.5, standardize=False, random_state=0
    )

    assert result.statistic == pytest.approx(splits[0], abs=1e-6)
    assert np.abs(result.null[:, None] - splits).min(axis=1).max() < 1e-6
    assert result.pvalue == pytest.approx(
        np.mean(np.array(splits) >= splits[0]), abs=0.07
    )


def test_statistic_is_mmd_across_tiles():
    rng = np.random.default_rng(0)
    samples = normal(rng, 700) + 0.3, normal(rng, 500)

    result = mmd_test(*samples, bandwidth=1, standardize=False, n_resamples=19)

    assert result.statistic == pytest.approx(mmd(*samples, bandwidth=1), abs=1e-6)


@pytest.mark.parametrize("groups", ["auto", None])
def test_identical_rows_give_a_pvalue_of_one(groups):
    assert mmd_test(np.ones((4, 2)), np.ones((4, 2)), groups=groups).pvalue == 1


def test_resamples_must_be_able_to_reach_alpha():
    with pytest.raises(ValueError, match="n_resamples=99 or more"):
        mmd_test([0, 1, 2], [3, 4, 5], alpha=0.01, n_resamples=50)


def test_verdict_and_score_do_not_depend_on_units():
    samples = np.random.default_rng(0).normal(size=(2, 80, 2))
    moved = samples * [1e6, 1] + [0, 1e4]

    pvalues = [mmd_test(*pair, random_state=0).pvalue for pair in (samples, moved)]
    scores = [MMDScorer().fit(pair[0]).score(pair[1]) for pair in (samples, moved)]

    assert pvalues[0] == pvalues[1]
    assert scores[0] == pytest.approx(scores[1], abs=1e-7)


def test_score_of_simulations_is_the_closed_form():
    X, y, _ = gaussian(0, n_sims=3000, n_draws=3)

    score = MMDScorer(bandwidth=1, standardize=False).score(X, y)

    assert score == pytest.approx(-0.5, abs=0.03)  # Both kernel means are 1 / 2.


@pytest.mark.parametrize("fault", [{"shift": 0.7}, {"scale": 0.3}, {"scale": 2.5}])
def test_score_of_simulations_is_proper(fault):
    exact, wrong = (gaussian(0, 1000, 5, **f)[:2] for f in ({}, fault))

    assert MMDScorer().score(*exact) > MMDScorer().score(*wrong)


def test_the_scorer_tests_against_its_reference():
    draws, reference = np.random.default_rng(0).normal(size=(2, 40, 2))
    scorer = MMDScorer(bandwidth=2.0).fit(reference)
    expected = mmd_test(draws, reference, bandwidth=2.0, random_state=0)

    assert scorer.test(draws).pvalue == expected.pvalue
    assert not scorer.test(draws + 2).passed
