import re
import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.special import log_softmax, logsumexp
from scipy.stats import kurtosis

from skcalib import diagnose
from skcalib._core.resampling import Resampler, pvalues
from skcalib.diagnostics._measure.covariates import covariates, reduce_data
from skcalib.diagnostics._measure.features import measure
from skcalib.diagnostics._measure.views import gap_depths, learn_views, pursue
from skcalib.diagnostics._prepare.inputs import prepare
from skcalib.diagnostics._test.evidence import Tally
from skcalib.diagnostics._test.learned import BayesFactor, add_learned, add_views
from skcalib.diagnostics._test.verdict import Examiner
from tests.diagnostics.cases import exact, from_proposal
from tests.rates import assert_level

FAULTS = runpy.run_path(
    Path(__file__).parents[2] / "examples/benchmarks/_rare_faults.py"
)["TUNED"]


def pooled(X, y, rng, **given):
    members = prepare(
        X, y, thin="auto", parameter_names=None, random_state=rng, **given
    )
    return Examiner(0.05, 0).gather(members, {}, rng, None)[0], members.names


def learned_pvalue(X, y, data, rng, **given):
    pool, names = pooled(X, y, rng, **given)
    features, reduced = measure(pool), reduce_data(data, None, len(y))
    found = covariates(reduced, features.mean, features.sd, names)
    tally = Tally(Resampler(len(y), pool.n_candidates, 99, rng))
    add_learned(tally, pool, features, reduced, found, rng)
    strength = tally.evidence[0].strength
    return pvalues(strength[0], strength)


def resampled(rng):
    X, y, data = exact("normal", rng, n_draws=60)
    picks = rng.integers(60, size=(len(y), 60, 1))
    return np.take_along_axis(X, picks, axis=1), y, data


def chain(rng):
    data, z = rng.normal(size=(60, 2)), rng.normal(size=(60, 300, 2))
    for step in range(1, 300):
        z[:, step] = 0.8 * z[:, step - 1] + 0.6 * z[:, step]
    return data[:, None] + z, data + rng.normal(size=data.shape), data


@pytest.mark.exhaustive
@pytest.mark.slow
@pytest.mark.parametrize("law", ["skewed", "coins", "bimodal", resampled, chain, None])
def test_it_holds_its_level_alone(law):
    found = []
    for rng in np.random.default_rng(0).spawn(100):
        if law is None:
            X, y, data, log_ratio = from_proposal(rng)
            found.append(learned_pvalue(X, y, data, rng, log_ratio=log_ratio))
        else:
            case = law(rng) if callable(law) else exact(law, rng)
            found.append(learned_pvalue(*case, rng))
    assert_level(np.array(found))


@pytest.mark.parametrize("law", ["skewed", "coins", "bimodal"])
def test_the_views_cannot_tell_which_member_is_the_truth(law):
    rng = np.random.default_rng(0)
    pool, _ = pooled(*exact(law, rng, 200)[:2], rng)
    order = rng.permutation(pool.n_candidates)
    shuffled = replace(pool, values=pool.values[:, order])

    one, other = (learn_views(p, np.random.default_rng(1)) for p in (pool, shuffled))

    np.testing.assert_allclose(one.directions, other.directions, atol=1e-3)
    for name in ("errors", "radius", "gaps"):
        first, second = getattr(one, name), getattr(other, name)
        np.testing.assert_allclose(first[:, order], second, atol=2e-3)


def test_the_bayes_factor_is_the_mean_likelihood_ratio_of_the_softmax():
    rng = np.random.default_rng(0)
    feature, prior = rng.normal(size=(50, 8, 3)), np.array([0.5, 0.3, 0.2])
    feature[:, 0, 1] += 1
    engine = Resampler(50, 8, 9, rng)
    factor = BayesFactor(engine)

    factor.add(
        engine.sums(lambda rows: feature[rows]),
        (-1, 1),
        lambda slope: np.log(np.exp(slope * feature).mean(axis=1)).sum(axis=0),
        prior,
        int,
    )

    logits = np.multiply.outer(feature, [-1, 1])
    ratios = np.sum(log_softmax(logits, axis=1)[:, 0] + np.log(8), axis=0)
    expected = logsumexp(ratios, b=prior[:, None] / 2)
    assert factor.log_value[0] == pytest.approx(expected, abs=1e-3)
    assert factor.best[1]() == 1


def test_the_bayes_factor_has_mean_one_if_any_member_may_be_the_truth():
    rng = np.random.default_rng(0)
    pool, _ = pooled(*exact("skewed", rng, 10, 3, 1)[:2], rng)
    factor = BayesFactor(Resampler(10, 4, 50_000, rng))

    add_views(factor, learn_views(pool, rng))

    assert np.exp(factor.log_value).mean() == pytest.approx(1, abs=0.05)


def test_pursuit_finds_a_hidden_direction():
    rng = np.random.default_rng(0)
    z = rng.normal(size=(20_000, 10))
    z[:, 0] = rng.choice([-0.9, 0.9], len(z)) + 0.436 * z[:, 0]
    points = (z @ np.linalg.qr(rng.normal(size=(10, 10)))[0]).astype(np.float32)

    along = points @ pursue(points).T

    assert kurtosis(along).min() == pytest.approx(kurtosis(z[:, 0]), abs=0.05)


def test_a_gap_is_deep_between_modes_and_not_in_a_tail():
    values = np.r_[0, 20, np.linspace(-6, -4, 19), np.linspace(4, 6, 19)]
    depths = gap_depths(values[None, :, None], 3)[0, :, 0]
    np.testing.assert_allclose(depths, [4 + 2 / 18, 0, 0], atol=1e-3)


def first_finding(fault):
    case = FAULTS[fault](np.random.default_rng(0), n_sims=1000, n_draws=60)
    return diagnose(case.draws, case.theta, data=case.data, random_state=0).findings[0]


def test_wild_draws_are_counted():
    finding = first_finding("wild draws")
    assert finding.kind == "shape"
    assert "from their fit's centre" in finding.effect
    # 2% were planted, and a region may hold some of them or a little more.
    assert finding.high < finding.expected
    assert 0.01 < finding.expected < 0.035


@pytest.mark.slow
def test_a_cut_tail_is_given_its_direction():
    finding = first_finding("joint tail cut")
    assert "above their fit's centre in theta[2] - 0." in finding.effect
    assert finding.low > finding.expected


@pytest.mark.slow
def test_a_bridge_is_named():
    finding = first_finding("bridge between modes")
    assert "between modes" in finding.effect
    assert set(finding.parameters) <= {"theta[0]", "theta[1]"}


def test_a_bias_at_outlying_data_is_placed_and_sized():
    rng = np.random.default_rng(0)
    data = rng.normal(size=(400, 6))
    outlying = np.argsort(-np.sum(data**2, axis=1))[:12]
    X = data[:, None, :2] + rng.normal(size=(400, 60, 2))
    X[outlying, :, 1] += 2.5
    y = data[:, :2] + rng.normal(size=(400, 2))

    (finding,) = diagnose(X, y, data=data, random_state=0).findings

    assert (finding.kind, finding.parameters) == ("data_dependent", ["theta[1]"])
    size = re.search(r"the (\d+) simulations whose data lie farthest", finding.effect)
    # A larger subgroup dilutes the same total.
    assert finding.estimate * int(size[1]) == pytest.approx(12 * 2.5, abs=16)
