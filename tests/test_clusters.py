"""One process, two processes and a real dask cluster give identical results."""

import time

import numpy as np
import pytest
from joblib import parallel_config
from numpy.testing import assert_equal
from scipy import stats

import skcalib
from skcalib.benchmark import run_benchmark
from skcalib.inference import SMCABC, RejectionABC
from skcalib.simulation import SimulationError
from tests.posteriors import gaussian
from tests.simulation.models import (
    Counted,
    Faulty,
    assert_only_these_failed,
    crash,
    fragile,
    hang,
    run,
    sampler,
    simulator,
)

pytestmark = pytest.mark.peers

# Large enough to be split among the workers.
X, Y, DATA = gaussian(0, n_sims=600, n_draws=400, n_params=3, scale=0.97)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    import dask
    from distributed import Client, LocalCluster

    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            local_directory=tmp_path_factory.mktemp("dask"),
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


def simulations(n_jobs, folder):
    with pytest.warns(UserWarning, match="simulations failed"):
        sims = run(fragile, on_error="record", checkpoint=folder, n_jobs=n_jobs)
    many = run(n_simulations=2000, vectorized=True, n_jobs=n_jobs)
    return vars(sims), vars(many)


def posterior_sampler(n_jobs, folder):
    step = skcalib.PosteriorSampler(sampler, n_jobs=n_jobs, random_state=0)
    return step.transform(DATA[:50, :2])


def calibration(n_jobs, folder):
    result = skcalib.calibrate(
        [1.0, 0.0],
        stats.Normal(mu=[1.0, 1.0], sigma=2),
        simulator,
        lambda data, rng: rng.normal(data, 0.3, size=(50, 2)),
        n_simulations=40,
        checkpoint=folder,
        n_jobs=n_jobs,
        progress=False,
        random_state=0,
    )
    return result.draws, vars(result.simulations)


def sbc(n_jobs, folder):
    test = skcalib.SBCValidator(
        quantities={"error": lambda theta, data: np.sum((theta - data) ** 2, axis=1)},
        n_jobs=n_jobs,
        random_state=0,
    ).fit(X, Y, data=DATA)
    return test.ranks_, test.pvalues_, test.pvalue_


def coverage(n_jobs, folder):
    test = skcalib.CoverageTest(region="tarp", n_jobs=n_jobs, random_state=0).fit(X, Y)
    return test.coverage_, test.pvalue_


def diagnosis(n_jobs, folder):
    report = skcalib.diagnose(0.9 * X, Y, data=DATA, n_jobs=n_jobs, random_state=0)
    return report.pvalue, [(f.kind, f.pvalue, f.effect) for f in report.findings]


def benchmark(n_jobs, folder):
    results = run_benchmark(
        "two_moons",
        [RejectionABC(), SMCABC()],
        300,
        n_observations=2,
        metrics="mmd",
        n_draws=200,
        on_error="raise",
        checkpoint=folder,
        n_jobs=n_jobs,
        progress=False,
        random_state=0,
    )
    return results["mmd"], results["n_simulator_calls"], dict(results.draws)


@pytest.mark.parametrize(
    "job",
    [simulations, posterior_sampler, calibration, sbc, coverage, diagnosis, benchmark],
)
def test_results_are_identical_on_every_backend(client, tmp_path, job):
    def n_tasks():
        return client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)

    expected, before = job(1, tmp_path / "one"), n_tasks()

    assert_equal(job(2, tmp_path / "two"), expected)
    assert n_tasks() == before
    with parallel_config(backend="dask"):
        assert_equal(job(None, tmp_path / "cluster"), expected)
    assert n_tasks() > before


def test_an_error_on_the_cluster_is_reported_and_the_run_resumes(client, tmp_path):
    with parallel_config(backend="dask"):
        with pytest.raises(SimulationError, match=r"seed=\d+: .*diverged"):
            run(fragile, checkpoint=tmp_path)
        assert_equal(vars(run(checkpoint=tmp_path)), vars(run(n_jobs=1)))


@pytest.mark.filterwarnings("ignore:.*simulations failed")
def test_a_hang_on_the_cluster_is_recorded_and_leaves_no_process(client):
    def children():
        import psutil

        return [child.cmdline() for child in psutil.Process().children()]

    stuck, before = {run().data[29, 0]: hang}, client.run(children)
    with parallel_config(backend="dask"):
        sims = run(sampler=Faulty(sampler, stuck), timeout=1, on_error="record")

    assert_only_these_failed(sims, {29: ("sampler", "timeout")})
    assert client.run(children) == before


@pytest.mark.filterwarnings("ignore:.*simulations failed")
def test_a_simulation_that_kills_a_worker_of_the_cluster_is_recorded(client):
    faulty = Faulty(simulator, {run().theta[29, 0]: crash})
    with parallel_config(backend="dask", wait_for_workers_timeout=120):
        sims = run(faulty, on_error="record")

    assert_only_these_failed(sims, {29: ("simulator", "exit status 3")})


def test_a_cluster_whose_workers_expire_ends_the_run_and_keeps_its_work(tmp_path):
    from distributed import Client, LocalCluster, get_worker

    whole = run()

    def expire():
        worker = get_worker()
        worker.loop.add_callback(worker.close, executor_wait=False)
        time.sleep(2)

    with (
        LocalCluster(
            n_workers=1,
            threads_per_worker=1,
            processes=False,
            protocol="tcp://",
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            local_directory=tmp_path / "dask",
        ) as cluster,
        Client(cluster, set_as_default=False) as own,
        parallel_config(backend="dask", client=own, wait_for_workers_timeout=0.5),
        pytest.raises(TimeoutError, match="no workers") as caught,
    ):
        run(Faulty(simulator, {whole.theta[20, 0]: expire}), checkpoint=tmp_path)

    counted = Counted()
    assert_equal(vars(run(counted, checkpoint=tmp_path)), vars(whole))
    assert 30 - counted.n_calls == len(caught.value.simulations) > 10
