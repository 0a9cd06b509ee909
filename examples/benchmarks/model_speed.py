"""The time of 200 fits of eight schools, beside simuk 0.2, compilation included.

    python model_speed.py numpyro|pymc [--fits 200]

Both take one chain of 1,000 warm-up steps and 1,000 draws, on one core. The time of
skcalib includes all looks of `check`; if it stops early, the rest are fitted too.
simuk goes first, so PyMC's cache of compiled code is warm for both after one run.
It gets a new process for each 100 fits, since JAX runs out of memory maps for its
compiled code after about 160.
"""

import argparse
import logging
import multiprocessing
import time
import warnings
from tempfile import TemporaryDirectory

import numpy as np
import simuk

from skcalib import check, from_numpyro, from_pymc, simulate

warnings.simplefilter("ignore")
logging.disable(logging.WARNING)

Y = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
SIGMA = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=["numpyro", "pymc"])
    parser.add_argument("--fits", type=int, default=200)
    options = parser.parse_args()
    library = {"numpyro": with_numpyro, "pymc": with_pymc}[options.library]
    n = options.fits
    batches = [(library, min(100, n - first), first) for first in range(0, n, 100)]
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        peer = sum(pool.starmap(time_simuk, batches, chunksize=1))

    _, make = library()
    start = time.process_time()
    with TemporaryDirectory() as folder:
        model = make()
        run = {"checkpoint": folder, "progress": False, "random_state": 0}
        report = check(model, max_simulations=n, **run)
        if len(report.simulations) < n:
            simulate(model, n_simulations=n, **run)
    ours = time.process_time() - start
    print(f"simuk {peer:.1f} s, skcalib {ours:.1f} s, ratio {peer / ours:.2f}")
    print(str(report).splitlines()[0])
