import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from skcalib.benchmark import Calibrated
from skcalib.calibration import ScoringRuleCalibrator
from skcalib.inference import RejectionABC
from tests.benchmark.helpers import Returns, Shifted, gap, normal_task, run, untimed
from tests.inference.models import simulator


def watched_task(calls, stop_at=None, error=KeyboardInterrupt):
    """Notes each run of Shifted, by its one call with a single theta."""

    def watched(theta, rng):
        if len(theta) == 1:
            calls.append(1)
            if len(calls) == stop_at:
                raise error
        return simulator(theta, rng)

    return normal_task(simulator=watched)


@pytest.mark.parametrize("seed", [0, None])
def test_an_interrupted_benchmark_resumes_where_it_stopped(tmp_path, seed):
    with pytest.raises(KeyboardInterrupt):
        run(watched_task([], stop_at=5), checkpoint=tmp_path)
    calls = []

    resumed = run(watched_task(calls), checkpoint=tmp_path, random_state=seed)

    assert len(calls) == 2
    assert untimed(resumed) == untimed(run())
    assert run(watched_task(calls), checkpoint=tmp_path).rows == resumed.rows
    assert len(calls) == 2


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
def test_a_killed_benchmark_resumes(tmp_path):
    script = (
        "import os, sys\n"
        "from tests.benchmark.helpers import gap as true_gap, run\n"
        "def gap(draws, reference, calls=[]):\n"
        "    calls.append(1)\n"
        "    if len(calls) == 3: os.kill(os.getpid(), 9)\n"
        "    return true_gap(draws, reference)\n"
        "run(metrics=gap, checkpoint=sys.argv[1])"
    )
    command = [sys.executable, "-c", script, str(tmp_path)]
    killed = subprocess.run(command, cwd=Path(__file__).parents[2], check=False)
    calls = []

    resumed = run(watched_task(calls), checkpoint=tmp_path)

    assert killed.returncode == -signal.SIGKILL
    assert not calls
    assert untimed(resumed) == untimed(run())


def test_more_of_anything_extends_a_checkpoint(tmp_path):
    run(budgets=100, n_observations=2, checkpoint=tmp_path)
    more = {"algorithms": {"new": Shifted(), "Shifted": Shifted(20)}}
    more["metrics"] = ["mmd", gap]
    calls = []

    extended = run(watched_task(calls), checkpoint=tmp_path, **more)

    assert len(calls) == 12 - 2
    assert untimed(extended) == untimed(run(**more))


def test_a_recorded_failure_is_tried_again_only_when_raising(tmp_path):
    with pytest.warns(UserWarning, match="1 of 6 runs failed"):
        run(watched_task([], 2, MemoryError), checkpoint=tmp_path)
    with pytest.warns(UserWarning, match="1 of 6 runs failed.*MemoryError"):
        run(checkpoint=tmp_path)

    assert untimed(run(checkpoint=tmp_path, on_error="raise")) == untimed(run())


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"random_state": 1}, "seed"),
        ({"tag": "v2"}, "tag"),
        ({"n_draws": 200}, "n_draws"),
        ({"tasks": normal_task(prior=[stats.norm(1)] * 2)}, "prior of 'normal'"),
        ({"observations": np.ones((3, 2))}, "observation 0 of 'normal'"),
        ({"algorithms": Shifted(21)}, "algorithm named 'Shifted'"),
        ({"metrics": {"gap": "mmd"}}, "metric named 'gap'"),
        (
            {
                "observations": normal_task().observations,
                "references": np.ones((10, 5, 2)),
            },
            "reference 0 of 'normal'",
        ),
    ],
)
def test_other_inputs_under_the_same_name_are_refused(tmp_path, change, name):
    first = run(checkpoint=tmp_path)

    with pytest.raises(ValueError, match=f"made with another {name}"):
        run(checkpoint=tmp_path, **change)

    assert run(checkpoint=tmp_path).rows == first.rows


def test_nested_settings_count_and_the_number_of_workers_does_not(tmp_path):
    def run_with(**settings):
        both = Calibrated(RejectionABC(), ScoringRuleCalibrator(**settings))
        return run(None, both, 100, n_observations=1, checkpoint=tmp_path)

    assert run_with(family="shift").rows == run_with(family="shift", n_jobs=2).rows
    with pytest.raises(ValueError, match="another algorithm named 'RejectionABC "):
        run_with(family="diagonal")


def test_a_second_writer_is_refused(tmp_path):
    second = Returns(lambda *_: run(checkpoint=tmp_path))

    with pytest.raises(RuntimeError, match="in use by another writer"):
        run(algorithms=second, checkpoint=tmp_path, on_error="raise")


def test_a_damaged_piece_is_redone_with_a_warning(tmp_path):
    first = run(checkpoint=tmp_path)
    path = max(tmp_path.glob("*.pieces"), key=lambda p: p.stat().st_size)
    lost = first.draws["normal", "Shifted", 100, 1].tobytes()
    path.write_bytes(path.read_bytes().replace(lost, lost[::-1]))
    calls = []

    with pytest.warns(UserWarning, match="damaged"):
        mended = run(watched_task(calls), checkpoint=tmp_path)

    assert len(calls) == 1
    assert untimed(mended) == untimed(first)
