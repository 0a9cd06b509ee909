"""Measure how the validators' time and memory grow with their input.

Usage: python scale.py    (calibrator_speed.py does the same for the calibrators)
"""

import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
from calibrator_speed import cpu_time

from skcalib import CoverageTest, SBCValidator, diagnose

CHECKS = {
    "`diagnose`": partial(diagnose, random_state=0),
    "`SBCValidator`": SBCValidator(random_state=0).fit,
    "central coverage": CoverageTest(random_state=0).fit,
    "TARP": CoverageTest("tarp", random_state=0).fit,
}


def simulate(n_sims, n_draws, n_params):
    """Return slightly narrow draws, so that `diagnose` has a fault to explain."""
    rng = np.random.default_rng(0)
    data = rng.standard_normal((n_sims, n_params), np.float32)
    draws = rng.standard_normal((n_sims, n_draws, n_params), np.float32)
    draws *= 0.8
    draws += data[:, None]
    return draws, data + rng.standard_normal(data.shape, np.float32), data


def seconds(*shape, checks=CHECKS):
    X, y, data = simulate(*shape)
    calls = [partial(CHECKS[name], X, y, data=data) for name in checks]
    return np.array([cpu_time(call, 2) for call in calls])


def extra_memory():
    """Yield each check's peak, over the size of a read-only map of the draws."""
    X, y, data = simulate(10_000, 1000, 10)
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "draws.npy"), X)
        X = np.load(Path(folder, "draws.npy"), mmap_mode="r")
        for check in CHECKS.values():
            tracemalloc.start()
            check(X, y, data=data)
            yield tracemalloc.get_traced_memory()[1] / X.nbytes
            tracemalloc.stop()


if __name__ == "__main__":
    base = seconds(1000, 1000, 10)
    sims, draws = seconds(10_000, 1000, 10) / base, seconds(1000, 10_000, 10) / base
    print("| check | seconds | 10 x simulations | 10 x draws | extra memory / input |")
    for name, *values in zip(CHECKS, base, sims, draws, extra_memory(), strict=True):
        print("| {} | {:.2f} | {:.1f} | {:.1f} | {:.2f} |".format(name, *values))
    (wide,) = seconds(300, 100, 500, checks=["`diagnose`"])
    print(f"diagnose on 300 x 100 x 500, with 500 features of data: {wide:.0f} s")
