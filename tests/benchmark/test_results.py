import pickle

import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import stats

from skcalib.benchmark import BenchmarkResults


def table(cells, task="task"):
    """Build results from {(algorithm, budget): scores}; "greedy" runs 5,000."""
    rows = [
        {
            "task": task,
            "algorithm": algorithm,
            "budget": budget,
            "observation": i,
            "n_simulator_calls": 5000 if algorithm == "greedy" else budget,
            "seconds": 2.0,
            "simulator_seconds": 1.0,
            "c2st": score,
            "error": "failed" if np.isnan(score) else None,
        }
        for (algorithm, budget), scores in cells.items()
        for i, score in enumerate(scores)
    ]
    return BenchmarkResults(rows, {})


def test_the_summary_leaves_out_and_counts_failed_runs():
    results = table({("a", 10): [0.5, np.nan, 0.6, 0.9], ("a", 20): [np.nan]})

    some, none = results.summary()

    assert some["mean"] == pytest.approx(2 / 3)
    assert some["stderr"] == pytest.approx(stats.sem([0.5, 0.6, 0.9]))
    assert (some["n_runs"], some["n_failed"], none["n_failed"]) == (4, 1, 1)
    assert np.isnan(none["mean"])
    assert results.summary("seconds")[0]["mean"] == 2
    assert "1/4     0.667 +- 0.12" in repr(pickle.loads(pickle.dumps(results)))
    with pytest.raises(ValueError, match=r"metric must be one of \['c2st'"):
        results.summary("mmd")


def test_the_smallest_budget_is_neither_lucky_nor_incomplete():
    results = table(
        {
            ("a", 10): [0.5, np.nan],
            ("a", 20): [0.5, 0.68],
            ("a", 30): [0.55, 0.57],
            ("a", 40): [0.5, 0.5],
            ("b", 10): [0.9],
            ("c", 10): [0.59],
        }
    )

    assert list(results.smallest_budget(0.6).values()) == [30, None, 10]
    assert results.smallest_budget(0.6, n_stderr=0)["task", "a"] == 20


def test_the_plot_shows_means_and_errors_at_the_true_cost():
    cells = {("a", 10): [0.7, 0.9], ("a", 100): [0.6], ("greedy", 10): [0.5, 0.5]}

    (ax,) = table(cells).plot().ax_

    first, greedy = ax.containers
    np.testing.assert_allclose(first[0].get_xydata(), [[10, 0.8], [100, 0.6]])
    np.testing.assert_allclose(first[2][0].get_segments()[0][:, 1], [0.7, 0.9])
    assert greedy[0].get_xdata() == [5000]


def test_names_stay_text_and_failed_cells_are_skipped():
    results = table({("_a $\\x$", 10): [0.7], ("b", 10): [np.nan]}, task="$\\y$")
    _, ax = plt.subplots()

    results.plot().figure_.canvas.draw()
    results.plot(ax=ax).figure_.canvas.draw()

    assert len(ax.get_legend().get_texts()) == 2


def test_names_stay_text_in_a_spreadsheet_and_a_terminal():
    results = table({("=1+1", 100): [0.5]}, task="\x1b[31mred")

    assert r"\x1b[31mred,'=1+1," in results.to_frame().to_csv()
    assert r"\x1b[31mred" in repr(results)
    assert results.rows[0]["algorithm"] == "=1+1"
