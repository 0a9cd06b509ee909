import os
import signal
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.stats import norm

from skcalib.simulation import SimulationError, _checkpoint
from skcalib.simulation._journal import pack, unpack
from tests.simulation.models import (
    Counted,
    assert_same,
    batch_sampler,
    fragile,
    run,
    simulator,
)

# Every call is logged as it ends. Simulation 20 never ends, so the work before
# it has to reach the disk without the help of any that follows.
SCRIPT = """
import signal, sys, time
from tests.simulation.models import run, simulator

signal.signal(signal.SIGINT, signal.default_int_handler)
folder, log, n_jobs = sys.argv[1:]
stuck = run(n_simulations=21).theta[20, 0]

def logged(theta, rng):
    time.sleep(600 if theta[0] == stuck else 0.005)
    with open(log, "a") as file:
        print(float(theta[0]), file=file)
    return simulator(theta, rng)

run(logged, checkpoint=folder, n_jobs=int(n_jobs))
"""


@pytest.mark.skipif(os.name != "posix", reason="It sends POSIX signals.")
@pytest.mark.parametrize(
    ("name", "n_jobs"),
    [
        ("SIGKILL", 1),
        pytest.param("SIGKILL", 2, marks=pytest.mark.slow),
        pytest.param("SIGINT", 1, marks=pytest.mark.slow),
        pytest.param("SIGINT", 2, marks=pytest.mark.slow),
    ],
)
def test_a_killed_run_repeats_no_work_that_ended_2_seconds_before(
    tmp_path, name, n_jobs
):
    folder, log = tmp_path / "run", tmp_path / "log"
    log.touch()
    n_finished = 20 if n_jobs == 1 else 29
    process = subprocess.Popen(
        [sys.executable, "-c", SCRIPT, folder, log, str(n_jobs)],
        cwd=Path(__file__).parents[2],
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        deadline = time.monotonic() + 120
        while len(log.read_text().split()) < n_finished:
            assert process.poll() is None and time.monotonic() < deadline
            time.sleep(0.05)
        with pytest.raises(RuntimeError, match="another writer"):
            run(checkpoint=folder)
        time.sleep(2)
        os.killpg(process.pid, getattr(signal, name))
        assert process.wait(60) != 0
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)

    counted = Counted()
    with warnings.catch_warnings(action="error"):
        assert_same(run(counted, checkpoint=folder), run())
    assert counted.n_calls == 30 - n_finished


@pytest.mark.parametrize("stop", [KeyboardInterrupt, RuntimeError])
@pytest.mark.parametrize("random_state", [0, None])
def test_a_run_resumes_after_an_exception(tmp_path, stop, random_state):
    seen = []

    def interrupted(theta, rng):
        if len(seen) == 12:
            raise stop
        seen.append(theta)
        return simulator(theta, rng)

    with pytest.raises(stop):
        run(interrupted, checkpoint=tmp_path, random_state=random_state)
    counted = Counted()
    sims = run(counted, checkpoint=tmp_path, random_state=random_state)

    assert counted.n_calls == 18
    assert_array_equal(sims.theta[:12], seen)
    if random_state is not None:
        assert_same(sims, run())


@pytest.mark.parametrize(
    ("mode", "n_calls"),
    [
        ({}, 45),
        ({"proposal": [norm(0, 2), norm(0, 2)]}, 45),
        ({"vectorized": True, "batch_size": 20}, 3),
        ({"sampler": batch_sampler, "vectorized_sampler": True, "batch_size": 20}, 45),
    ],
)
def test_more_simulations_extend_a_run_and_fewer_take_its_start(
    tmp_path, mode, n_calls
):
    counted = Counted()
    run(checkpoint=tmp_path, **mode)

    longer = run(counted, checkpoint=tmp_path, n_simulations=75, **mode)
    shorter = run(counted, checkpoint=tmp_path, n_simulations=20, **mode)

    assert counted.n_calls == n_calls
    assert_same(longer, run(n_simulations=75, **mode))
    assert_same(shorter, run(n_simulations=20, **mode))


@pytest.mark.parametrize("vectorized", [False, True])
def test_scalar_integer_data_come_back_as_they_were(tmp_path, vectorized):
    def count(theta, rng):
        return rng.poisson(np.exp(theta[..., 0]))

    options = {"sampler": None, "vectorized": vectorized, "checkpoint": tmp_path}
    first = run(count, **options)

    assert_same(run(lambda theta, rng: 1 / 0, **options), first)


def test_a_run_resumes_with_other_workers_and_the_prior_spelled_anew(tmp_path):
    run(checkpoint=tmp_path, n_jobs=2)
    counted, prior = Counted(), {"a": norm(0.0, 1.0), "b": norm(loc=0)}

    assert_same(run(counted, prior=prior, checkpoint=str(tmp_path)), run())
    assert counted.n_calls == 0


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"random_state": 1}, "seed"),
        ({"tag": "v2"}, r"tag \('v1', not 'v2'\)"),
        ({"tag": None}, "tag"),
        ({"prior": {"a": norm(), "b": norm(0, 1.001)}}, "prior"),
        ({"prior": {"b": norm(), "a": norm()}}, "prior"),
        ({"prior": {"a": norm()}}, "prior"),
        ({"proposal": [norm(), norm()]}, "proposal"),
        ({"parameter_names": ["x", "y"]}, "parameter_names"),
        ({"sampler": None}, "sampler"),
        ({"vectorized": True}, "vectorized"),
    ],
)
def test_another_run_is_refused_by_name_and_changes_nothing(tmp_path, change, name):
    run(checkpoint=tmp_path, tag="v1")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}

    with pytest.raises(ValueError, match=f"another {name}"):
        run(**{"checkpoint": tmp_path, "tag": "v1", **change})

    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_change_to_the_far_tail_of_a_prior_is_refused(tmp_path):
    options = {"sampler": None, "checkpoint": tmp_path, "n_simulations": 2000}
    run(prior=lambda rng: rng.random(), **options)

    with pytest.raises(ValueError, match="another prior"):
        run(prior=lambda rng: min(rng.random(), 0.995), **options)


def test_a_prior_that_ignores_its_generator_is_refused_before_any_work(tmp_path):
    own = np.random.default_rng(0)

    with pytest.raises(ValueError, match="from its argument rng"):
        run(prior=lambda rng: own.normal(size=2), checkpoint=tmp_path)


def test_a_second_writer_is_refused_and_the_first_goes_on(tmp_path):
    def intruded(theta, rng):
        with pytest.raises(RuntimeError, match="another writer"):
            run(checkpoint=tmp_path)
        return simulator(theta, rng)

    assert_same(run(intruded, checkpoint=tmp_path), run())


def flip(raw):
    middle = len(raw) // 2
    return raw[:middle] + bytes([raw[middle] ^ 1]) + raw[middle + 1 :]


@pytest.mark.parametrize(
    ("damage", "n_redone"),
    [(flip, 1), (lambda raw: raw[:-5], 1), (lambda raw: b"", 30), (bytes.lower, 30)],
)
def test_a_damaged_piece_is_redone_with_one_warning(tmp_path, damage, n_redone):
    run(checkpoint=tmp_path)
    path = max(tmp_path.iterdir(), key=lambda path: path.stat().st_size)
    path.write_bytes(damage(path.read_bytes()))
    counted = Counted()

    with pytest.warns(UserWarning, match=f"damaged in .*{path.name}"):
        assert_same(run(counted, checkpoint=tmp_path), run())
    with warnings.catch_warnings(action="error"):
        run(counted, checkpoint=tmp_path)

    assert counted.n_calls == n_redone


def test_a_folder_in_which_every_file_is_garbage_starts_again(tmp_path):
    run(checkpoint=tmp_path)
    for path in tmp_path.iterdir():
        path.write_bytes(b"garbage" * 99)

    with pytest.warns(UserWarning, match="damaged"):
        assert_same(run(checkpoint=tmp_path), run())


@given(st.data())
def test_damage_loses_only_the_records_that_it_touches(data):
    records = [pack(str(i), np.full(4, i)) for i in range(10)]
    raw, size = bytearray(b"".join(records)), len(records[0])
    position = data.draw(st.integers(0, len(raw) - 1))
    raw[position] ^= data.draw(st.integers(1, 255))

    found, intact = unpack(bytes(raw))

    assert not intact
    assert [(key, *values) for key, values in found] == [
        (str(i), i, i, i, i) for i in range(10) if i != position // size
    ]


@pytest.mark.filterwarnings("ignore:.*simulations failed")
def test_recorded_failures_stay_until_a_run_that_raises_retries_them(tmp_path):
    first = run(fragile, on_error="record", checkpoint=tmp_path)
    counted = Counted()

    assert_same(run(counted, on_error="record", checkpoint=tmp_path), first)
    with pytest.raises(SimulationError, match="diverged"):
        run(fragile, checkpoint=tmp_path)
    assert_same(run(counted, checkpoint=tmp_path), run())
    assert counted.n_calls == len(first.failures) > 0


def test_a_newer_checkpoint_and_a_file_are_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(_checkpoint, "_VERSION", 99)
        run(checkpoint=tmp_path)

    with pytest.raises(ValueError, match=r"version 99.*Upgrade"):
        run(checkpoint=tmp_path)
    with pytest.raises(ValueError, match="must be a folder"):
        run(checkpoint=next(tmp_path.iterdir()))
