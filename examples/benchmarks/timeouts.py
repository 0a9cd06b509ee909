"""Measure what ``timeout=`` adds to a run, to each simulation and to each crash.

Run ``python examples/benchmarks/timeouts.py``. Times are CPU seconds, summed over the
caller and all its processes. ``--quick`` uses a reduced size.
"""

import argparse
import os
import resource
import warnings

from scipy.stats import norm

from skcalib import simulate


def simulator(theta, rng):
    return theta + rng.standard_normal(3)


def sampler(data, rng):
    return data / 2 + rng.standard_normal((100, 3))


def crashing(theta, rng):
    return os._exit(1) if theta[0] > 0 else simulator(theta, rng)


def cpu_seconds():
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def measure(*functions, n, timeout):
    """Return the least of three timings, and the number of failures."""
    timings = []
    for _ in range(3):
        start = cpu_seconds()
        sims = simulate(
            norm([0, 0, 0]),
            *functions,
            n_simulations=n,
            timeout=timeout,
            on_error="record",
            progress=False,
            random_state=0,
        )
        timings.append(cpu_seconds() - start)
    return min(timings), len(sims.failures)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    n = 1000 if parser.parse_args().quick else 20_000
    warnings.simplefilter("ignore")
    start, _ = measure(simulator, n=1, timeout=60)
    print(f"Starting a worker, once in a run: {start:.2f} s")
    for functions in [(simulator,), (simulator, sampler)]:
        plain, timed = (measure(*functions, n=n, timeout=t)[0] for t in (None, 60))
        print(
            f"Each simulation of {len(functions)} call(s): {1e6 * plain / n:.0f} us, "
            f"or {1e6 * (timed - start) / n:.0f} us with a timeout"
        )
    seconds, n_crashes = measure(crashing, n=n // 50, timeout=60)
    print(f"Each of {n_crashes} crashes: {1e3 * (seconds - start) / n_crashes:.0f} ms")
