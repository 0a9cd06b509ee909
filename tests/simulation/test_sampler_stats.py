import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm

from skcalib import Simulations, as_draws, diagnose, simulate
from tests.trees import dataset, from_datasets, from_groups, is_old


def simulator(theta, rng):
    return rng.normal(theta)


def sampler(data, rng):
    """Diverge three times if the data are above 1."""
    mu = rng.normal(data / 2, 0.5**0.5, size=(*data.shape[:-1], 40))
    return {"mu": mu, "diverging": (data > 1) & (np.arange(40) < 3)}


def run(function=sampler, **settings):
    return simulate(
        {"mu": norm()},
        simulator,
        function,
        n_simulations=30,
        progress=False,
        random_state=0,
        **settings,
    )


def assert_follows_data(sims):
    assert_array_equal(sims.sampler_stats["divergences"], 3 * (sims.data[:, 0] > 1))


@pytest.mark.parametrize("vectorized", [False, True])
def test_divergences_survive_checkpoints_files_and_selection(vectorized, tmp_path):
    settings = {"checkpoint": tmp_path / "run", "vectorized_sampler": vectorized}
    sims = run(**settings)
    sims.save(tmp_path / "sims")
    for table in (
        sims,
        run(lambda data, rng: 1 / 0, **settings),
        Simulations.load(tmp_path / "sims"),
        pickle.loads(pickle.dumps(sims)),
        sims[20:] + sims[:10],
        Simulations(sims.theta, sims.data, sims.draws),
    ):
        assert_follows_data(table)
    report = diagnose(sims.draws, sims.theta, n_resamples=19, random_state=0)
    assert {*np.flatnonzero(sims.data > 1)} <= {*report.suspect_fits}


def test_failed_fits_take_their_statistics_with_them():
    def failing(data, rng):
        return None if data < -1 else sampler(data, rng)

    with pytest.warns(UserWarning, match="failed"):
        assert_follows_data(run(failing, on_error="record"))


def test_plain_draws_stay_plain():
    sims = run(lambda data, rng: sampler(data, rng)["mu"])
    assert type(sims.draws) is np.ndarray
    assert sims.sampler_stats == {}


def test_a_table_from_stan_gives_its_chains():
    fit = pd.DataFrame(
        {"chain__": [1, 2] * 5, "divergent__": [1] + [0] * 9, "mu": np.arange(10.0)}
    )
    stats = Simulations({"mu": [0.0]}, draws=[fit]).sampler_stats
    assert stats == {"n_chains": [2], "divergences": [1]}


def test_one_short_fit_does_not_shorten_the_others():
    rng = np.random.default_rng(0)
    fits = [rng.normal(size=(200 if i else 5, 1)) for i in range(50)]
    with pytest.warns(UserWarning, match="1 far shorter"):
        X, y = as_draws(fits, rng.normal(size=(50, 1)))
    tested = diagnose(X, y, n_resamples=19, random_state=0).to_frame("fits").n_tested
    assert tested[0] <= 5
    assert tested[1:].min() == 200


@pytest.mark.peers
@pytest.mark.newest
@pytest.mark.filterwarnings("ignore")
def test_inference_data_gives_what_arviz_computes():
    az = pytest.importorskip("arviz")
    rng = np.random.default_rng(0)
    fits = [
        from_groups(
            posterior={"mu": rng.normal(size=(3, 50))},
            sample_stats={
                "diverging": rng.random((3, 50)) < 0.01,
                "energy": rng.normal(size=(3, 50)),
            },
        )
        for _ in range(8)
    ]
    truth = {"mu": rng.normal(size=8)}
    xr = pytest.importorskip("xarray")
    joined = from_datasets(
        **{
            g: xr.concat([dataset(fit, g) for fit in fits], "sim")
            for g in ("posterior", "sample_stats")
        }
    )

    def bfmi(fit):
        return az.bfmi(fit) if is_old(az) else az.bfmi(fit)["energy"]

    for draws in (fits, joined):
        table = diagnose(*as_draws(draws, truth), n_resamples=19).to_frame("fits")
        assert_allclose(table.r_hat, [az.rhat(fit).mu for fit in fits])
        assert_allclose(table.bfmi, [bfmi(fit).min() for fit in fits])
        assert_allclose(
            table.divergences, [fit.sample_stats.diverging.sum() for fit in fits]
        )


@pytest.mark.peers
def test_a_funnel_under_nuts_reports_its_divergences():
    numpyro = pytest.importorskip("numpyro")
    jax, dist = pytest.importorskip("jax"), numpyro.distributions

    def model():
        scale = numpyro.sample("scale", dist.LogNormal(0, 3))
        numpyro.sample("mu", dist.Normal(0, scale))

    mcmc = numpyro.infer.MCMC(
        numpyro.infer.NUTS(model, target_accept_prob=0.5),
        num_warmup=100,
        num_samples=200,
        num_chains=2,
        chain_method="vectorized",
        progress_bar=False,
    )
    mcmc.run(jax.random.key(0))
    stats = run(lambda data, rng: mcmc).sampler_stats
    assert stats["n_chains"][0] == 2
    assert stats["divergences"][0] == mcmc.get_extra_fields()["diverging"].sum() > 0
