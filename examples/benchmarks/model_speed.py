"""The time of 200 fits of eight schools, beside simuk 0.2, compilation included.

    python model_speed.py numpyro|pymc [--fits 200]

All take one chain of 1,000 warm-up steps and 1,000 draws, on one core, in a new
process. skcalib is timed with one test at the end, as simuk works, and with all looks
of `check`. simuk goes first, so PyMC's cache of compiled code is warm for all after one
run. It starts afresh after 100 fits, since JAX runs out of memory maps after about 160.
"""

import argparse
import logging
import multiprocessing
import os
import time
import warnings

import numpy as np
import simuk

from skcalib import check, diagnose, from_numpyro, from_pymc, simulate

warnings.simplefilter("ignore")
logging.disable(logging.WARNING)

Y = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
SIGMA = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
WHOLE_LOOPS = (
    "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=10000000"
)


def with_numpyro():
    """Return the arguments of simuk, and a function that makes our model."""
    import numpyro
    import numpyro.distributions as dist

    def schools(sigma, y=None):
        mu = numpyro.sample("mu", dist.Normal(0, 5))
        tau = numpyro.sample("tau", dist.HalfCauchy(5))
        with numpyro.plate("school", 8):
            z = numpyro.sample("z", dist.Normal())
            numpyro.sample("y", dist.Normal(mu + tau * z, sigma), obs=y)

    theirs = {
        "model": numpyro.infer.NUTS(schools),
        "data_dir": {"sigma": SIGMA, "y": Y},
    }
    return theirs, lambda: from_numpyro(schools, args=[SIGMA], observed={"y": Y})


def with_pymc():
    """Return the arguments of simuk, and a function that makes our model."""
    import pymc as pm

    with pm.Model() as schools:
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
        pm.Normal("y", mu + tau * pm.Normal("z", shape=8), SIGMA, observed=Y)
    settings = {"draws": 1000, "tune": 1000, "chains": 1}
    theirs = {"model": schools, "sample_kwargs": dict(settings)}
    return theirs, lambda: from_pymc(schools, **settings)


def time_simuk(library, n_fits, seed):
    """Return the CPU seconds of that many fits, without those of the imports."""
    theirs, _ = library()
    start = time.process_time()
    simuk.SBC(num_simulations=n_fits, seed=seed, **theirs).run_simulations()
    return time.process_time() - start


def time_ours(library, n_fits, looks):
    """Return the CPU seconds to a verdict, and its first line."""
    _, make = library()
    start = time.process_time()
    model, run = make(), {"progress": False, "random_state": 0}
    if looks:
        report = check(model, max_simulations=n_fits, **run)
    else:
        sims = simulate(model, n_simulations=n_fits, **run)
        report = diagnose(
            sims.draws,
            sims.theta,
            data=sims.data,
            quantities=sims.quantities,
            random_state=0,
        )
    return time.process_time() - start, str(report).splitlines()[0]


def in_new_process(function, *arguments):
    """Call a function where nothing has been compiled."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=["numpyro", "pymc"])
    parser.add_argument("--fits", type=int, default=200)
    options = parser.parse_args()
    library = {"numpyro": with_numpyro, "pymc": with_pymc}[options.library]
    n = options.fits
    peer = sum(
        in_new_process(time_simuk, library, min(100, n - first), first)
        for first in range(0, n, 100)
    )
    print(f"simuk: {peer:.1f} s")
    for flags in ["", WHOLE_LOOPS] if options.library == "numpyro" else [""]:
        os.environ["XLA_FLAGS"] = flags
        for name, looks in {"simulate and diagnose": False, "check": True}.items():
            ours, verdict = in_new_process(time_ours, library, n, looks)
            print(f"{name} {flags}: {ours:.1f} s, ratio {peer / ours:.2f}. {verdict}")
