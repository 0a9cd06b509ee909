"""The real libraries fit a model, and reach ``diagnose`` by one call of as_draws."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm

import skcalib
from skcalib import PosteriorSampler, as_draws, simulate

pytestmark = pytest.mark.peers

# The MCMC models are scale ~ LogNormal(0, 0.3), beta ~ N((-3, 3), 1) and, thrice,
# obs ~ N(beta, scale), so parameters in the wrong order would be far off.
CENTRE = np.array([-3.0, 3.0])


def check_verdicts(X, y, data, *, exact=True):
    """An exact sampler passes, and any fails once its draws are shrunk."""
    options = {"data": data, "alpha": 0.002, "random_state": 0}
    assert skcalib.diagnose(X, y, **options).passed or not exact
    mean = X.mean(axis=1, keepdims=True)
    report = skcalib.diagnose(mean + 0.2 * (X - mean), y, **options)
    assert not report.passed
    assert report.findings[0].kind == "too_narrow"


def test_numpyro():
    import jax
    import numpyro
    from numpyro import distributions as dist
    from numpyro.infer import MCMC, NUTS, Predictive

    def model(obs=None):
        scale = numpyro.sample("scale", dist.LogNormal(0, 0.3))
        beta = numpyro.sample("beta", dist.Normal(CENTRE).to_event(1))
        numpyro.deterministic("gap", beta[1] - beta[0])
        numpyro.sample("obs", dist.Normal(beta, scale).expand([3, 2]), obs=obs)

    def fit(key, obs):
        mcmc = MCMC(NUTS(model), num_warmup=150, num_samples=200, progress_bar=False)
        mcmc.run(key, obs)
        return mcmc.get_samples()

    truth = Predictive(model, num_samples=100)(jax.random.key(0))
    fits = jax.vmap(fit)(jax.random.split(jax.random.key(1), 100), truth["obs"])

    X, y, names = as_draws(
        fits, truth, parameter_names=["scale", "beta"], return_names=True
    )

    assert names == ["scale", "beta[0]", "beta[1]"]
    assert_array_equal(X[..., 1:], fits["beta"])
    check_verdicts(X, y, truth["obs"])


@pytest.mark.newest
def test_a_fit_of_numpyro_comes_back_by_chain():
    import arviz as az
    import jax
    import numpyro
    from numpyro import distributions as dist
    from numpyro.infer import MCMC, NUTS

    def model():
        beta = numpyro.sample("beta", dist.Normal(CENTRE, 0.5).to_event(1))
        numpyro.deterministic("gap", beta[1] - beta[0])

    mcmc = MCMC(
        NUTS(model),
        num_warmup=100,
        num_samples=200,
        num_chains=2,
        chain_method="vectorized",
        progress_bar=False,
    )
    mcmc.run(jax.random.key(0))
    rng = np.random.default_rng(0)
    calibrator = skcalib.ScoringRuleCalibrator(random_state=0).fit(
        {"beta": rng.normal(CENTRE, 0.5, (400, 50, 2))},
        {"beta": rng.normal(CENTRE, 1, (400, 2))},
    )

    with pytest.warns(UserWarning, match="came: gap"):
        by_chain = calibrator.transform(mcmc)
    with pytest.warns(UserWarning, match="came: gap"):
        idata = calibrator.transform(az.from_numpyro(mcmc))

    assert_array_equal(by_chain["gap"], mcmc.get_samples(group_by_chain=True)["gap"])
    assert_array_equal(by_chain["beta"], idata["posterior"]["beta"])
    for corrected in (by_chain, idata):
        summary = az.summary(corrected, var_names="beta", round_to=3)
        assert_allclose(summary["sd"], 1, rtol=0.2)


@pytest.mark.newest
def test_pymc_with_arviz():
    import arviz as az
    import pymc as pm

    with pm.Model(coords={"side": ["left", "right"]}):
        observed = pm.Data("observed", np.zeros((3, 2)))
        scale = pm.LogNormal("scale", 0, 0.3)
        beta = pm.Normal("beta", CENTRE, dims="side")
        pm.Normal("obs", beta, scale, observed=observed)
        prior = pm.sample_prior_predictive(20, random_seed=0)
        data = prior.prior_predictive["obs"].values[0]
        options = {"tune": 80, "chains": 2, "cores": 1, "step": pm.NUTS()}
        options.update(quiet=True, compute_convergence_checks=False)
        fits = []
        for seed, row in enumerate(data):
            pm.set_data({"observed": row})
            fits.append(pm.sample(60, random_seed=seed, **options))

    X, y, names = as_draws(fits, prior, return_names=True)

    assert sorted(names) == ["beta[left]", "beta[right]", "scale"]
    second_chain = fits[7].posterior["beta"].sel(chain=1, side="right")
    assert_array_equal(X[7, 60:, names.index("beta[right]")], second_chain)
    check_verdicts(X, y, data)

    calibrator = skcalib.ScoringRuleCalibrator(random_state=0)
    calibrator.set_params(parameter_names=names).fit(X + 5, y)
    corrected = calibrator.transform(fits[7])
    assert type(corrected) is type(fits[7])
    moved = az.summary(corrected, round_to=3) - az.summary(fits[7], round_to=3)
    assert sorted(moved.index) == sorted(names)
    assert_allclose(moved["mean"], -5, atol=0.5)


def test_emcee():
    import emcee

    def log_posterior(points, obs):
        log_scale, beta = points[:, 0], points[:, 1:]
        squares = np.sum((obs - beta[:, None]) ** 2, axis=(1, 2))
        log_prior = -((log_scale / 0.3) ** 2 + np.sum((beta - CENTRE) ** 2, axis=1)) / 2
        return log_prior - 6 * log_scale - squares * np.exp(-2 * log_scale) / 2

    rng, chains = np.random.default_rng(0), []
    prior = norm([0, *CENTRE], [0.3, 1, 1])
    theta = prior.rvs((40, 3), rng)
    data = rng.normal(theta[:, None, 1:], np.exp(theta[:, :1, None]), (40, 3, 2))
    for seed, obs in enumerate(data):
        ensemble = emcee.EnsembleSampler(
            12, 3, log_posterior, args=[obs], vectorize=True
        )
        ensemble.random_state = np.random.RandomState(seed).get_state()
        ensemble.run_mcmc(prior.rvs((12, 3), rng), 400)
        chains.append(ensemble.get_chain(discard=150))

    X, y = as_draws(chains, theta, axes=("draw", "chain", "param"))

    assert_array_equal(X[7, 250:500], chains[7][:, 1])
    check_verdicts(X, y, data)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Return held-out parameters and data, and NPE and NLE posteriors."""
    import torch
    from sbi.inference import NLE, NPE
    from sbi.neural_nets import MDNConfig
    from sbi.utils import BoxUniform

    with torch.random.fork_rng(), pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("logs"))
        torch.manual_seed(0)
        prior = BoxUniform(torch.tensor([-2.0, 1.0]), torch.tensor([0.0, 3.0]))
        theta = prior.sample((1200,))
        x = theta + 0.3 * torch.randn_like(theta)
        posteriors = []
        for kind, n_epochs in [(NPE, 40), (NLE, 1)]:
            trainer = kind(prior, MDNConfig(), show_progress_bars=False)
            trainer.append_simulations(theta[:1000], x[:1000])
            trainer.train(max_num_epochs=n_epochs)
            posteriors.append(trainer.build_posterior())
    return theta[1000:], x[1000:], *posteriors


def test_sbi(trained):
    import torch

    theta, x, posterior, _ = trained
    with torch.random.fork_rng():
        torch.manual_seed(0)
        draws = posterior.sample_batched((100,), x=x, show_progress_bars=False)

    X, y = as_draws(draws, theta, axes=("draw", "sim", "param"))

    assert_array_equal(X[7], draws[:, 7])
    assert np.abs(X.mean(axis=1) - y).mean() < 0.3  # The prior's mean would give 0.5.
    check_verdicts(X, y, x, exact=False)


def test_an_sbi_posterior_is_a_seeded_step_with_a_normalised_density(trained):
    import torch

    _, x, direct, mcmc = trained
    settings = {"warmup_steps": 2, "num_chains": 2, "init_strategy": "proposal"}
    steps = [
        PosteriorSampler(direct, n_draws=6, random_state=0),
        PosteriorSampler(mcmc, n_draws=6, settings=settings, random_state=0),
    ]
    before = torch.get_rng_state(), pickle.dumps(np.random.get_state())  # noqa: NPY002

    for step in steps:
        draws = step.transform(x[:2])
        assert draws.shape == (2, 6, 2)
        assert_array_equal(step.transform(x[1:2].numpy()), draws[1:])
    # In this corner of the box much of the network's mass lies outside it.
    centres = np.linspace(0.01, 1.99, 100)
    grid = np.stack(np.meshgrid(centres - 2, centres + 1), axis=-1).reshape(1, -1, 2)
    mass = np.exp(steps[0].log_prob([[0.3, 3.3]], grid)).sum() * 0.02**2

    assert_allclose(mass, 1, atol=0.06)
    assert not hasattr(steps[1], "log_prob")
    assert torch.equal(torch.get_rng_state(), before[0])
    assert pickle.dumps(np.random.get_state()) == before[1]  # noqa: NPY002


def test_a_torch_prior_simulator_and_sampler_run_and_resume(tmp_path):
    import torch

    def run():
        return simulate(
            torch.distributions.Normal(torch.zeros(2), 1),
            lambda theta, rng: torch.tensor(theta, requires_grad=True),
            lambda data, rng: (2 * data).repeat(3, 1),
            n_simulations=5,
            checkpoint=tmp_path,
            progress=False,
        )

    sims = run()

    assert_array_equal(sims.draws[:, 1], 2 * sims.theta)
    assert_array_equal(run().data, sims.theta)
