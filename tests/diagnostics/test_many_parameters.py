"""The quicker resampling that the joint test uses with many parameters."""

import numpy as np
import pytest

from skcalib import JointCalibrationTest
from skcalib.diagnostics._test import evidence, verdict
from skcalib.diagnostics._test.aspects import Aspect
from tests.rates import assert_level, repeat


@pytest.fixture(autouse=True)
def _few_are_many(monkeypatch):
    monkeypatch.setattr(verdict, "_MANY_PARAMS", 1)
    monkeypatch.setattr(evidence, "_MANY_CELLS", 1)


def examine(X, y, data, rng):
    test = JointCalibrationTest(random_state=rng)
    members = test._prepare(X, y, data=data)
    return test._look(members, verdict.Examiner(0.05, 299), rng).verdict


def test_a_pair_and_a_feature_are_named_across_tiles():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(120, 31, 70)), rng.normal(size=(120, 70))
    data = rng.normal(size=(120, 20))
    y[:, 66] = y[:, 18]
    y[:, 40] = 0.8 * data[:, 17] + 0.6 * y[:, 40]
    found = sorted(examine(X, y, data, rng).evidence, key=lambda e: e.strength[0])
    best = {piece.aspect: piece for piece in found}
    for aspect, owners in (Aspect.CORRELATION, [18, 66]), (Aspect.DATA_LOCATION, [40]):
        assert best[aspect].pvalue < 0.01
        assert best[aspect].strongest_owners() == owners


@pytest.mark.slow
def test_exact_skewed_and_sparse_draws_are_rejected_at_the_level():
    def experiment(rng):
        members = rng.exponential(size=(30, 16, 14))
        members[..., :5] = members[..., :5] > 2.5
        return examine(members[:, 1:], members[:, 0], rng.random(30), rng)

    assert_level(repeat(experiment, 80))
