"""Compare the default C2ST with the best possible accuracy and with single classifiers.

Run ``python examples/benchmarks/c2st_accuracy.py``; ``--quick`` uses small samples.
"""

import argparse
import time

import numpy as np
from scipy import stats
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.ensemble import HistGradientBoostingClassifier

from skcalib.metrics import c2st
from skcalib.tasks import get_task

N_PARAMS = 10


def same(n, rng):
    return *rng.normal(size=(2, n, N_PARAMS)), 0.5


def shifted(n, rng):
    draws, reference, _ = same(n, rng)
    return draws + 0.15, reference, stats.norm.cdf(0.15 * np.sqrt(N_PARAMS) / 2)


def widened(n, rng, scale=1.15):
    draws, reference, _ = same(n, rng)
    # The densities cross at this squared radius.
    edge = 2 * N_PARAMS * np.log(scale) / (1 - scale**-2)
    radius = stats.chi2(N_PARAMS)
    return scale * draws, reference, (radius.cdf(edge) + radius.sf(edge / scale**2)) / 2


def banana(n, rng, bend):
    """Bend two axes, keeping every mean and covariance, then rotate all ten."""
    draws, reference, _ = same(n, rng)
    spread = np.sqrt(1 - 2 * bend**2)
    draws[:, 1] = spread * draws[:, 1] + bend * (draws[:, 0] ** 2 - 1)
    rotation = stats.ortho_group.rvs(N_PARAMS, random_state=rng)
    a, b = rng.normal(size=(2, 1_000_000))
    ratio = stats.norm.pdf(b, bend * (a**2 - 1), spread) / stats.norm.pdf(b)
    return draws @ rotation, reference @ rotation, 1 - np.minimum(ratio, 1).mean() / 2


def blurred_moons(n, rng):
    task = get_task("two_moons")
    both = task.reference_posterior(task.observations[0], n_draws=n, random_state=rng)
    draws, reference = both[: n // 2], both[n // 2 :]
    return draws + 0.015 * rng.normal(size=draws.shape), reference, np.nan


CASES = {
    "nothing": same,
    "every mean shifted by 0.15 sd": shifted,
    "every sd times 1.15": widened,
    "mild banana, rotated": lambda n, rng: banana(n, rng, 0.25),
    "strong banana, rotated": lambda n, rng: banana(n, rng, 0.6),
    "Two Moons, blurred by 0.015": blurred_moons,
}
CLASSIFIERS = {
    "default": "auto",
    "QDA": QuadraticDiscriminantAnalysis(),
    "boosted trees": HistGradientBoostingClassifier(),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    n, repeats = (500, 1) if options.quick else (10_000, options.repeats)
    print("Mean accuracy (range; CPU seconds) over", repeats, "pairs of samples\n")
    print("| difference | best possible |", " | ".join(CLASSIFIERS), "|")
    print("|---" * (2 + len(CLASSIFIERS)) + "|")
    for name, case in CASES.items():
        problems = [case(n, np.random.default_rng(seed)) for seed in range(repeats)]
        best = np.mean([problem[2] for problem in problems])
        cells = [name, "unknown" if np.isnan(best) else f"{best:.3f}"]
        for classifier in CLASSIFIERS.values():
            start = time.process_time()
            values = [
                c2st(draws, reference, classifier=classifier, random_state=0)
                for draws, reference, _ in problems
            ]
            seconds = (time.process_time() - start) / repeats
            cells.append(
                f"{np.mean(values):.3f} ({min(values):.3f} to {max(values):.3f}; "
                f"{seconds:.2f})"
            )
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
