"""The corner plot, and the density estimates behind it."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.integrate import trapezoid

from skcalib import plot_corner
from skcalib._core.kde import joint_density, marginal_density

LEVELS = np.array([0.5, 0.9])


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def areas(contours):
    x, y, density, heights = contours
    cell = (x[2, 1] - x[1, 1]) * (y[1, 2] - y[1, 1])
    return np.array([np.sum(density >= height) * cell for height in heights])


@pytest.mark.parametrize(("width", "unit"), [(1, 1), (1e-4, 1), (0.1, 1e-12)])
def test_contours_have_the_area_of_a_normal_ridge_however_thin(width, unit):
    x, noise = np.random.default_rng(0).normal(size=(2, 5000))
    found = areas(joint_density(x, unit * (x + width * noise), LEVELS))
    assert_allclose(found, np.pi * width * unit * stats.chi2.ppf(LEVELS, 2), rtol=0.12)


def test_separate_modes_keep_their_masses_and_widths():
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(2, 5000))
    values = rng.choice([-1, 1], 5000, p=[0.3, 0.7]) + 0.03 * noise[0]
    x, density = marginal_density(values)

    assert trapezoid(density * (x < 0), x) == pytest.approx(0.3, abs=0.03)
    assert density.max() == pytest.approx(0.7 * stats.norm.pdf(0, 0, 0.03), rel=0.2)
    contours = joint_density(values, noise[1], LEVELS)
    assert np.all(contours.density[np.abs(contours.x) < 0.8] < contours.heights.min())


def test_a_bound_is_neither_crossed_nor_dipped_at():
    values = np.random.default_rng(0).random((2, 5000))
    x, density = marginal_density(values[0])
    assert x.min() >= 0 and x.max() <= 1
    assert_allclose(density, 1, atol=0.25)
    _, y, density, _ = joint_density(values[0], values.mean(axis=0) ** 0.2, LEVELS)
    assert y[density > 0].max() <= 1.001


def test_resampled_copies_do_not_make_spikes():
    rng = np.random.default_rng(0)
    x, density = marginal_density(rng.choice(rng.normal(size=500), 10_000))
    assert np.abs(density - stats.norm.pdf(x)).max() < 0.15


def test_whole_numbers_show_their_shares():
    x, density = marginal_density(np.repeat([0.0, 1, 3], [50, 30, 20]))
    assert_allclose(np.interp([0, 1, 2, 3], x, density), [0.5, 0.3, 0, 0.2])


def test_labelled_input_is_matched_by_name():
    draws = np.random.default_rng(0).normal(size=(200, 3)) + np.array([0, 10, 20])
    after = {"a": draws[:, 0], "beta": draws[:, 1:]}
    before = pd.DataFrame(draws[:, ::-1], columns=["beta[1]", "beta[0]", "a"])
    truth = {"beta": [10, 20], "a": 0}
    display = plot_corner(
        before.assign(derived=1), after, truth=truth, parameters=["beta[1]", "a"]
    )

    assert display.names == ["beta[1]", "a"]
    assert_array_equal(display.truth, [20, 0])
    assert_array_equal(display.marginals["before"], display.marginals["after"])
    assert_allclose(display.limits.mean(axis=1), [20, 0], atol=1.5)
    with pytest.raises(ValueError, match="parameter_names="):
        plot_corner(draws, after)
    with pytest.raises(ValueError, match="truth must have names"):
        plot_corner(after=after, truth=[0, 10, 20])
    with pytest.raises(ValueError, match="beta"):
        plot_corner({"a": draws[:, 0]}, after)
    names = ["beta[1]", "beta[0]", "a"]
    display = plot_corner(draws[:, ::-1], after, parameter_names=names, parameters="a")
    assert_array_equal(display.marginals["before"], display.marginals["after"])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("n_draws", [2, 100])
def test_degenerate_draws_are_drawn_and_text_stays_text(n_draws):
    u = np.random.default_rng(0).random(n_draws)
    draws = {"$x_$": u, "_rest": 1e-9 * (1 - u), "fixed": 0 * u, "coin": u > u.mean()}
    display = plot_corner(reference=draws, labels={"reference": "_$a^$"})
    display.figure_.canvas.draw()
    assert display.legend_.get_texts()[0].get_text().endswith(r"_\$a^\$")


def test_bad_input_is_named():
    draws = np.random.default_rng(0).normal(size=(30, 11))
    for message, arguments in {
        "at least one": {},
        "at most 10": {"after": draws},
        "before has 3": {"before": draws[:, :3], "after": draws[:, :2]},
        "truth has 1": {"after": draws[:, :2], "truth": 0.0},
        "can show": {"after": draws, "parameters": "b"},
        "labels may": {"after": draws[:, 0], "labels": {"exact": "NUTS"}},
        "1 by 1 axes": {"after": draws[:, 0], "ax": [None, None]},
    }.items():
        with pytest.raises(ValueError, match=message):
            plot_corner(**arguments)
