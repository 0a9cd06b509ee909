"""Measure how often the report of `calibrate` speaks, rightly and wrongly.

    python examples/benchmarks/calibrate_report.py [--replications 100]

The model is normal, with two parameters, a prior as wide as twice the noise, and an
observation from the prior. Each run has the defaults and 100 draws a posterior.
"""

import argparse
import warnings

import numpy as np
from scipy import stats

from skcalib import calibrate

SHARE = 0.8  # Of the data in the posterior mean, and the posterior variance.
CASES = {
    "exact": (0, 1, "affine"),
    "2 sd off and half as wide": (2, 0.5, "affine"),
    'the same, with family="shift"': (2, 0.5, "shift"),
}


def outcomes(bias, width, family, seed):
    def sampler(data, rng):
        errors = rng.normal(bias, width, (len(data), 100, 2))
        return SHARE * data[:, None] + SHARE**0.5 * errors

    report = calibrate(
        np.random.default_rng(seed).normal(0, 5**0.5, 2),
        [stats.norm(0, 2)] * 2,
        lambda theta, rng: rng.normal(theta),
        sampler,
        family=family,
        vectorized=True,
        vectorized_sampler=True,
        progress=False,
        random_state=seed,
    ).report
    before = not report.diagnosis_before.passed
    warned = bool(report.notes or report.correction.remaining)
    return before, report.changed, report.helped, not report.passed, warned


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--replications", type=int, default=100)
    seeds = range(parser.parse_args().replications)
    warnings.simplefilter("ignore", UserWarning)  # They are counted from the report.
    print("| sampler | fault before | changed | helped | fault after | warning |")
    print(f"|{'---|' * 6}")
    for label, case in CASES.items():
        rates = np.mean([outcomes(*case, seed) for seed in seeds], axis=0)
        print(f"| {label} | {' | '.join(f'{r:.1%}' for r in rates)} |", flush=True)


if __name__ == "__main__":
    main()
