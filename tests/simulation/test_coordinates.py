"""Labels that a sampler gives to a dimension for which the prior has none."""

import pickle

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm

from skcalib import Simulations, calibrate, simulate

SITES = ["north", "east", "south"]
PRIOR, OBSERVED = {"b": norm(np.zeros(3), 10)}, np.array([-5.0, 0.0, 5.0])
BIAS, QUIET = np.array([2.0, 0.0, -2.0]), {"progress": False, "random_state": 0}


def simulator(theta, rng):
    return rng.normal(theta)


def sampler(data, rng):
    draws = rng.normal(data + BIAS, size=(50, 3))
    return xr.Dataset({"b": (("draw", "site"), draws)}, {"site": SITES})


def by_size(data, rng):
    return sampler(data, rng).isel(site=np.argsort(data))


def alphabetical(data, rng):
    return sampler(data, rng).sortby("site")


def run(sampler, n_simulations=6, **settings):
    settings = QUIET | settings
    return simulate(PRIOR, simulator, sampler, n_simulations=n_simulations, **settings)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"on_error": "record", "vectorized": True},
        {"vectorized_sampler": True, "batch_size": 1},
        {"vectorized_sampler": True},
        pytest.param({"n_jobs": 2}, marks=pytest.mark.slow),
    ],
)
def test_fits_in_different_orders_need_a_prior_with_labels(settings):
    def each(one):
        if "vectorized_sampler" not in settings:
            return one
        return lambda data, rng: [one(x, rng) for x in data]

    with pytest.raises(ValueError, match="another order than the first fit's"):
        run(each(by_size), **settings)
    names = [f"b[{site}]" for site in SITES]
    named = run(each(by_size), parameter_names=names, **settings)
    assert_array_equal(named.draws, run(each(sampler), **settings).draws)


@pytest.mark.parametrize("vectorized", [False, True])
def test_checkpoints_and_files_remember_the_labels(vectorized, tmp_path):
    settings = {"checkpoint": tmp_path / "run", "vectorized": vectorized}
    settings["batch_size"] = 3
    first = run(sampler, **settings)
    with pytest.raises(ValueError, match="another order"):
        run(alphabetical, 9, **settings)
    assert_array_equal(run(sampler, 9, **settings).draws[:6], first.draws)

    run(sampler, **settings)[:4].save(tmp_path / "file")
    loaded = Simulations.load(tmp_path / "file")
    assert len(loaded + run(sampler, random_state=1)) == 10
    fit = alphabetical(OBSERVED, np.random.default_rng(0))
    with pytest.raises(ValueError, match=r"cannot be joined.*another order"):
        loaded + Simulations({"b": OBSERVED[None]}, OBSERVED[None], [fit])


def test_calibrate_matches_later_input_to_the_sampler(tmp_path):
    settings = {"n_simulations": 40, "checkpoint": tmp_path, **QUIET}
    calibrate(OBSERVED, PRIOR, simulator, sampler, **settings)
    result = calibrate(OBSERVED, PRIOR, simulator, sampler, **settings)
    result = pickle.loads(pickle.dumps(result))
    fit = xr.Dataset({"b": (("draw", "site"), result.observed_draws)}, {"site": SITES})

    corrected = result.transform(fit.sortby("site")).b.sel(site=SITES)
    assert_allclose(corrected, result.draws)
    assert_allclose(corrected.mean("draw"), OBSERVED, atol=1)
    assert_allclose(result.to_xarray().b.sel(chain=0, site=SITES), result.draws)
    own = result.calibrator.transform
    assert_allclose(own(fit.sortby("site")).b.sel(site=SITES), own(fit).b)


def test_observed_draws_in_another_order_are_refused_at_the_first_fit():
    fit = alphabetical(OBSERVED, np.random.default_rng(0))
    with pytest.raises(ValueError, match=r"simulation 0 .*another order.*observed"):
        calibrate(OBSERVED, PRIOR, simulator, sampler, observed_draws=fit, **QUIET)
