"""Measure how the validators' time and memory grow with their input.

Usage: python scale.py [growth] [wide]

calibrator_speed.py has the calibrators' growth.
"""

import sys
import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
from calibrator_speed import cpu_time
from calibrator_speed import simulate as correlated

from skcalib import CoverageTest, SBCValidator, ScoringRuleCalibrator, diagnose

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


def seconds(*shape):
    X, y, data = simulate(*shape)
    calls = [partial(check, X, y, data=data) for check in CHECKS.values()]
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


def growth():
    base = seconds(1000, 1000, 10)
    sims, draws = seconds(10_000, 1000, 10) / base, seconds(1000, 10_000, 10) / base
    print("| check | seconds | 10 x simulations | 10 x draws | extra memory / input |")
    for name, *values in zip(CHECKS, base, sims, draws, extra_memory(), strict=True):
        print("| {} | {:.2f} | {:.1f} | {:.1f} | {:.2f} |".format(name, *values))


def wide():
    """Time many parameters, with as many features of data where there are any."""
    X, y, data = simulate(300, 100, 1000)
    exact = data[:, None] + (X - data[:, None]) / np.float32(0.8)
    check, fit = CHECKS["`diagnose`"], ScoringRuleCalibrator(random_state=0).fit
    cases = [
        ("`diagnose`, exact draws", partial(check, exact, y)),
        ("the same with data", partial(check, exact, y, data=data)),
        ("the same with a fault to explain", partial(check, X, y, data=data)),
        (
            "`SBCValidator`",
            partial(CHECKS["`SBCValidator`"], *simulate(100, 30, 10_000)[:2]),
        ),
    ]
    for shape in [(300, 100, 400), (1000, 100, 400), (200, 1000, 400)]:
        cases.append(("affine fit", partial(fit, *correlated(*shape))))
    print("| call | input | seconds |")
    for name, call in cases:
        shape = " x ".join(f"{n:,}" for n in call.args[0].shape)
        print(f"| {name} | {shape} | {cpu_time(call, 2):.1f} |", flush=True)


if __name__ == "__main__":
    for table in sys.argv[1:] or ["growth", "wide"]:
        {"growth": growth, "wide": wide}[table]()
