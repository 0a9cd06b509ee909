import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm

from skcalib import calibrate, check, from_numpyro, simulate
from tests.models.conjugate import Y, assert_fits, assert_laws, assert_posterior
from tests.models.threads import overlap

pytestmark = pytest.mark.peers


@pytest.fixture(autouse=True)
def _library():
    global jax, jnp, numpyro, dist, sample
    import jax
    import jax.numpy as jnp
    import numpyro
    import numpyro.distributions as dist
    from numpyro import sample


def groups(y=None, noise=1.0):
    # No plate: the data alone give the site its shape.
    sample(
        "obs", dist.Normal(sample("mu", dist.Normal(0, 2).expand([2])), noise), obs=y
    )


def test_the_prior_the_simulator_and_the_likelihood_are_the_model_s():
    model = from_numpyro(groups, observed={"y": Y})
    assert model.parameter_names == ["mu[0]", "mu[1]"]
    assert_laws(model)
    assert_allclose(model.prior.log_prob(Y), norm(0, 2).logpdf(Y).sum(1), rtol=1e-5)


@pytest.mark.parametrize("method", ["nuts", "vi", "laplace"])
def test_a_method_finds_the_exact_posterior(method):
    assert_fits(from_numpyro(groups, observed={"y": Y}, method=method))


def test_data_are_found_by_site_by_argument_or_in_the_function():
    models = [
        from_numpyro(groups, observed={"obs": Y}),
        from_numpyro(groups, args=[Y]),
        from_numpyro(lambda: groups(Y)),
    ]
    data = [m.simulator([1.0, 2.0], np.random.default_rng(0))["obs"] for m in models]
    assert data[0].shape == Y.shape
    assert_array_equal(data, [data[0]] * 3)


def test_whole_observed_numbers_do_not_round_the_simulations():
    model = from_numpyro(groups, observed={"y": np.array([[1, 2], [3, 4]])})
    data = model.simulator([0, 0], np.random.default_rng(0))["y"]
    assert np.all(data != np.round(data))


def test_a_model_passes_and_a_wrong_noise_is_found():
    model = from_numpyro(groups, observed={"y": Y}, num_warmup=200, num_samples=300)
    report = check(model, max_simulations=100, alpha=0.01, random_state=0)
    assert report.passed and "log likelihood" in report._columns
    assert {"divergences", "bfmi"} <= report.simulations.sampler_stats.keys()
    wrong = from_numpyro(groups, observed={"y": Y}, kwargs={"noise": 3.0})
    report = check(model, simulator=wrong.simulator, random_state=0)
    assert not report.passed and len(report.simulations) <= 25


def test_a_conditioned_fit_sees_both_data_sets():
    model = from_numpyro(groups, observed={"y": Y})
    options = {"max_simulations": 20, "random_state": 0}
    sims = check(model, condition_on=model.observed, **options).simulations
    fit = {"mu": sims.draws[3]}
    assert_posterior(model, fit, Y, sims.data[3].reshape(Y.shape))


def test_vi_is_rejected_and_corrected():
    def ridge(y):
        a, b = sample("a", dist.Normal()), sample("b", dist.Normal())
        sample("y", dist.Normal(a + b, 0.3), obs=y)

    model = from_numpyro(ridge, observed={"y": 1.0}, method="vi")
    assert not check(model, random_state=0).passed
    fixed = calibrate(model, n_simulations=300, random_state=0).posterior
    assert np.std(fixed["a"]) == pytest.approx((1 - 1 / 2.09) ** 0.5, rel=0.3)


def test_workers_keep_double_precision_and_the_result():
    with jax.enable_x64(True):
        noise = jnp.asarray(1 + 1e-9)
        draw, law = sample, dist.Normal

        def function():
            draw("y", law(draw("mu", law()), noise), obs=1.0)

        model = from_numpyro(function, method="vi", num_steps=50)
    runs = [simulate(model, n_simulations=4, n_jobs=n, random_state=0) for n in (1, 2)]
    assert np.any(runs[0].draws != runs[0].draws.astype(np.float32))
    assert_array_equal(runs[0].draws, runs[1].draws)


def test_bounds_and_constraints_are_read():
    def model():
        top = sample("top", dist.HalfNormal())
        sample("below", dist.Uniform(-1, top))
        weights = sample("w", dist.Dirichlet(jnp.ones(3)))
        sample("y", dist.Categorical(weights), obs=jnp.array([0, 2]))

    found = from_numpyro(model)
    assert found.bounds.tolist() == [[0, np.inf], [-1, np.inf], *[[0, 1]] * 3]
    assert found.constraints == {("w[0]", "w[1]", "w[2]"): "simplex"}
    assert np.isfinite(found.log_likelihood([[1, 0, 0.2, 0.3, 0.5]], [1.0, 2.0])).all()


def series(y=None):
    from numpyro.contrib.control_flow import scan

    slope = sample("slope", dist.Uniform(0.8, 0.9))

    def step(last, value):
        return sample("x", dist.Normal(slope * last), obs=value), None

    scan(step, 0.0, y, length=400)


def test_a_series_in_a_scan_is_simulated_step_by_step():
    model = from_numpyro(series, observed={"x": np.zeros(400)})
    x = model.simulator([0.85], np.random.default_rng(0))["x"]
    assert np.corrcoef(x[1:], x[:-1])[0, 1] > 0.7
    expected = norm.logpdf(x, 0.85 * np.r_[0, x[:-1]]).sum()
    assert model.log_likelihood([[0.85]], x) == pytest.approx(expected, rel=1e-4)
    with pytest.raises(ValueError, match="'x' is observed inside a scan"):
        from_numpyro(series, observed={"y": np.ones(400)})


def masked():
    with numpyro.handlers.mask(mask=False):
        sample("bad", dist.Normal())


def scaled():
    with numpyro.handlers.scale(scale=2.0):
        sample("bad", dist.Normal())


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        (
            lambda y: sample(
                "bad", dist.ImproperUniform(dist.constraints.real, (), ())
            ),
            "'bad' is improper",
        ),
        (lambda y: numpyro.factor("bad", 1.0), "'bad' adds a term"),
        (lambda y: numpyro.param("bad", 1.0), "'bad' is a param"),
        (lambda y: masked(), "'bad' is masked"),
        (lambda y: scaled(), "'bad' has its log density scaled"),
        (lambda y: numpyro.plate("bad", 9, subsample_size=3), "'bad' subsamples"),
        (lambda y: sample("bad", dist.Normal(y.mean())), "'y' is observed, and.*'bad'"),
        (
            lambda y: sample("bad", dist.Normal(sample("z", dist.Normal(), obs=1.0))),
            "'bad' is a parameter whose prior depends on observed data",
        ),
        (
            lambda y: sample("bad", dist.Normal(jnp.zeros((3, 1))), obs=jnp.ones(3)),
            "'bad' has data of shape",
        ),
        (lambda y: sample("bad", dist.Bernoulli(0.5)), "'bad'.* are discrete"),
    ],
)
def test_an_unfaithful_model_is_refused_by_name(statement, message):
    def model(y):
        statement(y)
        groups(y)

    with pytest.raises(ValueError, match=message):
        from_numpyro(model, observed={"y": Y})


def test_a_lag_is_refused_though_the_data_are_not_listed():
    def lagged(y):
        sample("obs", dist.Normal(sample("r", dist.Normal()) * y[:-1]), obs=y[1:])

    with pytest.raises(ValueError, match="'y' is observed, and is also an input"):
        from_numpyro(lagged, args=[Y[:, 0]])


@pytest.mark.parametrize("method", ["nuts", "vi"])
def test_impossible_data_raise_as_they_do_in_numpyro(method):
    def waits(y):
        law = dist.Exponential(sample("rate", dist.LogNormal()))
        sample("y", law, sample_shape=(2,), obs=y)

    model = from_numpyro(waits, observed={"y": [1.0, -1.0]}, method=method)
    assert model.simulator([1.0], np.random.default_rng(0))["y"].shape == (2,)
    with pytest.raises(ValueError, match="not finite at any starting point"):
        model.sample()
    with pytest.raises(ValueError, match="'y' has NaN"):
        from_numpyro(waits, observed={"y": [1.0, np.nan]})


def test_a_checkpoint_notices_another_method_or_likelihood(tmp_path):
    def run(n_steps=10, noise=1.0):
        settings = {"method": "vi", "num_steps": n_steps, "kwargs": {"noise": noise}}
        model = from_numpyro(groups, observed={"y": Y}, **settings)
        return simulate(model, n_simulations=2, checkpoint=tmp_path)

    sims = run()
    sims[[1]].save(tmp_path / "file")
    joined = sims[[0]] + type(sims).load(tmp_path / "file")
    assert_array_equal(joined.log_likelihood, run().log_likelihood)
    with pytest.raises(ValueError, match="another method"):
        run(n_steps=20)
    with pytest.raises(ValueError, match="another likelihood"):
        run(noise=2.0)


def test_threads_that_overlap_leave_validation_as_it_was():
    from skcalib.models._numpyro.backend import current_settings

    with numpyro.validation_enabled(False):
        unchecked = current_settings()
    with numpyro.validation_enabled(True):
        overlap(unchecked)
        with pytest.raises(ValueError, match="scale"):
            dist.Normal(0, -1)
