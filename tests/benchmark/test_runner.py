import sys

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from scipy import stats

from skcalib import metrics, simulate
from skcalib.benchmark import Calibrated
from skcalib.inference import SMCABC, RejectionABC, SyntheticLikelihood
from skcalib.tasks import get_task
from tests.benchmark.helpers import (
    Returns,
    Shifted,
    exact,
    gap,
    normal_task,
    run,
    untimed,
)
from tests.simulation.models import crash, hang

RNG = np.random.default_rng(0)
DRAWS = RNG.normal(size=(300, 2))


def test_every_combination_has_a_row_with_its_cost_and_score(capsys):
    tasks = {"one": normal_task(), "two": normal_task(name="other")}

    results = run(tasks, {"good": Shifted(), "bad": Shifted(20)}, progress=True)

    table = results.to_frame()
    assert len(table.drop_duplicates(list(table)[:4])) == len(table) == 2 * 2 * 2 * 3
    assert list(table.n_simulator_calls) == list(table.budget)
    assert np.all(
        (table.simulator_seconds > 0) & (table.simulator_seconds < table.seconds)
    )
    expected = np.where(table.algorithm == "bad", 20 / table.budget, 0)
    np.testing.assert_allclose(table.gap, expected, atol=0.27)  # 4.7 standard errors.
    assert "24/24" in capsys.readouterr().err


def test_built_in_algorithms_run_on_built_in_tasks_and_are_left_alone(capsys):
    algorithms = [RejectionABC(), SMCABC()]

    results = run("gaussian_mixture", algorithms, [100, 3000], metrics="mmd")

    assert list(results["n_simulator_calls"]) == list(results["budget"])
    assert results.draws["gaussian_mixture", "SMCABC", 100, 2].shape == (300, 2)
    means = results["mmd"].reshape(2, 2, 3).mean(axis=2)
    assert np.all(means[:, 1] < means[:, 0])
    assert vars(algorithms[0]) == vars(RejectionABC())
    assert capsys.readouterr() == ("", "")


@pytest.mark.slow
def test_each_built_in_metric_prefers_the_true_posterior():
    task = normal_task(log_likelihood=lambda t, x: stats.norm.logpdf(x, t).sum(axis=1))
    names = ["c2st", "c2st_sbibm", "mmd", "wasserstein", "kl_divergence"]
    names += ["kernel_stein_discrepancy", "median_distance"]
    algorithms = {"good": Shifted(), "bad": Shifted(50)}

    results = run(task, algorithms, 10, metrics=names, n_observations=1, n_draws=100)

    assert results.metrics == names
    assert all(results[name][0] < results[name][1] - 0.3 for name in names)
    # With 300 draws against 100, always guessing "draw" would score 0.75.
    assert results["c2st_sbibm"][0] < 0.66


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_a_run_depends_on_the_seed_and_on_nothing_around_it(backend):
    alone = run(algorithms=RejectionABC(), budgets=100, n_observations=2)
    with parallel_config(backend=backend):
        crowd = run(algorithms=[Shifted(), RejectionABC()], n_jobs=2)

    assert untimed(crowd)[9:11] == untimed(alone)
    other = run(algorithms=RejectionABC(), budgets=100, random_state=1)
    assert not set(other["gap"]) & set(alone["gap"])


def test_runs_have_seeds_of_their_own_even_if_the_algorithm_has_one():
    algorithms = {seed: Shifted(random_state=seed) for seed in (None, 0, 1)}

    results = run(algorithms=algorithms, observations=np.zeros((3, 2)))

    assert len({draws[0, 0] for draws in results.draws.values()}) == 18


def test_the_stein_discrepancy_knows_the_support():
    task = get_task("gaussian_linear_uniform")
    algorithms = {
        "exact": Returns(
            lambda p, s, x: task.reference_posterior(x, n_draws=500, random_state=0)
        ),
        "shrunk": Returns(
            lambda p, s, x: RNG.normal(x / 2, 0.1, (500, 10)).clip(-1, 1)
        ),
    }

    results = run(task, algorithms, 1, metrics="kernel_stein_discrepancy")

    exact, shrunk = results["kernel_stein_discrepancy"].reshape(2, 3)
    assert np.all(np.abs(exact) < 2)  # Without the bounds it is in the tens.
    assert np.all(shrunk > exact)


def test_given_observations_and_references_are_used_by_name():
    observed = np.array([[10, 0], [0, 20]])
    references = [exact(x, 50, RNG) for x in observed]
    tables = [pd.DataFrame({"b": r[:, 1], "a": r[:, 0]}) for r in references]
    by_name = Returns(
        lambda p, s, x: {"b": DRAWS[:, 1] + x[1], "a": DRAWS[:, 0] + x[0]}
    )

    results = run(
        normal_task(reference=None),
        by_name,
        10,
        observations={"normal": observed},
        references={"normal": tables},
        n_observations=None,
        metrics=metrics.mmd,
    )

    pairs = zip(observed, references, strict=True)
    assert list(results["mmd"]) == [metrics.mmd(DRAWS + x, r) for x, r in pairs]


def test_code_that_writes_to_its_input_spoils_no_other_run():
    def spoil(*arrays):
        for array in arrays:
            array += 100
        return 0

    spoiler = Returns(lambda prior, simulator, x: DRAWS + spoil(x))

    results = run(algorithms=[spoiler, Shifted(20)], metrics=[spoil, gap])

    assert list(results["gap"][6:]) == list(run()["gap"])


@pytest.mark.parametrize(
    ("function", "message", "n_calls"),
    [
        (lambda p, s, x: [s(x, RNG), 1 / 0], "ZeroDivisionError", 1),
        (lambda p, s, x: [s(x, RNG) for _ in range(11)], "over its budget of 10", 10),
        (lambda p, s, x: DRAWS * np.nan, "NaN", 0),
        (lambda p, s, x: DRAWS.T, r"\(2, 300\)|300", 0),
        (lambda p, s, x: None, "returned None", 0),
    ],
)
def test_a_failed_run_is_recorded_and_the_rest_go_on(function, message, n_calls):
    algorithms = [Returns(function), Shifted()]

    with pytest.warns(UserWarning, match=f"3 of 6 runs failed.*({message})"):
        results = run(algorithms=algorithms, budgets=10)

    assert results.failures == results.rows[:3]
    assert list(np.isnan(results["gap"])) == [True] * 3 + [False] * 3
    assert results["n_simulator_calls"][0] == n_calls
    with pytest.raises(RuntimeError, match="run of 'Returns' on observation 0"):
        run(algorithms=algorithms, budgets=10, on_error="raise")


def test_a_failed_metric_or_reference_costs_only_what_needs_it():
    def reference(x, n_draws, rng):
        return exact(x, n_draws, rng) if x[0] else 1 / 0

    with pytest.warns(UserWarning, match="2 of 2 runs failed"):
        results = run(
            normal_task(reference=reference, observations=[[0, 0], [1, 1]]),
            budgets=10,
            n_observations=None,
            metrics={"gap": gap, "odd": lambda a, b: np.nan, "fit": "median_distance"},
        )

    assert results["error"][0].startswith("The reference failed: ZeroDivision")
    assert results["error"][1].startswith("The metric 'odd' failed")
    assert list(np.isnan(results["gap"])) == [True, False]
    assert np.isfinite(results["fit"]).all()


@pytest.mark.filterwarnings("ignore:The chains")
def test_synthetic_likelihood_may_exceed_its_budget_and_reports_it():
    algorithm = SyntheticLikelihood(n_candidates=20, n_repeats=5, n_warmup=10)

    with pytest.warns(UserWarning, match="over its budget of 10"):
        results = run(algorithms=algorithm, budgets=10, n_observations=1)

    assert results["n_simulator_calls"][0] == 20 + 5 * (20 + 20 * 11 + 300)
    assert not results.failures


def test_simulations_that_an_algorithm_spreads_over_workers_are_counted():
    def spreading(prior, simulator, observed):
        return simulate(
            prior, simulator, n_simulations=9, n_jobs=2, progress=False
        ).theta

    results = run(algorithms=Returns(spreading), budgets=10, on_error="raise")

    assert list(results["n_simulator_calls"]) == [9, 9, 9]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tasks": "three_moons"}, "must be one of"),
        ({"tasks": [normal_task(), normal_task()]}, "distinct names"),
        ({"tasks": normal_task(reference=None)}, "cannot compute a reference"),
        ({"algorithms": []}, "algorithms is empty"),
        ({"algorithms": RejectionABC}, r"write RejectionABC\(\)"),
        ({"algorithms": gap}, "needs the method sample_posterior"),
        ({"algorithms": [Shifted(), Shifted(1)]}, "Pass a dict"),
        ({"budgets": [100, 0]}, "Each budget must be an integer"),
        ({"metrics": "accuracy"}, "must be one of"),
        ({"metrics": {"budget": gap}}, "a name of its own"),
        ({"n_observations": 11}, "has only 10"),
        ({"observations": {"norml": DRAWS}}, "among the tasks"),
        ({"observations": [[0, np.nan]] * 3}, "NaN"),
        ({"tasks": "two_moons", "observations": [0, 0]}, r"observed\[None\]"),
        ({"references": [DRAWS] * 10}, "must come with their observations"),
        ({"references": [DRAWS], "observations": DRAWS}, "one reference for each"),
    ],
)
def test_bad_arguments_are_refused_before_any_work(options, message, tmp_path):
    with pytest.raises((ValueError, TypeError), match=message):
        run(checkpoint=tmp_path / "run", **options)

    assert not (tmp_path / "run").exists()


def never(*arguments):
    pytest.fail("Work was spent before the refusal.")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metrics": lambda draws: 0.0}, r"must take \(draws, reference\)"),
        ({"metrics": "kernel_stein_discrepancy"}, "no log likelihood"),
        ({"metrics": "kl_divergence", "n_draws": 2}, "cannot score 2 draws"),
        ({"n_draws": 10**6}, "at most 100,000 draws"),
        ({"algorithms": Calibrated(Returns(never), "affine")}, "calibrator must be"),
        ({"timeout": -1}, "timeout"),
    ],
)
def test_what_would_fail_every_run_is_refused_before_any(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        run(normal_task(reference=never), **{"algorithms": Returns(never), **options})


def test_an_exit_is_a_failure_and_an_error_hands_over_what_had_finished():
    algorithms = {"sound": Shifted(), "exits": Returns(lambda *_: sys.exit())}

    with pytest.raises(RuntimeError, match="SystemExit") as caught:
        run(algorithms=algorithms, on_error="raise")

    draws = caught.value.results.draws
    assert [key.algorithm for key in draws if draws[key] is not None] == ["sound"] * 6


@pytest.mark.slow
def test_a_run_that_hangs_or_crashes_is_recorded_and_spares_the_others():
    algorithms = {
        "crashes": Returns(lambda *_: crash()),
        "sound": Shifted(20),
        "hangs": Returns(lambda *_: hang()),
    }
    options = {"budgets": 10, "n_observations": 1}

    with pytest.warns(UserWarning, match="2 of 3 runs"):
        results = run(algorithms=algorithms, timeout=1, **options)

    crashed, sound, late = results
    assert "exit status 3" in crashed["error"] and "timeout" in late["error"]
    assert sound["gap"] == run(**options)["gap"][0]
    assert "1/1" in repr(results)
