"""The proposals of `calibrate`, and the weights that undo them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import softmax

from skcalib import ScoringRuleCalibrator, simulate
from skcalib._core.weights import effective_size
from skcalib.calibration._calibrate.proposals import around_posterior
from skcalib.calibration._calibrate.space import Space
from skcalib.calibration._calibrate.steering import stabilized
from skcalib.interop._priors import as_prior
from tests.calibration.normal_model import NormalModel

FAULTY = NormalModel(bias=3, width=0.5)
TIED = stats.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]])


@pytest.mark.parametrize(
    ("prior", "centre", "parameters"),
    [
        ([stats.expon(), stats.beta(2, 3)], [1, 0.4], None),
        ([stats.norm(), stats.uniform(-1, 3)], [0.3, 1], [1]),
        (TIED, [0.2, 0.4], [0]),
        (lambda rng: np.sort(rng.random(2)), [0.3, 0.7], None),
        ([stats.poisson(3), stats.norm()], [3, 0], None),
    ],
)
def test_log_ratio_turns_the_proposal_back_into_the_prior(prior, centre, parameters):
    rng = np.random.default_rng(0)
    space = Space(as_prior(prior), None, None, parameters)
    pool = space.prior.sample(20_000, rng)

    def window(theta):
        return np.exp(-np.sum(((theta - centre) / pool.std(axis=0)) ** 2, axis=1) * 8)

    draws = rng.choice(pool, 500, p=window(pool) / window(pool).sum())
    proposal = around_posterior(space, draws, 3.0, "normal")
    theta = proposal.sample(10_000, rng)

    assert proposal.exact
    weight = np.exp(-proposal.log_ratio(theta)) * window(theta) ** 2
    for power in (1, 2):
        moments = [
            np.average(((x - centre) / draws.std(axis=0).clip(0.01)) ** power, 0, w)
            for x, w in [(theta, weight), (pool, window(pool) ** 2)]
        ]
        assert_allclose(*moments, atol=0.08)


def test_log_ratio_makes_exact_draws_exchangeable_with_the_truth():
    sims = NormalModel(prior_sd=2).calibrate(n_simulations=2000, inflate=1).simulations
    share = softmax(sims.log_ratio, axis=1)
    below = sims.draws[..., 0] < sims.theta
    rank = np.sum(share[:, 1:] * below, axis=1)
    rank += np.random.default_rng(0).random(2000) * share[:, 0]

    assert stats.kstest(rank, "uniform").pvalue > 1e-4
    assert stats.kstest(below.mean(axis=1), "uniform").pvalue < 1e-4


def test_stabilized_weights_keep_the_effective_size_that_theory_gives():
    # With a flat prior and inflation c, they keep (1 - 1 / c^2)^d of it.
    rng = np.random.default_rng(0)
    theta = rng.normal(0, 2, (4000, 1, 3))
    draws = rng.normal(theta) + rng.normal(size=(4000, 200, 3))
    log_ratio = -np.sum(np.hstack([theta, draws]) ** 2, axis=2) / 8

    weight = np.exp(stabilized(log_ratio))

    assert effective_size(weight) / 4000 == pytest.approx(0.75**3, abs=0.06)


def test_the_draws_proposal_inflates_the_draws_themselves():
    result = FAULTY.calibrate(proposal="draws", inflate=2, n_rounds=1, weights="unit")
    draws, sims = result.observed_draws[:, 0], result.simulations

    inflated = draws.mean() + 2 * (draws - draws.mean())
    assert np.abs(sims.theta - inflated).min(axis=1).max() < 1e-9
    assert sims.log_ratio is None


def test_the_normal_proposal_is_never_wider_than_the_prior():
    result = NormalModel(prior_sd=1).calibrate(n_simulations=400, n_rounds=1)
    assert result.simulations.theta.std() == pytest.approx(1, abs=0.15)


def test_a_given_proposal_is_matched_by_name_and_has_exact_weights():
    proposal = {"b": stats.norm(1, 9), "a": stats.uniform(-20, 45)}
    model = NormalModel(n_params=2, bias=3)
    result = model.calibrate(proposal=proposal, weights="raw")
    a, b = result.simulations.theta.T

    expected = np.prod(stats.norm(0, 20).pdf([a, b]), axis=0) / proposal["b"].pdf(b)
    assert result.round_sizes == [100]
    assert_allclose(result.simulations.sample_weight, expected / expected.mean())


def test_the_prior_as_proposal_needs_no_weights():
    prior = FAULTY.prior
    for proposal in ("prior", prior):
        sims = FAULTY.calibrate(prior=prior, proposal=proposal).simulations
        assert_allclose(sims.sample_weight, 1)
        assert_array_equal(sims.log_ratio, 0)


def test_simulate_takes_the_last_proposal():
    result = FAULTY.calibrate(n_rounds=1)
    fresh = simulate(
        FAULTY.prior,
        FAULTY.simulator,
        proposal=result.proposal,
        n_simulations=200,
        progress=False,
    )
    both = fresh.theta[:, 0], result.simulations.theta[:, 0]
    assert stats.ks_2samp(*both).pvalue > 1e-6
    expected = np.exp(-result.proposal.log_ratio(fresh.theta))
    assert_allclose(fresh.sample_weight, expected / expected.mean())


@pytest.mark.parametrize("scale", [5, 5000])
@pytest.mark.parametrize("bounds", [None, [(0, None)]])
def test_a_prior_function_never_gives_the_simulator_an_impossible_value(scale, bounds):
    def sampler(counts, rng):  # It counts the data twice.
        return rng.gamma(2 * counts + 1, 1 / (2 + 1 / scale), (300, 1))

    result = NormalModel().calibrate(
        [20],
        prior=lambda rng: rng.exponential(scale),
        simulator=lambda rate, rng: rng.poisson(rate),
        sampler=sampler,
        bounds=bounds,
        n_simulations=300,
    )
    exact = stats.gamma(21, scale=1 / (1 + 1 / scale))
    assert result.draws.mean() == pytest.approx(exact.mean(), abs=0.5 * exact.std())
    assert result.draws.std() == pytest.approx(exact.std(), rel=0.3)


@pytest.mark.parametrize("high", [60, 10**6])
def test_a_discrete_parameter_stays_whole(high):
    result = NormalModel().calibrate(
        [30.0],
        prior=stats.randint(0, high),
        simulator=lambda theta, rng: rng.normal(theta, 2),
        sampler=lambda x, rng: rng.normal(x + 5, 2, (200, 1)).round().clip(0, high - 1),
    )
    for values in (result.draws, result.simulations.theta):
        assert_array_equal(values, values.round())
    assert result.draws.mean() == pytest.approx(30, abs=1.2)


def test_a_correction_that_leaves_a_simplex_is_a_warning():
    with pytest.warns(UserWarning, match="constraints between parameters"):
        result = NormalModel().calibrate(
            [10, 12, 8],
            prior=stats.dirichlet([1, 1, 1]),
            simulator=lambda shares, rng: rng.multinomial(30, shares),
            sampler=lambda counts, rng: rng.dirichlet(9 * counts + 1, 50),
            calibrator=ScoringRuleCalibrator(penalty=0),  # The default holds it back.
            constraints={"theta": None},
        )
    assert_allclose(result.simulations.theta.sum(axis=1), 1)


@pytest.mark.filterwarnings("ignore:The weights have collapsed")
def test_kinds_of_weights_follow_their_definitions():
    def weights(**settings):
        sims = FAULTY.calibrate(n_rounds=1, **settings).simulations
        return sims.sample_weight, sims

    raw, sims = weights(weights="raw")
    assert np.ptp(np.log(raw) + sims.log_ratio[:, 0]) < 1e-9
    for settings, expected in [
        ({"clip": 0}, raw),
        ({"clip": 1}, np.ones(100)),
        ({"weights": "unit"}, np.ones(100)),
        ({"clip": 0.25}, np.minimum(raw, np.exp(np.quantile(np.log(raw), 0.75)))),
        ({"weights": "truncated"}, np.minimum(raw, 10)),
        ({"clip": 0, "stabilizer": lambda x: x**2}, raw * sims.data[:, 0] ** 2),
    ]:
        assert_allclose(weights(**settings)[0], expected / expected.mean())
    ratio = (weights(weights="smoothed")[0] / raw)[np.argsort(raw)]
    assert np.ptp(ratio[:80]) < 1e-9 < np.ptp(ratio[80:])


def test_collapsed_weights_are_a_warning():
    with pytest.warns(UserWarning, match="weights have collapsed"):
        report = NormalModel(n_params=5).calibrate(weights="raw", inflate=2).report
    assert report.effective_size < 27
    assert report.pareto_k > 0.4
    assert "collapsed" in str(report)
