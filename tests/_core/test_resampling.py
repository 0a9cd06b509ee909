from itertools import permutations

import numpy as np
import pytest
from scipy.stats import chi2

from skcalib._core.resampling import Resampler, pick_candidates, pvalues, tail_scale
from tests.rates import assert_level


def z_scores(feature, rng, n_resamples=199):
    engine = Resampler(*feature.shape[:2], n_resamples, rng)
    return engine.z_scores(engine.sums(lambda rows: feature[rows]))


@pytest.mark.parametrize(("n_sims", "n_candidates"), [(8, 5), (200, 2), (100, 32)])
def test_the_maximum_of_heavy_tailed_sums_holds_its_level(n_sims, n_candidates):
    rng = np.random.default_rng(0)
    found = []
    for _ in range(400):
        feature = rng.lognormal(sigma=2, size=(n_sims, n_candidates, 3))
        largest = np.abs(z_scores(feature, rng)).max(axis=1)
        found.append(pvalues(largest[0], largest))
    assert_level(np.array(found))


def test_a_shift_gives_the_z_score_of_the_normal_law():
    rng = np.random.default_rng(0)
    feature = rng.normal(size=(400, 32, 200))
    feature[:, 0] += 0.2
    z = z_scores(feature, rng)
    assert z[0].mean() == pytest.approx(0.2 * np.sqrt(400), abs=0.35)
    assert z[1:].std() == pytest.approx(1, abs=0.05)


def test_identical_candidates_give_a_pvalue_of_one():
    z = z_scores(np.ones((8, 4, 1)), np.random.default_rng(0))
    assert pvalues(z[0], z) == 1


def test_candidates_are_distinct_and_start_with_the_truth():
    picks = pick_candidates(50, 40, 32, np.random.default_rng(0))
    assert not picks[:, 0].any()
    assert all(len(set(row)) == 32 for row in picks)
    assert picks.max() == 39


def test_tail_scale_recovers_the_tail_of_a_chi_squared_law():
    origin, unit = tail_scale(np.random.default_rng(0).chisquare(2, 20_000))
    assert (15 - origin) / unit == pytest.approx(-chi2.logsf(15, 2), rel=0.08)


def test_nan_and_infinity_never_give_a_pvalue_of_zero():
    statistics = np.array([np.inf, 1, np.inf, 2])
    assert pvalues(statistics[0], statistics) == 0.5
    statistics[0] = np.nan
    with pytest.raises(FloatingPointError, match="NaN"):
        pvalues(statistics[0], statistics)


def test_every_ordered_choice_of_candidates_is_equally_likely():
    picks = pick_candidates(24_000, 5, 4, np.random.default_rng(0))
    choices, counts = np.unique(picks[:, 1:], axis=0, return_counts=True)
    assert choices.tolist() == [list(p) for p in permutations(range(1, 5), 3)]
    assert np.abs(counts - 1000).max() < 4.5 * 1000**0.5


def test_screening_agrees_with_plain_z_scores_where_they_reject():
    rng = np.random.default_rng(0)
    light, heavy = rng.normal(size=(200, 32, 50)), rng.random((200, 32, 50)) < 0.03
    feature = np.dstack([light, heavy, 0 * light])
    feature[:, 0, 50:100] = np.arange(200)[:, None] < 23
    engine = Resampler(200, 32, 99, rng)
    sums = engine.sums(lambda rows: feature[rows])
    plain, screened = engine.z_scores(sums), engine.screening_z_scores(sums)
    assert np.quantile(np.abs(screened - plain)[:, :50], 0.8) < 0.005
    assert np.all(plain[0, 50:100] > 4)
    np.testing.assert_allclose(screened[0, 50:100], plain[0, 50:100], rtol=0.1)
    assert not screened[:, 100:].any()


def test_screening_holds_the_largest_z_score_that_can_occur():
    engine = Resampler(32, 32, 99, np.random.default_rng(0))
    sums = np.zeros((32, 32, 1))
    sums[:, 0] = 1
    z = engine.screening_z_scores(sums)[:, 0]
    assert z[0] == z.max() > 15


def test_tiled_products_are_the_products():
    rng = np.random.default_rng(0)
    engine = Resampler(45, 32, 9, rng)  # Groups of unequal sizes.
    right, tile = rng.normal(size=(45, 32, 7)), (slice(1, 3), slice(2, 7))
    for left in (rng.normal(size=(45, 32, 4)), rng.normal(size=(45, 4))):
        (found,) = engine.tiled_products(left, right, [tile])
        np.testing.assert_allclose(found, engine.products(left, right)[..., *tile])
