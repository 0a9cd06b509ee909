"""No call leaves the process's warning filters changed."""

import threading
import warnings

import numpy as np
import pytest

import skcalib
from skcalib._core import parallel

rng = np.random.default_rng(0)
Y = rng.normal(size=(200, 1))
DATA = Y + rng.normal(size=Y.shape)
X = DATA[:, None] / 2 + 0.7 * rng.normal(size=(200, 10, 1))
CALLS = {
    "whole numbers": lambda: skcalib.SBCValidator(n_jobs=2).fit(X.astype(int), Y),
    "local": lambda: skcalib.LocalC2ST().fit(X, Y, data=DATA).test(X[0], DATA[0]),
    "conditional": lambda: skcalib.ScoringRuleCalibrator(
        family="conditional", n_jobs=1
    ).fit(X, Y, data=DATA),
    "sets": lambda: skcalib.ConfidenceSets().fit(X, Y).contains(X, Y),
    "c2st": lambda: skcalib.metrics.c2st(Y, DATA),
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", CALLS)
def test_the_filters_are_swapped_by_one_thread_at_a_time(monkeypatch, name):
    """Overlapping swaps are what leaks, so each must hold the lock."""
    CALLS[name]()  # Imports swap the filters too.
    swap, unguarded = warnings.catch_warnings.__enter__, []

    def watched(self):
        if not parallel._turn._is_owned():
            unguarded.append(threading.current_thread().name)
        return swap(self)

    before = list(warnings.filters)
    with monkeypatch.context() as patch:
        patch.setattr(warnings.catch_warnings, "__enter__", watched)
        CALLS[name]()
    assert not unguarded
    assert warnings.filters == before
