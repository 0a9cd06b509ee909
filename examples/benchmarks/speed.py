"""Time skcalib and its peers on the same input, on one thread, and compare answers.

Usage: python speed.py    (needs sbi, tarp, deprecation, scoringrules and numba)
"""

import subprocess
import sys
import time
from functools import partial

import numpy as np
import scoringrules
import torch
from calibrator_speed import energy_objective, fit_by_finite_differences, simulate
from sbi.diagnostics.sbc import _run_sbc, check_sbc
from sbi.utils.metrics import c2st as sbi_c2st
from tarp import get_tarp_coverage
from threadpoolctl import threadpool_limits

from skcalib import CoverageTest, SBCValidator, ScoringRuleCalibrator, diagnose, metrics

rng = np.random.default_rng(0)


def timed(work, repeats=3):
    """Return the least CPU time of some calls, and the result."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        result = work()
        times.append(time.process_time() - start)
    return min(times), result


def row(work, peer, theirs, ours, agreement=""):
    print(
        f"| {work} | {peer} | {theirs:.3g} | {ours:.3g} | {theirs / ours:.3g} | "
        f"{agreement} |",
        flush=True,
    )


def validators():
    y = rng.standard_normal((1000, 10), np.float32)
    data = y + rng.standard_normal(y.shape, np.float32)
    X = data[:, None] / 2 + 0.5**0.5 * rng.standard_normal((1000, 1000, 10), np.float32)
    draws_first = X.swapaxes(0, 1).copy()
    truths, xs, samples = map(torch.from_numpy, (y, data, draws_first))

    ranking, ranks = timed(lambda: _run_sbc(truths, xs, samples, "marginals", False))
    checking, _ = timed(lambda: check_sbc(ranks, truths, samples[0], 1000), 1)
    ours, sbc = timed(lambda: SBCValidator(random_state=0).fit(X, y))
    same = np.mean(sbc.ranks_ == ranks.numpy())
    assert same > 0.999  # Ties in float32 are broken at random.
    peer, total = "sbi's ranks and `check_sbc`", ranking + checking
    row("SBC and its verdict", peer, total, ours, f"{same:.2%} of ranks equal")
    row("the same", "sbi's ranks alone", ranking, ours)
    ours, _ = timed(lambda: diagnose(X, y, data=data, random_state=0))
    row("`diagnose`", peer, total, ours)
    narrow = data[:, None] / 2 + 0.8 * (X - data[:, None] / 2)
    ours, _ = timed(lambda: diagnose(narrow, y, data=data, random_state=0))
    row("`diagnose`, with a fault to explain", peer, total, ours)

    points = rng.standard_normal(y.shape, np.float32)
    curve, levels = get_tarp_coverage(draws_first, y, points)
    test = CoverageTest("tarp", random_state=0).fit(X, y, references=points)
    gap = np.abs(test.coverage_[:, 0] - np.interp(test.levels_, levels, curve)).max()
    assert gap < 0.03
    ours, _ = timed(lambda: test.fit(X, y), 9)
    for norm in (True, False):
        theirs, _ = timed(partial(get_tarp_coverage, draws_first, y, norm=norm), 9)
        found = f"coverage within {gap:.3f}"
        row("TARP and its p-value", f"`tarp`, `{norm=}`", theirs, ours, found)


def c2st():
    first, second = rng.normal(size=(2, 10_000, 10))
    second += 0.15
    ours, accuracy = timed(lambda: metrics.c2st(first, second, random_state=0))
    tensors = [torch.tensor(sample, dtype=torch.float32) for sample in (first, second)]
    peers = {
        "sbi's forest": lambda: float(sbi_c2st(*tensors)),
        "the sbibm protocol": lambda: metrics.c2st(first, second, classifier="sbibm"),
    }
    for peer, work in peers.items():
        theirs, other = timed(work, 1)
        found = f"{accuracy:.3f} against {other:.3f}; best possible 0.594"
        row("C2ST", peer, theirs, ours, found)


def energy():
    X, y = rng.normal(size=(100, 1000, 5)), rng.normal(size=(100, 5))

    def peer(rows):
        return scoringrules.es_ensemble(
            y[rows], X[rows], estimator="fair", backend="numba"
        )

    peer(slice(2))  # Compilation is not timed.
    theirs, expected = timed(lambda: peer(slice(None)), 1)
    ours, found = timed(lambda: metrics.energy_score(X, y))
    gap = np.abs(found / expected - 1).max()
    assert gap < 1e-5
    row("energy score", "scoringrules with Numba", theirs, ours, f"within {gap:.0e}")


def calibration():
    X, y = simulate(200, 1000, 4)
    theirs, expected = timed(lambda: fit_by_finite_differences(X, y), 1)
    ours, fitted = timed(lambda: ScoringRuleCalibrator(random_state=0).fit(X, y))
    score = energy_objective(X, y)
    gap = score(fitted.shift_, fitted.matrix_) / score(*expected) - 1
    assert gap < 0.005
    peer = "BFGS with finite differences"
    row("affine calibration", peer, theirs, ours, f"score within {abs(gap):.2%}")


def imports():
    def cost(module):
        code = f"import time, {module}; print(time.process_time())"
        command = [sys.executable, "-c", code]
        return min(float(subprocess.check_output(command)) for _ in range(5))

    peer = "sklearn.linear_model"
    row("`import skcalib`", f"`import {peer}`", cost(peer), cost("skcalib"))


if __name__ == "__main__":
    torch.set_num_threads(1)
    threadpool_limits(1)
    print("| work | peer | peer (s) | skcalib (s) | ratio | agreement |")
    for benchmark in (validators, energy, calibration, imports, c2st):
        benchmark()
