"""Long runs of `calibrate`: interruptions, failures and workers."""

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import stats

from skcalib.simulation import SimulationError
from tests.calibration.normal_model import NormalModel

MODEL = NormalModel(bias=3, width=0.5, n_draws=30)


def run(*, stop_after=None, **settings):
    """Return the result, and how often the sampler was called."""
    calls = []

    def sampler(data, rng):
        if len(calls) == stop_after:
            raise KeyboardInterrupt
        calls.append(data)
        return MODEL.sampler(data, rng)

    settings = {"n_simulations": 50, "simulator": MODEL.simulator} | settings
    return MODEL.calibrate(sampler=sampler, **settings), len(calls)


def assert_same(first, second):
    assert_array_equal(first.draws, second.draws)
    for name in ("theta", "data", "draws", "sample_weight", "log_ratio"):
        assert_array_equal(*(getattr(r.simulations, name) for r in (first, second)))


@pytest.mark.parametrize("stop_after", [1, 10, 21, 40])
def test_an_interrupted_run_resumes_with_the_same_arrays(tmp_path, stop_after):
    with pytest.raises(KeyboardInterrupt):
        run(checkpoint=tmp_path, stop_after=stop_after)

    resumed, n_calls = run(checkpoint=tmp_path, random_state=None)

    assert n_calls == 51 - stop_after
    assert_same(resumed, run()[0])


@pytest.mark.parametrize(
    ("change", "n_new"),
    [({"n_simulations": 80}, 30), ({"clip": 0.9}, 0), ({"family": "shift"}, 0)],
)
def test_a_finished_run_is_extended_or_refitted(tmp_path, change, n_new):
    run(checkpoint=tmp_path)

    result, n_calls = run(checkpoint=tmp_path, **change)

    assert n_calls == n_new
    assert_same(result, run(**change)[0])


def test_a_small_run_keeps_its_first_round_when_extended(tmp_path):
    run(checkpoint=tmp_path, n_simulations=20)
    result, n_calls = run(checkpoint=tmp_path)
    assert (result.round_sizes, n_calls) == ([10, 40], 30)


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"random_state": 1}, "seed"),
        ({"tag": "v2"}, "tag"),
        ({"prior": {"a": stats.norm(0, 21)}}, "prior"),
        ({"observed": [2.0]}, "observed"),
        ({"inflate": 3}, "inflate"),
        ({"n_rounds": 3}, "n_rounds"),
        ({"proposal": "draws"}, "proposal"),
        ({"n_simulations": 20}, "n_simulations"),
    ],
)
def test_another_run_is_refused_by_name(tmp_path, change, name):
    with pytest.raises(KeyboardInterrupt):
        run(checkpoint=tmp_path, stop_after=1)
    with pytest.raises(ValueError, match=f"another {name}"):
        run(checkpoint=tmp_path, **change)


def test_a_damaged_round_is_redone(tmp_path):
    first, _ = run(checkpoint=tmp_path)
    piece = max((tmp_path / "round-1").glob("*.pieces"))
    piece.write_bytes(piece.read_bytes().replace(b"simulator 7", b"simulator ?"))

    with pytest.warns(UserWarning, match="damaged"):
        second, n_calls = run(checkpoint=tmp_path)

    assert 0 < n_calls <= 20
    assert_same(first, second)


def test_failures_are_raised_or_dropped_from_every_array():
    def fragile(theta, rng):
        return np.nan * theta if rng.random() < 0.2 else rng.normal(theta)

    with pytest.raises(SimulationError, match="theta="):
        run(simulator=fragile)
    with pytest.warns(UserWarning, match="failed and were dropped"):
        result, _ = run(simulator=fragile, on_error="record")

    sims = result.simulations
    assert len(sims) == sum(result.round_sizes) == 50 - len(sims.failures) < 50
    assert len(sims.sample_weight) == len(sims.log_ratio) == len(sims)
    assert abs(MODEL.errors(result)[0]) < 1


def test_workers_do_not_change_the_result():
    with joblib.parallel_config(backend="threading"):
        assert_same(run(n_jobs=2)[0], run()[0])
