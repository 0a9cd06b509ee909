"""Measure what ``simulate`` adds to each simulation, and what a second worker gains.

Run ``python examples/benchmarks/simulate_scaling.py`` with two idle cores. ``--quick``
uses a reduced size, and ``--overhead`` leaves out the part that needs the second core.
"""

import argparse
import math
import tempfile
import time

import numpy as np
from joblib import Parallel, delayed
from scipy.stats import norm

from skcalib import simulate

PRIOR = {"a": norm(), "b": norm([0, 0])}


def quick_simulator(theta, rng):
    return theta + rng.standard_normal(3)


def quick_sampler(data, rng):
    return data / 2 + rng.standard_normal((100, 3))


def dict_sampler(data, rng):
    draws = quick_sampler(data, rng)
    return {"b": draws[:, 1:], "a": draws[:, 0]}


def busy_simulator(theta, rng, n_steps=300_000):
    """Integrate a pendulum in pure Python, which holds the interpreter's lock."""
    angle, speed = theta[:2].tolist()
    for _ in range(n_steps):
        speed -= 1e-4 * math.sin(angle)
        angle += 1e-4 * speed
    return rng.normal([angle, speed])


def run(simulator, sampler, n_simulations, *, checkpoint=False, n_jobs=None):
    with tempfile.TemporaryDirectory() as folder:
        simulate(
            PRIOR,
            simulator,
            sampler,
            n_simulations=n_simulations,
            checkpoint=folder if checkpoint else None,
            n_jobs=n_jobs,
            progress=False,
            random_state=0,
        )


def bare_loop(simulator, sampler, n_simulations):
    rng = np.random.default_rng(0)
    for theta in rng.normal(size=(n_simulations, 3)):
        data = simulator(theta, rng)
        if sampler:
            sampler(data, rng)


def joblib_alone(n_simulations, n_jobs):
    """Give each worker one equal share: the most that the machine allows."""
    share = delayed(bare_loop)(busy_simulator, None, n_simulations // n_jobs)
    Parallel(n_jobs)([share] * n_jobs)


def seconds(clock, function, *args, **kwargs):
    """Return the least of three timings."""
    timings = []
    for _ in range(3):
        start = clock()
        function(*args, **kwargs)
        timings.append(clock() - start)
    return min(timings)


def report_overhead(n):
    print(f"CPU microseconds added to each of {n} simulations (target: at most 50)")
    for label, sampler in [
        ("simulator", None),
        ("array of draws", quick_sampler),
        ("dict of draws", dict_sampler),
    ]:
        args = quick_simulator, sampler, n
        bare = seconds(time.process_time, bare_loop, *args)
        plain, saved = (
            1e6 * (seconds(time.process_time, run, *args, checkpoint=on) - bare) / n
            for on in (False, True)
        )
        print(f"  {label:15} {plain:5.1f}   with a checkpoint {saved:5.1f}")


def report_speedup(n):
    print(f"Wall seconds for {n} CPU-bound simulations (target: a ratio of 1.8)")
    start = time.perf_counter()
    run(quick_simulator, None, 8, n_jobs=2)
    print(f"  starting the workers, once: {time.perf_counter() - start:.2f}")
    for label, function, args, options in [
        ("simulate", run, (busy_simulator, None, n), {}),
        ("with a checkpoint", run, (busy_simulator, None, n), {"checkpoint": True}),
        ("joblib alone", joblib_alone, (n,), {}),
    ]:
        one, two = (
            seconds(time.perf_counter, function, *args, **options, n_jobs=n_jobs)
            for n_jobs in (1, 2)
        )
        print(f"  {label:18} one {one:5.2f}   two {two:5.2f}   ratio {one / two:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--overhead", action="store_true")
    options = parser.parse_args()
    report_overhead(1000 if options.quick else 20_000)
    if not options.overhead:
        report_speedup(6 if options.quick else 200)
