"""A wrapped sampler: its draws, its density, and the scorers that use them."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.integrate import cumulative_trapezoid, trapezoid
from sklearn import config_context
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import BayesianRidge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skcalib import (
    CoverageCalibrator,
    CoverageTest,
    DensityCalibrator,
    EnergyScorer,
    LogProbScorer,
    PosteriorSampler,
    ScoringRuleCalibrator,
)
from skcalib.inference import NPE, RejectionABC
from tests.constrained import CIRCLE, names_of, sample
from tests.posteriors import gaussian

pytestmark = pytest.mark.filterwarnings("ignore::skcalib.calibration.CorrectionWarning")
SD = np.sqrt(0.5)
EXACT = -np.log(2 * np.pi * np.e * SD**2)  # The exact posterior's mean log density.
OBSERVED = np.array([0.6, -1.0])


def sampler(data, rng, n_draws=100):
    """Half as wide as the posterior of `gaussian`, and one sd off."""
    return data / 2 + SD * (1 + 0.5 * rng.normal(size=(n_draws, len(data))))


def density(theta, observed):
    return stats.norm.logpdf(theta, observed / 2 + SD, SD / 2).sum(axis=1)


def fit(X, y, data=None, **settings):
    settings = {"penalty": 0, "random_state": 0} | settings
    return ScoringRuleCalibrator(**settings).fit(X, y, data=data)


@pytest.fixture(scope="module")
def sims():
    return gaussian(0, 1500, 30, shift=1, scale=0.5)


@pytest.fixture(scope="module")
def calibrator(sims):
    return fit(*sims[:2], parameter_names=["a", "b"])


def assert_agree(posterior, observed, axes, *, complete=lambda x: x, n_draws=10_000):
    """By quadrature the mass is 1, and each marginal is the law of the draws."""
    grid = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    values = posterior.log_prob(complete(grid.reshape(-1, len(axes))), observed)
    values = np.exp(values).reshape(grid.shape[:-1])
    draws = posterior.sample(observed, n_draws, random_state=0).reshape(n_draws, -1)
    for j, axis in enumerate(axes):
        marginal = (
            values if len(axes) == 1 else trapezoid(values, axes[1 - j], axis=1 - j)
        )
        cdf = cumulative_trapezoid(marginal, axis, initial=0)
        assert cdf[-1] == pytest.approx(1, abs=5e-3)
        assert stats.kstest(np.interp(draws[:, j], axis, cdf), "uniform").pvalue > 1e-4


def distorted(law, n_params, *, n_sims=400):
    """Return simulations whose truths, ``law(z)``, are wider, moved and correlated."""
    rng = np.random.default_rng(0)
    z = rng.normal(size=(n_sims, 21, n_params))
    truth = 0.4 + 1.3 * z[:, 0] + 0.5 * z[:, 0, ::-1]
    return law(z[:, 1:]), law(truth)


@pytest.mark.parametrize("family", ["shift", "diagonal", "affine", "cholesky"])
def test_the_density_is_that_of_the_draws(family):
    calibrator = fit(*distorted(lambda z: z, 2), family=family)
    # So few pilot draws would show, if draws and density took different centres.
    posterior = calibrator.wrap(sampler, log_prob=density, n_pilot=50)
    assert_agree(posterior, OBSERVED, [np.linspace(-5, 6, 150)] * 2)


def test_the_conditional_density_follows_the_data():
    rng = np.random.default_rng(0)
    data = rng.uniform(-1, 1, (1000, 1))
    theta = data + np.exp(data / 2) * rng.normal(size=data.shape)
    X = rng.normal(size=(1000, 20, 1))
    posterior = fit(X, theta, data, family="conditional", penalty="auto").wrap(
        lambda data, rng: rng.normal(size=500),
        log_prob=lambda theta, observed: stats.norm.logpdf(theta),
    )
    for x in (-0.7, 0.7):
        assert_agree(posterior, [x], [np.linspace(-9, 9, 500)])
        draws = posterior.sample([x], 4000, random_state=0)
        assert_allclose([draws.mean(), draws.std()], [x, np.exp(x / 2)], atol=0.25)


def test_bounds_enter_by_their_jacobian():
    laws = stats.beta(6, 8, loc=-1, scale=3), stats.gamma(9, scale=0.1)

    def law(z):
        return np.stack(
            [f.ppf(stats.norm.cdf(z[..., j])) for j, f in enumerate(laws)], -1
        )

    posterior = fit(*distorted(law, 2), bounds=[(-1, 2), (0, None)]).wrap(
        lambda data, rng: law(rng.normal(size=(2000, 2))),
        log_prob=lambda t, _: laws[0].logpdf(t[:, 0]) + laws[1].logpdf(t[:, 1]),
    )
    assert_agree(posterior, 0.0, [np.linspace(-1, 2, 150), np.linspace(0, 7, 300)])
    outside = [[-1.1, 1], [2, 1], [0, -1], [0, 0], [0, 1e300]]
    assert np.all(posterior.log_prob(outside, 0.0)[:4] == -np.inf)


def test_a_simplex_has_the_density_of_all_shares_but_the_last():
    rng, law = np.random.default_rng(0), stats.dirichlet([20, 30, 25])
    X, y = law.rvs((400, 20), rng), rng.dirichlet([8, 6, 9], 400)
    posterior = fit(X, y, constraints="simplex").wrap(
        lambda data, rng: law.rvs(2000, rng), log_prob=lambda t, _: law.logpdf(t.T)
    )

    def complete(points):
        return np.c_[points, 1 - points.sum(axis=1)]

    assert_agree(posterior, 0.0, [np.linspace(0, 1, 150)] * 2, complete=complete)
    assert posterior.log_prob([0.3, 0.3, 0.3], 0.0) == -np.inf


@pytest.mark.parametrize(
    "kind", ["ordered", "correlation", "corr_cholesky", "covariance"]
)
def test_the_jacobian_of_a_constraint_is_that_of_finite_differences(kind):
    X, y = distorted(lambda z: sample(kind, z), 6, n_sims=60)
    calibrator = fit(
        X, y, constraints=kind, parameter_names=names_of(kind), family="diagonal"
    )
    places = calibrator._constraints.blocks[0].kind.places
    z = np.random.default_rng(1).normal(size=6) + np.vstack(
        [np.zeros(6), 1e-6 * np.eye(6)[: len(places)]]
    )
    given = sample(kind, z)
    moved = calibrator._correct_about(given[None], X[:1], None)[0]
    before, after = (
        np.linalg.slogdet((v[1:] - v[0])[:, places])[1] for v in (given, moved)
    )

    def given_log_prob(theta):
        return theta.sum(axis=1)

    found = calibrator._log_density(moved[:1], X[0], None, given_log_prob)
    assert found == pytest.approx(given[0].sum() + before - after, abs=1e-4)


@pytest.mark.parametrize("scale", [0.6, 2.5])
def test_a_circle_sums_over_the_turns_that_meet(scale):
    rng, kappa = np.random.default_rng(0), 1.5

    def draw(rng, *shape):
        return np.stack(
            [rng.vonmises(0.3, kappa, shape) % CIRCLE[2], rng.normal(size=shape)], -1
        )

    calibrator = fit(draw(rng, 50, 20), draw(rng, 50), constraints={0: CIRCLE})
    matrix = np.array([[scale, 0.7], [0.2, 1]])
    calibrator._correction = calibrator._correction._replace(matrix=matrix)
    posterior = calibrator.wrap(
        lambda data, rng: draw(rng, 2000),
        log_prob=lambda t, _: (
            stats.vonmises.logpdf(t[:, 0], kappa, 0.3) + stats.norm.logpdf(t[:, 1])
        ),
    )
    assert_agree(
        posterior, 0.0, [np.linspace(0, 2 * np.pi, 200), np.linspace(-6, 6, 120)]
    )


def test_a_parameter_that_the_data_fix_is_left_out_of_the_density():
    X, y, _ = gaussian(0, 200, 20, 1, shift=1, scale=0.5)
    X, y = np.insert(X, 1, 3.0, axis=2), np.insert(y, 1, 3.0, axis=1)
    posterior = fit(X, y).wrap(
        lambda data, rng: np.insert(sampler(data, rng, 2000), 1, 3.0, axis=1),
        log_prob=lambda theta, observed: density(theta[:, :1], observed),
    )
    axes = [np.linspace(-5, 5, 300)]
    assert_agree(
        posterior, OBSERVED[:1], axes, complete=lambda x: np.insert(x, 1, 3, axis=1)
    )
    assert posterior.log_prob([0, 3.1], OBSERVED[:1]) == -np.inf


@pytest.mark.parametrize("log_prob", [None, density])
def test_single_draws_have_the_corrected_spread(calibrator, log_prob):
    posterior = calibrator.wrap(
        lambda x, rng: sampler(x, rng, 25), log_prob=log_prob, random_state=0
    )
    draws = np.concatenate([posterior.sample(OBSERVED, 1) for _ in range(300)])
    assert_allclose(draws.mean(axis=0), OBSERVED / 2, atol=0.2)
    assert_allclose(draws.std(axis=0), SD, rtol=0.2)


def test_runs_that_disagree_are_corrected_each_on_its_own(calibrator):
    def jittery(data, rng):
        return sampler(data, rng) + SD * rng.normal(size=2)

    # Pooled, their disagreement would be doubled too, for an sd of 2.2.
    draws = calibrator.wrap(jittery).sample(OBSERVED, 20_000, random_state=0)
    assert_allclose(draws.std(axis=0) / SD, np.sqrt(2), rtol=0.15)


def test_seeds_copies_and_refits(sims):
    calibrator = fit(sims[0][:100], sims[1][:100])
    first, second = (calibrator.wrap(sampler, log_prob=density) for _ in range(2))
    value = first.log_prob([0.1, 0.2], OBSERVED)
    first.log_prob([0.1, 0.2], -OBSERVED)
    calibrator.fit(2 * sims[0][:100], sims[1][:100])

    for posterior in first, second, pickle.loads(pickle.dumps(first)):
        assert posterior.log_prob([0.1, 0.2], OBSERVED) == value
    assert not np.array_equal(first.sample(OBSERVED, 3), first.sample(OBSERVED, 3))
    assert_array_equal(
        *(p.sample(OBSERVED, 3, random_state=1) for p in (first, second))
    )
    assert_array_equal(
        *(calibrator.wrap(sampler, random_state=1).sample(OBSERVED, 3) for _ in "ab")
    )


@pytest.mark.parametrize("container", [dict, pd.DataFrame])
def test_labels_are_matched_and_kept(calibrator, container):
    def labelled(data, rng):
        a, b = sampler(np.array([data["u"], data["v"]]), rng).T
        return container({"b": b, "derived": a + b, "a": a})

    def log_prob(theta, observed):
        return density(theta, np.array([observed["u"], observed["v"]]))

    plain = calibrator.wrap(sampler, log_prob=density)
    posterior, observed = (
        calibrator.wrap(labelled, log_prob=log_prob),
        {"v": -1.0, "u": 0.6},
    )
    expected = plain.sample(OBSERVED, 7, random_state=0)
    draws = posterior.sample(observed, 7, random_state=0)

    assert type(draws) is container and list(draws) == ["b", "a"]
    assert_allclose(np.c_[draws["a"], draws["b"]], expected)
    assert_allclose(
        posterior.log_prob(draws, observed), plain.log_prob(expected, OBSERVED)
    )
    for point in {"b": 0.2, "a": 0.1}, pd.Series({"b": 0.2, "a": 0.1}):
        assert posterior.log_prob(point, observed) == plain.log_prob(
            [0.1, 0.2], OBSERVED
        )
    with pytest.raises(ValueError, match="'b'"):
        posterior.log_prob({"a": [0.1], "c": [0.2]}, observed)

    _, theta, data = gaussian(1, 30)
    X, y = (
        container({"v": data[:, 1], "u": data[:, 0]}),
        {"b": theta[:, 1], "a": theta[:, 0]},
    )
    assert LogProbScorer()(posterior, X, y) == pytest.approx(
        LogProbScorer()(plain, data, theta)
    )


def test_arrays_and_datasets_keep_their_shapes():
    xarray = pytest.importorskip("xarray")
    X, y, _ = gaussian(0, 50, 10, 5)
    calibrator = fit(X, {"s": y[:, 0], "m": y[:, 1:].reshape(-1, 2, 2)}, family="shift")

    def arrays(data, rng):
        return {
            "m": np.arange(1, 5).reshape(2, 2) * 10 + rng.random((60, 2, 2)),
            "s": rng.random(60),
        }

    def dataset(data, rng):
        m, s = arrays(data, rng).values()
        m = ("chain", "draw", "i", "j"), m.reshape(2, 30, 2, 2)
        return xarray.Dataset({"m": m, "s": (m[0][:2], s.reshape(2, 30))})

    draws = calibrator.wrap(arrays).sample(0.0, 3)
    assert_allclose(draws["m"], np.tile([[10, 20], [30, 40]], (3, 1, 1)), atol=2)
    draws = calibrator.wrap(dataset).sample(0.0, 3)
    assert_allclose(draws["m"], np.tile([[10, 20], [30, 40]], (1, 3, 1, 1)), atol=2)
    assert draws["m"].dims == ("chain", "draw", "i", "j")


def test_scorers_take_a_wrapped_posterior(calibrator):
    _, theta, data = gaussian(1, 150)
    posterior = calibrator.wrap(sampler, log_prob=density, n_pilot=200)
    exact = stats.norm.logpdf(theta, data / 2, SD).sum(axis=1).mean()

    assert LogProbScorer()(posterior, data, theta) == pytest.approx(exact, abs=0.1)
    assert (
        CoverageTest("hpd", n_draws=50, random_state=0)(posterior, data, theta) > -0.1
    )
    assert EnergyScorer(random_state=0)(posterior, data, theta) > -0.75


@pytest.mark.parametrize("n_calibrators", [1, 2])
def test_scorers_take_a_pipeline_that_ends_in_calibrators(n_calibrators):
    _, theta, data = gaussian(1, 650)
    step = PosteriorSampler(
        sampler, log_density=lambda x, t: density(t, x), random_state=0
    )
    calibrators = [
        ScoringRuleCalibrator(family=family, random_state=0)
        for family in ["shift", "diagonal"][-n_calibrators:]
    ]
    pipeline = make_pipeline(step, *calibrators).fit(data[150:], theta[150:])
    data, theta = data[:150], theta[:150]
    exact = stats.norm.logpdf(theta, data / 2, SD).sum(axis=1).mean()

    assert LogProbScorer()(pipeline, data, theta) == pytest.approx(exact, abs=0.1)
    scorer = CoverageTest("hpd", random_state=0)
    assert scorer(step, data, theta) < -0.3 < -0.1 < scorer(pipeline, data, theta)


def test_a_fitted_pipeline_is_a_sampler():
    _, theta, data = gaussian(0, 300)
    X, y = (
        pd.DataFrame(data, columns=["u", "v"]),
        pd.DataFrame(theta, columns=["a", "b"]),
    )
    step = PosteriorSampler(BayesianRidge(), n_draws=20, cv=2, random_state=0)
    last = ScoringRuleCalibrator(penalty=0, random_state=0)
    with config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(StandardScaler(), step, last).fit(X, y)
    posterior = last.wrap(pipeline[:-1])

    assert_agree(posterior, X.iloc[0], [np.linspace(-5, 5, 100)] * 2)
    with pytest.raises(TypeError, match="steps before it"):
        last.wrap(pipeline)
    with pytest.raises(ValueError, match="same order"):
        last.wrap(RejectionABC().fit(X, y[["b", "a"]]))
    abc = last.wrap(RejectionABC().fit(X, y))
    for observed in {"v": -3, "u": 3}, pd.DataFrame({"v": [-3], "u": [3]}):
        assert_array_equal(np.sign(abc.sample(observed, 300).mean(axis=0)), [1, -1])


@pytest.mark.peers
@pytest.mark.parametrize("log_prob", [None, density])
def test_a_learned_density_is_that_of_its_draws(sims, log_prob):
    X, y, _ = sims
    calibrator = DensityCalibrator(random_state=0).fit(X[200:], y[200:])
    posterior = calibrator.wrap(sampler, log_prob=log_prob)

    assert_agree(posterior, OBSERVED, [np.linspace(-8, 8, 200)] * 2)
    assert len(np.unique(posterior.sample(OBSERVED, 5000), axis=0)) == 5000
    score = LogProbScorer()(calibrator, X[:200], y[:200])
    assert score == pytest.approx(EXACT, abs=0.4)


class Shift:
    def n_coefficients(self, n_params):
        return n_params

    def apply(self, coef, draws, centre, data):
        return draws + coef


@pytest.mark.parametrize(
    ("calibrator", "cause"),
    [
        (CoverageCalibrator(), "by its rank"),
        (ScoringRuleCalibrator(family=Shift()), "Shift is your own"),
        (ScoringRuleCalibrator(constraints={0: (np.arcsinh, np.sinh)}), "pair of func"),
        (
            ScoringRuleCalibrator(constraints={0: ("periodic", 0, 50)}),
            "leave its range",
        ),
        (ScoringRuleCalibrator(), "whole numbers"),
        (ScoringRuleCalibrator(), "no normalised density"),
    ],
)
def test_without_a_density_there_are_draws_and_a_reason(calibrator, cause):
    X, y, _ = gaussian(0, 60, 10, shift=1, scale=0.5)
    keep = np.round if cause == "whole numbers" else np.asarray
    log_prob = None if cause.startswith("no ") else density
    posterior = calibrator.fit(keep(X), keep(y)).wrap(
        lambda data, rng: keep(sampler(data, rng)), log_prob=log_prob
    )
    assert posterior.sample(-OBSERVED, 1).shape == (1, 2)
    with pytest.raises(TypeError, match=cause):
        posterior.log_prob([0, 0], -OBSERVED)


def test_a_warning_of_transform_points_at_its_caller(calibrator):
    with pytest.warns(UserWarning, match="outside") as caught:
        calibrator.transform(np.array([[-2.5, 0], [2.5, 1]]))
    assert caught[0].filename == __file__


def test_bad_input_is_named(calibrator):
    with pytest.raises(NotFittedError):
        ScoringRuleCalibrator().wrap(sampler)
    with pytest.raises(TypeError, match="use transform"):
        calibrator.wrap(np.zeros((5, 2)))
    with pytest.raises(TypeError, match="in that order"):
        calibrator.wrap(sampler, log_prob=lambda data, theta: 0)
    with pytest.raises(ValueError, match="same 100 draws twice"):
        calibrator.wrap(lambda x, _: sampler(x, np.random.default_rng(0))).sample(
            OBSERVED
        )
    with pytest.raises(ValueError, match="n_draws"):
        calibrator.wrap(sampler).sample(OBSERVED, 0)
    with pytest.raises(ValueError, match="parameter"):
        calibrator.wrap(sampler).sample(np.zeros(3))
    with pytest.raises(ValueError, match=r"theta must be \(m, 2\)"):
        calibrator.wrap(sampler, log_prob=density).log_prob(np.zeros(3), OBSERVED)
    for wrong, message in (np.nan, "is NaN"), (np.ones(2), "Sum it"):
        posterior = calibrator.wrap(
            sampler, log_prob=lambda t, x, w=wrong: t[:, :1] * w
        )
        with pytest.raises(ValueError, match=message):
            posterior.log_prob([0, 0], OBSERVED)


def boxed(n_sims):
    rng = np.random.default_rng(0)
    theta = rng.uniform(-1, 1, (n_sims, 2))
    return theta + 0.5 * rng.normal(size=theta.shape), theta


@pytest.mark.peers
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["sbi", "skcalib"])
def test_a_network_that_leaks_past_the_prior_is_normalised(kind, tmp_path, monkeypatch):
    data, theta = boxed(600)
    if kind == "sbi":
        torch = pytest.importorskip("torch")
        from sbi import inference, utils

        monkeypatch.chdir(tmp_path)
        torch.manual_seed(0)
        trainer = inference.NPE(utils.BoxUniform(-torch.ones(2), torch.ones(2)), "mdn")
        trainer.append_simulations(
            *(torch.tensor(v[:300]).float() for v in (theta, data))
        )
        trainer.train(max_num_epochs=3)
        network = trainer.build_posterior()
        step = PosteriorSampler(network, n_draws=30, random_state=0)
    else:
        network = step = NPE(
            prior=[stats.uniform(-1, 2)] * 2,
            network="mdn",
            max_epochs=3,
            n_draws=30,
            random_state=0,
        ).fit(data[:300], theta[:300])
    calibrator = fit(step.transform(data[300:]), theta[300:], bounds=[(-1, 1)] * 2)
    posterior, observed = calibrator.wrap(network), np.array([0.9, -0.8])

    z = np.linspace(-12, 12, 200)
    grid = np.stack(np.meshgrid(z, z), axis=-1).reshape(-1, 2)
    points = np.tanh(grid / 2)
    values = posterior.log_prob(points, observed)
    mass = np.exp(values) * np.prod((1 - points**2) / 2 * (z[1] - z[0]), axis=1)
    assert mass.sum() == pytest.approx(1, abs=0.06)  # The leak is itself estimated.
    draws = posterior.sample(observed, 5000, random_state=0)
    assert_allclose(mass @ points / mass.sum(), draws.mean(axis=0), atol=0.03)
    assert_array_equal(values, calibrator.wrap(network).log_prob(points, observed))
    pipeline = make_pipeline(step, calibrator)
    assert LogProbScorer()(pipeline, data[:40], theta[:40]) > -np.log(4) - 0.3
