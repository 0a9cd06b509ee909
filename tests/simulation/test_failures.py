"""Calls that exit, return text, crash or hang, and the work that is kept."""

import math
import os
import re
import select
import signal
import subprocess
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from joblib.parallel import MultiprocessingBackend
from numpy.testing import assert_array_equal, assert_equal
from scipy.stats import norm

from skcalib import Simulations, calibrate, check, simulate
from skcalib._core import limits
from skcalib.simulation import SimulationError, _experiment
from tests.simulation.models import (
    PRIOR,
    Counted,
    Faulty,
    assert_only_these_failed,
    assert_same,
    batch_sampler,
    crash,
    hang,
    run,
    sampler,
    simulator,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*simulations failed")
posix = pytest.mark.skipif(os.name != "posix", reason="It uses signals and pipes.")
WHOLE = run()
QUIET = {"progress": False, "random_state": 0}


@pytest.mark.parametrize(
    ("fault", "message"),
    [(sys.exit, "SystemExit"), (lambda: "diverged", "text"), (lambda: b"no", "text")],
)
def test_an_exit_or_text_is_a_failure_with_its_theta_and_seed(fault, message):
    faulty = Faulty(simulator, {WHOLE.theta[25, 0]: fault})

    sims = run(faulty, on_error="record")
    with pytest.raises(SimulationError, match=message) as caught:
        run(faulty)

    assert_only_these_failed(sims, {25: ("simulator", message)})
    assert caught.value.seed == sims.failures[0].seed
    assert_same(caught.value.simulations, WHOLE[:25])


@pytest.mark.parametrize("is_listed", [False, True])
def test_text_from_a_batch_costs_only_the_guilty_rows(is_listed):
    def batch(theta, rng):
        if is_listed:
            return ["diverged" if row[0] > 1 else row for row in theta]
        return "diverged" if theta[:, 0].max() > 1 else theta

    sims = run(batch, None, vectorized=True, on_error="record")

    assert_array_equal(sims.data, WHOLE.theta[WHOLE.theta[:, 0] <= 1], strict=True)


def test_a_mistake_of_form_stops_early_and_is_not_remembered(tmp_path):
    options = {"n_simulations": 100, "on_error": "record", "checkpoint": tmp_path}
    counted = Counted()

    with pytest.raises(ValueError, match="sampler's output for simulation 0"):
        run(counted, lambda data, rng: np.ones((2, 9)), **options)
    assert counted.n_calls == 20

    assert_same(run(counted, **options), run(n_simulations=100))
    assert counted.n_calls == 100


FORMS = {
    "array": lambda x: x,
    "nested": lambda x: {"y": x, "n": 3, "first": x[0]},
    "spoiled": lambda x: {"y": x},
    "tuple": lambda x: (x, 2.0),
    "list": lambda x: x.tolist(),
    "table": pd.Series,
}


@pytest.mark.parametrize("on_error", ["record", "raise"])
@pytest.mark.parametrize("form", FORMS)
def test_a_failed_fit_is_retried_on_the_same_data_and_stream(tmp_path, form, on_error):
    def formed(theta, rng):
        return FORMS[form](rng.spawn(1)[0].normal(theta) + rng.random())

    def careful(data, rng):
        seen.append(repr(data))
        return rng.spawn(1)[0].normal(size=(9, 2)) + rng.random()

    def careless(data, rng):
        if form == "array":
            data[:] = 0
        elif form == "spoiled":
            data["y"][:] = 0
        return 1 / 0 if rng.random() < 0.5 else np.full((9, 2), np.nan)

    seen, counted = [], Counted(formed)
    with pytest.raises(SimulationError):
        run(counted, careless, checkpoint=tmp_path, on_error=on_error)
    n_lost = counted.n_calls * (form in ("table", "spoiled"))

    resumed = run(counted, careful, checkpoint=tmp_path)

    assert counted.n_calls == 30 + n_lost
    assert_same(resumed, run(formed, careful))
    assert seen[:30] == seen[30:]


@pytest.mark.parametrize("vectorized", [False, True])
def test_a_failed_fit_keeps_its_data_in_the_table_and_in_its_file(tmp_path, vectorized):
    data = run(vectorized=vectorized).data
    faulty = Faulty(sampler, {data[7, 0]: sys.exit})

    sims = run(sampler=faulty, vectorized=vectorized, on_error="record")
    sims.save(tmp_path / "sims")

    for table in (sims, Simulations.load(tmp_path / "sims")):
        assert_array_equal(table.failures[0].data, data[7], strict=True)


def test_an_error_hands_over_weights_and_the_data_that_await_a_fit():
    options = {
        "vectorized_sampler": True,
        "batch_size": 10,
        "proposal": [norm(0, 2)] * 2,
    }
    whole = run(sampler=batch_sampler, **options)

    with pytest.raises(SimulationError) as caught:
        run(sampler=Faulty(batch_sampler, {whole.data[15, 0]: sys.exit}), **options)

    assert_array_equal(caught.value.simulations.log_ratio, whole.log_ratio[:10])
    assert_array_equal(caught.value.unfitted.data, whole.data[10:])


def interrupt():
    raise KeyboardInterrupt


def test_an_interrupt_names_what_was_under_way():
    with pytest.raises(KeyboardInterrupt) as caught:
        run(Faulty(simulator, {WHOLE.theta[4, 0]: interrupt}))

    seed = re.search(r"simulation 4, .* seed=(\d+)", caught.value.__notes__[0])[1]
    data = simulator(WHOLE.theta[4], np.random.default_rng(int(seed)))
    assert_array_equal(data, WHOLE.data[4])
    assert len(caught.value.simulations) == 4


def test_calibrate_hands_over_every_round_and_tells_of_failures():
    def failing(theta, rng):
        return sys.exit() if counted.n_calls == 26 else simulator(theta, rng)

    counted = Counted(failing)
    arguments = [1.0, 0.0], PRIOR, counted, sampler
    with pytest.raises(SimulationError) as caught:
        calibrate(*arguments, n_simulations=40, **QUIET)
    assert len(caught.value.simulations) == 25

    counted.n_calls = 0
    with pytest.warns(UserWarning, match="1 of 40 .* another prior"):
        calibrate(*arguments, n_simulations=40, on_error="record", **QUIET)
    with pytest.raises(SimulationError, match=r"observed data: .*sys\.exit\(2\)"):
        calibrate(*arguments[:3], lambda data, rng: sys.exit(2), **QUIET)


def test_progress_false_also_hides_the_bars_of_the_fit(monkeypatch, capsys):
    monkeypatch.setattr(limits, "SLOW_SECONDS", 0)
    with warnings.catch_warnings(action="ignore"):
        calibrate([1, 0], PRIOR, simulator, sampler, n_simulations=12, **QUIET)
        check(PRIOR, simulator, sampler, max_simulations=12, **QUIET)

    assert capsys.readouterr().err == ""


def never(values, rng):
    pytest.fail("Work was spent before the refusal.")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"timeout": 0}, "timeout"),
        ({"timeout": "1h"}, "timeout"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"n_simulations": 10**9}, "at most 10,000,000 simulations"),
    ],
)
def test_bad_settings_are_refused_before_any_call(options, message):
    with pytest.raises(ValueError, match=message):
        run(never, **options)
    with pytest.raises(ValueError, match=message):
        calibrate([0, 0], PRIOR, never, never, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quantities": {"a": np.add}}, "a parameter and a quantity"),
        ({"quantities": lambda theta: theta}, r"must take \(theta, data\)"),
        ({"bounds": {"a": (0, None)}}, "outside"),
    ],
)
def test_check_refuses_before_any_call_what_a_look_would(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        check(PRIOR, never, never, **QUIET, **options)


@pytest.mark.parametrize(
    ("n_params", "proposal"), [(1001, "normal"), (3001, "prior"), (10**5, "prior")]
)
def test_calibrate_refuses_too_many_parameters_before_any_call(n_params, proposal):
    with pytest.raises(ValueError, match=f"at most .* got {n_params:,}"):
        calibrate([0], norm(np.zeros(n_params)), never, never, proposal=proposal)


@posix
def test_a_table_that_cannot_fit_in_memory_is_refused_after_one_simulation(monkeypatch):
    monkeypatch.setattr(os, "sysconf", lambda name: 1000)
    counted = Counted(lambda theta, rng: np.zeros(10_000))

    with pytest.raises(MemoryError, match=r"30 simulations of 0\.08 MB"):
        run(counted, None)
    assert counted.n_calls == 1


@pytest.mark.slow
def test_a_timeout_stops_a_hang_in_compiled_code_and_keeps_the_data(tmp_path):
    stuck = Faulty(sampler, {WHOLE.data[29, 0]: hang})

    sims = run(sampler=stuck, timeout=1, on_error="record", checkpoint=tmp_path)

    assert_only_these_failed(sims, {29: ("sampler", "timeout of 1 s")})
    resume = partial(run, never, on_error="record", checkpoint=tmp_path)
    assert_same(resume(never, timeout=1), sims)
    assert_same(resume(sampler, timeout=60), WHOLE)


class LikeRay(MultiprocessingBackend):
    """Like Ray's, it gives no generator."""


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["loky", LikeRay()], ids=["loky", "no generator"])
def test_a_crash_without_a_timeout_is_blamed_on_its_own_simulation(backend):
    with parallel_config(backend):
        faulty = Faulty(simulator, {WHOLE.theta[0, 0]: crash})
        sims = run(faulty, n_jobs=2, on_error="record")

    assert_only_these_failed(sims, {0: ("simulator", "died with exit status 3")})


def test_a_batch_that_hangs_costs_only_the_guilty_row():
    stuck = Faulty(lambda theta, rng: theta, {WHOLE.theta[29, 0]: hang})

    sims = run(stuck, None, vectorized=True, timeout=0.5, on_error="record")

    assert_array_equal(sims.data, WHOLE.theta[:29])


@pytest.mark.slow
def test_a_call_is_not_blamed_for_what_earlier_calls_did_to_its_process():
    counted = Counted(lambda theta, rng: crash() if counted.n_calls > 20 else theta)

    assert_array_equal(run(counted, None, timeout=math.inf).data, WHOLE.theta)


@pytest.mark.slow
def test_compiling_does_not_count_against_a_models_timeout(monkeypatch):
    def compiling(theta, rng):
        time.sleep(1.5 * (counted.n_calls == 1))
        return simulator(theta, rng)

    counted = Counted(compiling)
    deadline = _experiment.Deadline(1.0, warm_up=60.0)
    monkeypatch.setattr(_experiment.Experiment, "deadline", deadline)

    assert_same(run(counted), WHOLE)


@pytest.mark.slow
def test_check_and_calibrate_share_a_process_and_give_the_same_result(tmp_path):
    def logged(data, rng):
        (tmp_path / str(os.getpid())).touch()
        return rng.normal(data / 2, 0.7, size=(50, 2))

    def results(**options):
        options |= QUIET
        result = calibrate(
            [1, 0], PRIOR, simulator, logged, n_simulations=30, **options
        )
        report = check(PRIOR, simulator, logged, max_simulations=18, **options)
        return result.draws, report.pvalue

    with warnings.catch_warnings(action="ignore"):
        assert_equal(results(timeout=60), results())
    assert len([*tmp_path.iterdir()]) == 3
    with pytest.raises(SimulationError, match=r"condition_on: .* timeout"):
        check(PRIOR, never, lambda x, rng: hang(), condition_on=[0, 0], timeout=0.1)


# The simulator and the programs that it starts hold a pipe open while they live.
ORPHANS = """
import signal, subprocess, sys
from tests.simulation.models import hang, run

def stuck(theta, rng):
    subprocess.Popen(["sleep", "600"])
    if sys.platform == "linux":
        subprocess.Popen(["sleep", "600"], process_group=0)
    print(flush=True)
    hang()

signal.signal(signal.SIGINT, signal.default_int_handler)
run(stuck, timeout=600)
"""


@posix
@pytest.mark.slow
@pytest.mark.parametrize("name", ["SIGKILL", "SIGINT"])
def test_no_process_outlives_its_run(name):
    with subprocess.Popen(
        [sys.executable, "-c", ORPHANS],
        cwd=Path(__file__).parents[2],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        bufsize=0,
    ) as process:
        assert process.stdout.read(1) == b"\n"
        process.send_signal(getattr(signal, name))

        assert select.select([process.stdout], [], [], 60)[0]
        assert process.stdout.read(1) == b""


def test_a_batch_that_fails_by_its_data_gives_no_row_a_second_chance():
    def simulator(theta, rng):
        data = rng.normal(theta)
        if np.any(data > 1):
            raise ValueError("too large")
        return data

    options = {"vectorized": True, "batch_size": 2, "on_error": "record"}
    with pytest.warns(UserWarning, match="simulations failed"):
        sims = simulate(
            norm(),
            simulator,
            n_simulations=4000,
            progress=False,
            random_state=0,
            **options,
        )

    # One repeat alone loses 19%.
    assert len(sims.failures) / 4000 == pytest.approx(norm.sf(1 / 2**0.5), abs=0.025)
    for failure in sims.failures[:50]:
        with pytest.raises(ValueError, match="too large"):
            simulator(np.array([failure.theta]), np.random.default_rng(failure.seed))
