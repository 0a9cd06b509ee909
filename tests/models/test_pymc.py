import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm

from skcalib import calibrate, check, from_pymc, simulate
from tests.models.conjugate import Y, assert_fits, assert_laws, assert_posterior
from tests.models.threads import overlap

pytestmark = [pytest.mark.peers, pytest.mark.newest]


@pytest.fixture(autouse=True)
def _library():
    global pm
    import pymc as pm


def groups(noise=1.0):
    with pm.Model(coords={"site": ["north", "east"]}) as model:
        y = pm.Data("data", Y)
        mu = pm.Normal("mu", 0, 2, dims="site", initval=np.ones(2))
        pm.Deterministic("total", mu.sum())
        pm.Normal("y", mu, noise, observed=y, shape=y.shape)
    return model


def test_the_prior_the_simulator_and_the_likelihood_are_the_model_s():
    original = groups()
    model = from_pymc(original)
    pm.set_data({"data": Y[:1]}, model=original)
    assert model.parameter_names == ["mu[north]", "mu[east]"]
    assert_laws(model)
    assert_allclose(model.prior.log_prob(Y), norm(0, 2).logpdf(Y).sum(1))
    assert original.initial_point()["mu"].tolist() == [1, 1]


@pytest.mark.parametrize("method", ["nuts", "vi", "fullrank_advi", "laplace", "Slice"])
def test_a_method_finds_the_exact_posterior(method):
    options = (
        {"n": 4000, "obj_n_mc": 20, "obj_optimizer": pm.adam(learning_rate=0.005)}
        if "vi" in method
        else {}
    )
    method = getattr(pm, method) if method.istitle() else method
    assert_fits(from_pymc(groups(), method=method, **options))


def test_a_model_passes_and_a_wrong_noise_is_found():
    model = from_pymc(groups(), tune=100, draws=150)
    report = check(model, max_simulations=50, alpha=0.01, random_state=0)
    assert report.passed and "log likelihood" in report._columns
    assert {"divergences", "bfmi"} <= report.simulations.sampler_stats.keys()
    report = check(model, simulator=from_pymc(groups(3.0)).simulator, random_state=0)
    assert not report.passed and len(report.simulations) <= 25
    other = simulate(model, n_simulations=4, n_jobs=2, random_state=0)
    assert_array_equal(
        other.draws, simulate(model, n_simulations=4, random_state=0).draws
    )


def test_a_conditioned_fit_sees_both_data_sets():
    model = from_pymc(groups(), method="laplace")
    options = {"max_simulations": 20, "random_state": 0}
    sims = check(model, condition_on=model.observed, **options).simulations
    assert_posterior(model, sims.draws[3], Y, sims.data[3].reshape(Y.shape))


def test_vi_is_rejected_and_corrected():
    with pm.Model(coords={"part": ["b", "a"]}) as ridge:
        pm.Normal("y", pm.Normal("x", dims="part").sum(), 0.3, observed=1.0)
    model = from_pymc(
        ridge, method="vi", n=1000, obj_optimizer=pm.adam(learning_rate=0.01)
    )
    assert not check(model, random_state=0).passed
    fixed = calibrate(model, n_simulations=200, random_state=0).posterior
    assert type(fixed) is type(model.sample())
    sd = float(fixed.posterior["x"].sel(part="a").std())
    assert sd == pytest.approx((1 - 1 / 2.09) ** 0.5, rel=0.35)


def test_discrete_variables_get_their_own_steps():
    with pm.Model() as mixed:
        pm.Normal("y", pm.Bernoulli("on", 0.5) + pm.Normal("x"), observed=1.5)
    model = from_pymc(mixed, draws=3000, tune=300)
    chance = 1 / (1 + np.exp((0.5**2 - 1.5**2) / 4))
    fit = model.sample(random_state=0).posterior
    assert float(fit["on"].mean()) == pytest.approx(chance, abs=0.08)
    assert fit["on"].equals(model.sample(random_state=0).posterior["on"])


def test_bounds_and_constraints_are_read():
    with pm.Model() as model:
        pm.Uniform("below", -1, pm.HalfNormal("top"))
        pm.Categorical("y", pm.Dirichlet("w", np.ones(3)), observed=[0, 2])
    found = from_pymc(model)
    assert found.bounds.tolist() == [[0, np.inf], [-1, np.inf], *[[0, 1]] * 3]
    assert found.constraints == {("w[0]", "w[1]", "w[2]"): "simplex"}


def lagged():
    y = pm.Data("lagged", np.ones(4))
    pm.Normal("bad", y[:-1], observed=y[1:])


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        (lambda: pm.Flat("bad"), "'bad' is improper"),
        (lambda: pm.CustomDist("bad", logp=lambda x: -(x**2)), "'bad' is improper"),
        (lambda: pm.Potential("bad", -(pm.Normal("x") ** 2)), "'bad' adds a term"),
        (
            lambda: pm.Normal(
                "bad", [0, 9], transform=pm.distributions.transforms.ordered
            ),
            "'bad' has the ordered transform",
        ),
        (
            lambda: pm.Normal("bad", transform=pm.distributions.transforms.log),
            "'bad' has a LogTransform that cuts its prior",
        ),
        (lagged, "'bad' is observed, and is also an input"),
        (
            lambda: pm.Normal("bad", pm.Normal("z", observed=1.0)),
            "'bad' is a parameter whose prior depends on observed data",
        ),
        (lambda: pm.Normal("bad", observed=[1.0], total_size=9), "'bad' has a total"),
    ],
)
def test_an_unfaithful_model_is_refused_by_name(statement, message):
    with groups() as model:
        statement()
    with pytest.raises(ValueError, match=message):
        from_pymc(model)


@pytest.mark.parametrize(
    "labels", [["Washington, DC", "York "], [2, 1], ["a", "a"], [("a", 1), ("b", 1)]]
)
def test_any_labels_keep_each_parameter_in_its_place(labels):
    with pm.Model(coords={"place": labels}) as model:
        x = pm.Normal("x", [[0, 100], [200, 300]], dims=("place", "place"))
        pm.Normal("y", x.sum(), observed=600.0)
    sims = simulate(from_pymc(model, method="laplace"), n_simulations=2)
    assert_allclose(sims.theta[0], [0, 100, 200, 300], atol=9)
    assert_allclose(sims.draws[0].mean(axis=0), sims.theta[0], atol=9)


def test_options_and_data_are_never_ignored_or_rounded():
    with pytest.raises(TypeError, match="target_acept"):
        from_pymc(groups(), target_acept=0.9)
    forms = [{}, {"target_accept": 0.99}, {"nuts": {"target_accept": 0.99}}]
    usual, first, second = (
        from_pymc(groups(), tune=20, draws=20, **form).sample(random_state=0).posterior
        for form in forms
    )
    assert first["mu"].equals(second["mu"]) and not first["mu"].equals(usual["mu"])
    with pm.Model() as counts:
        pm.Poisson("k", pm.Exponential("rate", 1), shape=2)
    with pytest.raises(ValueError, match="only whole numbers"):
        from_pymc(counts, observed={"k": [1.7, 2]})


def test_threads_that_overlap_leave_pytensor_s_flags_as_they_were():
    import pytensor

    from skcalib.models._pymc.backend import exact_rounding

    with pytensor.config.change_flags(numba__fastmath=True):
        overlap(exact_rounding)
        assert pytensor.config.numba__fastmath
