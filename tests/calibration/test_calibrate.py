"""`calibrate` against posteriors that are known, and on what users hold."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.base import clone

from skcalib import CoverageCalibrator, ScoringRuleCalibrator, calibrate, tasks
from tests.calibration.normal_model import NormalModel
from tests.calibration.test_custom import ShiftAndScale

FAULTY = NormalModel(bias=3, width=0.5)
PAIR = NormalModel(n_params=2, bias=3, width=0.5)


def never(first, rng):
    pytest.fail("Nothing may be run before the settings are checked.")


@pytest.mark.parametrize("prior_sd", [1, 20])
@pytest.mark.parametrize(("bias", "width"), [(3, 0.5), (-20, 2)])
def test_the_exact_posterior_is_recovered(prior_sd, bias, width):
    model = NormalModel(2, prior_sd, bias, width, n_draws=500)

    error, spread = model.errors(model.calibrate(n_simulations=400))

    assert_allclose(error, 0, atol=0.35)
    assert_allclose(spread, 1, atol=0.25)


def test_default_weights_keep_the_prior_where_equal_weights_lose_it():
    model = NormalModel(prior_sd=1, n_draws=1000)
    settings = {"n_simulations": 1000, "n_rounds": 1}

    kept = model.calibrate([2.0], **settings)
    lost = model.calibrate([2.0], weights="unit", **settings)

    assert abs(model.errors(kept, 2)[0]) < 0.25
    assert model.errors(lost, 2)[0] > 0.5


def test_a_second_round_removes_the_bias_that_the_published_method_keeps():
    task = tasks.get_task("ou", infer_diffusion=False, n_draws=4000)
    x = task.observations[0]
    exact = task.reference_posterior(x, n_draws=10_000, random_state=0).mean()

    def bias(**settings):
        result = calibrate(
            *(x, task.prior, task.simulator, task.sampler),
            n_simulations=500,
            vectorized=True,
            vectorized_sampler=True,
            progress=False,
            random_state=0,
            **settings,
        )
        return result.draws.mean() - exact

    published = bias(proposal="draws", inflate=2, n_rounds=1, weights="unit")
    assert published == pytest.approx(0.16, abs=0.05)
    assert bias(weights="unit") == pytest.approx(0, abs=0.07)
    assert bias() == pytest.approx(0, abs=0.06)


def test_a_bias_that_changes_quickly_is_corrected_at_the_observation():
    # The data see 0.6 theta and the sampler assumes 1, so the posterior is N(5, 1/6).
    result = NormalModel().calibrate(
        [3.0],
        simulator=lambda theta, rng: rng.normal(0.6 * theta, 0.1),
        sampler=lambda data, rng: rng.normal(data, 0.1, (500, 1)),
        n_simulations=300,
        n_rounds=3,
    )
    assert result.draws.mean() == pytest.approx(5, abs=0.1)
    assert 0.13 < result.draws.std() < 0.22  # The sampler's own is 0.1.


def test_the_result_holds_all_simulations_and_the_map_that_made_its_draws():
    result = PAIR.calibrate(n_rounds=3)
    sims = result.simulations

    assert result.round_sizes == [20, 20, 60]
    assert sims.draws.shape == (100, 100, 2)
    assert result.parameter_names == sims.parameter_names == ["a", "b"]
    assert_array_equal(result.calibrator.transform(result.observed_draws), result.draws)
    assert np.all(np.abs(PAIR.errors(result)[0]) < 0.6)


def test_other_weights_fit_the_simulations_as_they_are():
    result = PAIR.calibrate(clip=0.5)
    sims = result.simulations
    refitted = clone(result.calibrator).fit(sims.draws, sims.theta, sims.sample_weight)
    assert_array_equal(refitted.transform(result.observed_draws), result.draws)


@pytest.mark.parametrize("parameters", ["b", ["b"], [1], -1])
def test_nuisance_is_neither_inflated_nor_corrected(parameters):
    result = PAIR.calibrate(parameters=parameters, n_rounds=1, inflate=3, clip=1)

    assert_array_equal(result.draws[:, 0], result.observed_draws[:, 0])
    assert abs(PAIR.errors(result)[0][1]) < 0.5
    ratio = result.simulations.theta.std(axis=0) / result.observed_draws.std(axis=0)
    assert_allclose(ratio, [1, 3], rtol=0.3)


def test_the_name_of_a_vector_picks_all_its_elements():
    prior = {"v": stats.norm([0, 0], 20), "s": stats.norm(0, 20)}
    result = NormalModel(3, bias=3).calibrate(prior=prior, parameters="v")
    assert result.calibrator.parameter_names_ == ["v[0]", "v[1]"]


def test_results_do_not_depend_on_units():
    unit, origin = np.array([1e6, 1e-6]), np.array([0, 1e-2])
    scaled = PAIR.calibrate(
        prior=[stats.norm(*pair) for pair in zip(origin, 20 * unit, strict=True)],
        simulator=lambda theta, rng: rng.normal((theta - origin) / unit),
        sampler=lambda data, rng: origin + unit * PAIR.sampler(data, rng),
    )
    plain = PAIR.calibrate(simulator=PAIR.simulator, sampler=PAIR.sampler)
    assert_allclose((scaled.draws - origin) / unit, plain.draws, atol=1e-3)


@pytest.mark.parametrize(
    "container",
    [
        lambda draws: {"extra": draws[:, 0], "b": draws[:, 1], "a": draws[:, 0]},
        lambda draws: pd.DataFrame(draws[:, ::-1], columns=["b", "a"]).assign(lp__=0),
        lambda draws: draws.tolist(),
    ],
)
def test_every_container_gives_the_same_draws(container):
    plain = PAIR.calibrate(sampler=PAIR.sampler, n_simulations=30)
    held = PAIR.calibrate(
        [1, 1],
        sampler=lambda data, rng: container(PAIR.sampler(data, rng)),
        observed_draws=container(plain.observed_draws),
        n_simulations=30,
    )
    assert_array_equal(held.draws, plain.draws)


@pytest.mark.parametrize(
    "form",
    [lambda x: {"y": x, "n": 1}, lambda x: pd.Series(x), lambda x: float(x[0])],
)
def test_the_sampler_gets_the_observation_as_the_simulator_returns_data(form):
    def sampler(data, rng):
        assert type(data) is type(form(np.ones(1)))
        return FAULTY.sampler(np.ravel(data["y"] if type(data) is dict else data), rng)

    result = FAULTY.calibrate(
        form(np.ones(1)),
        simulator=lambda theta, rng: form(rng.normal(theta)),
        sampler=sampler,
    )
    assert abs(FAULTY.errors(result)[0]) < 0.6


def test_data_sets_of_unequal_size_and_float32_draws():
    result = FAULTY.calibrate(
        simulator=lambda theta, rng: np.repeat(rng.normal(theta), rng.integers(1, 4)),
        sampler=lambda data, rng: FAULTY.sampler(data[:1], rng).astype(np.float32),
    )
    assert abs(FAULTY.errors(result)[0]) < 0.6
    assert result.report.helped


def test_inputs_and_global_random_state_are_left_alone():
    def careless(data, rng):
        data += 3
        return rng.normal(data, size=(50, 1))

    observed, state = np.ones(1), pickle.dumps(np.random.get_state())  # noqa: NPY002
    FAULTY.calibrate(observed, sampler=careless, random_state=None)
    assert observed == 1
    assert pickle.dumps(np.random.get_state()) == state  # noqa: NPY002


def test_draws_stay_within_the_bounds_of_the_prior():
    def laplace(counts, rng):  # Some of its draws are negative.
        return rng.normal(counts + 4, np.sqrt(counts + 7), (200, 1))

    with pytest.warns(UserWarning, match="outside the prior's support"):
        result = NormalModel().calibrate(
            [2],
            prior=stats.expon(scale=10),
            simulator=lambda rate, rng: rng.poisson(rate),
            sampler=laplace,
        )
    assert min(result.draws.min(), result.simulations.theta.min()) > 0
    assert result.observed_draws.mean() > 5.5
    assert result.draws.mean() == pytest.approx(3 / 1.1, abs=1)


def test_a_constant_parameter_is_left_alone():
    result = FAULTY.calibrate(
        prior=lambda rng: [rng.normal(0, 20), 3.0],
        simulator=lambda theta, rng: rng.normal(theta[:1]),
        sampler=lambda data, rng: np.insert(FAULTY.sampler(data, rng), 1, 3.0, axis=1),
    )
    assert_array_equal(result.draws[:, 1], 3)
    assert abs(FAULTY.errors(result)[0][0]) < 0.6
    assert result.report.helped


@pytest.mark.parametrize(
    "settings",
    [
        {"family": "conditional"},
        {"family": "conditional", "proposal": "prior", "weights": "unit"},
        {"calibrator": ScoringRuleCalibrator(family="diagonal", penalty=0)},
        {"calibrator": CoverageCalibrator()},
    ],
)
def test_other_calibrators(settings):
    model = NormalModel(bias=1.5, width=0.4)
    error, spread = model.errors(model.calibrate(n_simulations=200, **settings))
    assert abs(error) < 0.5
    assert spread == pytest.approx(1, abs=0.35)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_simulations": 9}, "n_simulations, with 2 round.* at least 10"),
        ({"n_rounds": 0}, "n_rounds"),
        ({"inflate": 0}, "inflate"),
        ({"alpha": 1}, "alpha"),
        ({"clip": 1.5}, "clip"),
        ({"clip": 0.5, "weights": "raw"}, "clip applies"),
        ({"weights": "pareto"}, "weights must be one of"),
        ({"proposal": "wide"}, "proposal must be one of"),
        ({"proposal": [stats.norm()] * 2}, "the proposal has 2"),
        ({"proposal": lambda rng: rng.normal(), "weights": "raw"}, "densities"),
        ({"parameters": ["z"]}, r"names from \['a'\]"),
        ({"parameters": [True]}, "parameters must hold"),
        ({"parameters": []}, "empty"),
        ({"bounds": [(0, 1)]}, "outside bounds"),
        ({"family": "cubic"}, "family must be"),
        ({"family": "shift", "calibrator": CoverageCalibrator()}, "not both"),
        ({"family": "conditional", "weights": "unit"}, "proposal's posterior"),
        ({"family": "conditional", "clip": 0.5}, "proposal's posterior"),
        ({"stabilizer": lambda data: -1}, "at least 0"),
        ({"on_error": "skip"}, "on_error"),
        ({"observed_draws": [[1.0], [np.nan]]}, "NaN"),
        ({"observed_draws": [[1.0]]}, "at least 2 draws"),
        ({"observed_draws": [[1.0], [1.0]]}, "nothing to inflate"),
        ({"observed_draws": [[2.0], [3]], "prior": stats.uniform()}, "natural scale"),
    ],
)
def test_mistakes_are_refused_before_anything_is_run(settings, message):
    with pytest.raises(ValueError, match=message):
        FAULTY.calibrate(simulator=never, sampler=never, **settings)


def test_what_would_silently_mislead_a_map_or_a_sampler_is_refused():
    unused = {"simulator": never, "sampler": never}
    with pytest.raises(ValueError, match="With nuisance"):
        PAIR.calibrate(family="conditional", parameters="a", **unused)
    for observed in ({"v": -1, "u": 2}, pd.Series({"v": -1, "u": 2})):
        with pytest.raises(ValueError, match="order of the names"):
            PAIR.calibrate(observed, family="conditional", **unused)
    with pytest.raises(ValueError, match="order of the names"):
        PAIR.calibrate({"v": -1, "u": 2}, vectorized=True, sampler=never)


def replicates(observed):
    return NormalModel().calibrate(
        observed,
        simulator=lambda theta, rng: rng.normal(theta, size=8),
        sampler=lambda data, rng: rng.normal(data[:7].mean(), 0.4, (50, 1)),
    )


def test_an_observation_outside_the_simulations_is_a_warning():
    with pytest.warns(UserWarning, match="extrapolation.* posterior mean of a"):
        result = NormalModel(bias=50).calibrate(n_rounds=1)
    assert "extrapolation" in str(result.report)

    observed = np.random.default_rng(0).normal(size=8)
    with pytest.warns(UserWarning, match=r"extrapolation.*data\[7\]"):
        replicates(np.append(observed[:7], 40))
    with pytest.warns(UserWarning, match=r"shape \(7,\), and they have \(8,\)"):
        replicates(observed[:7])


def test_an_ordinary_run_gives_no_warning():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for seed in range(5):
            replicates(np.random.default_rng(seed).normal(size=8))
            PAIR.calibrate(random_state=seed)


@pytest.mark.peers
def test_a_torch_prior_and_tensors():
    import torch

    box = torch.distributions.Uniform(torch.full((2,), -40.1), torch.full((2,), 40.1))
    result = PAIR.calibrate(
        torch.ones(2),
        prior=torch.distributions.Independent(box, 1),
        simulator=lambda theta, rng: torch.tensor(rng.normal(theta)).float(),
        sampler=lambda x, rng: torch.tensor(PAIR.sampler(x.numpy(), rng)).float(),
    )
    assert_allclose(PAIR.errors(result)[0], 0, atol=0.6)
    assert result.report.helped


def test_a_breakdown_far_from_the_observation_does_not_spoil_it():
    # Exact below 3.5, and stuck there for larger data; the observation is 1.
    model = NormalModel(n_draws=500)
    result = model.calibrate(
        sampler=lambda data, rng: model.sampler(np.minimum(data, 3.5), rng),
        n_simulations=300,
    )
    error, spread = model.errors(result)
    assert abs(error) < 0.35
    assert spread == pytest.approx(1, abs=0.25)


class FollowsData:
    def n_coefficients(self, n_params):
        return n_params

    def apply(self, coef, draws, centre, data):
        return draws + coef * data[:, None]


def test_only_a_family_that_uses_the_data_is_refused_equal_weights():
    with pytest.raises(ValueError, match="family=FollowsData sees the data"):
        FAULTY.calibrate(family=FollowsData(), weights="unit")
    result = FAULTY.calibrate(family=ShiftAndScale(), weights="unit")
    assert abs(FAULTY.errors(result)[0][0]) < 0.6
