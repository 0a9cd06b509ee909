import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose

from skcalib import CoverageTest, SBCValidator, diagnose
from tests.posteriors import gaussian

NAMES = ["mu", *(f"beta[{j}]" for j in range(13)), "$tau"]
SETTINGS = {"parameter_names": NAMES, "n_resamples": 99, "random_state": 0}


@pytest.fixture(scope="module")
def case():
    X, y, _ = gaussian(0, 100, 41, 15)
    X[..., 0] += 1
    return X, y


@pytest.fixture(scope="module")
def report(case):
    return diagnose(*case, **SETTINGS)


def legend(axes):
    return [text.get_text() for text in axes.get_legend().get_texts()]


def title(figure):
    return " ".join(text.get_text() for text in figure.texts)


def test_estimates_are_drawn_against_their_truths(case, report):
    X, y = case
    display = report.plot("recovery", parameters=["$tau", "mu"], label="VI")
    assert_allclose(display.truth, y[:, [14, 0]])
    assert_allclose(display.estimate, np.median(X[..., [14, 0]], axis=1))
    assert_allclose(display.interval[:, 1].T, np.quantile(X[..., 0], [0.05, 0.95], 1))
    assert_allclose(display.ax_[1].lines[0].get_xdata(), y[:, 0])
    assert "VI" in legend(display.ax_[0])
    display.figure_.canvas.draw()


def test_variables_are_chosen_by_name(case, report):
    sbc = SBCValidator(**SETTINGS).fit(*case)
    assert sbc.plot("histogram", parameters=["beta[3]", "mu"]).names == [
        "beta[3]",
        "mu",
    ]
    display = sbc.plot("sharpness", parameters="beta", max_panels=2)
    assert all(name.startswith("beta") for name in display.names)
    assert title(display.figure_) == "The worst 2 of 13"
    display = report.plot(parameters=["beta[3]"])
    assert display.names == display.ranks.names == ["beta[3]"]
    assert display.coverage == report.coverage[4]
    with pytest.raises(ValueError, match=r"'sigma', but this plot can show mu, beta"):
        sbc.plot(parameters="sigma")


def test_a_plot_of_the_worst_says_so(case, report):
    sbc = SBCValidator(**SETTINGS).fit(*case)
    assert "The worst 2 of 15" in title(sbc.plot(max_panels=2).figure_)
    assert not title(sbc.plot(parameters="mu").figure_)
    display = report.plot(max_panels=1)
    assert "The worst 1 of 15" in title(display.ranks.figure_)
    assert "the worst 12 of 15" in display.ax_[1].get_title()
    display = CoverageTest(**SETTINGS).fit(*case).plot()
    assert display.ax_.get_title() == "The worst 8 of 15"


def test_an_overlay_keeps_each_variable_in_its_panel(case):
    X, y = case
    first = SBCValidator(**SETTINGS).fit(X, y).plot(max_panels=2, label="before")
    other = SBCValidator(**SETTINGS).fit(X - np.eye(15)[0] + np.eye(15)[14], y)
    second = other.plot(ax=first.ax_, label="_after")
    assert second.names == first.names
    assert [text.strip("\u200b") for text in legend(first.ax_[0])] == [
        "before",
        "_after",
    ]

    coverage, (_, axes) = CoverageTest(**SETTINGS).fit(X, y), plt.subplots()
    coverage.plot(parameters="mu", ax=axes, label="A")
    coverage.plot(parameters=["mu", "beta[0]"], ax=axes, label="B")
    assert legend(axes) == ["A", "B: mu", "B: beta[0]"]


def test_the_evidence_tells_apart_groups_that_share_the_smallest_pvalue():
    X, y, _ = gaussian(0, scale=0.5)
    display = diagnose(X, y, n_resamples=99, random_state=0).plot(max_panels=1)
    assert display.pvalues["spread"] == display.pvalues["dependence"] == 0.01
    assert display.strengths["spread"] > 1.3 * display.strengths["dependence"]
    assert display.ax_[0].patches[0].get_width() == display.strengths["spread"]
    assert "spread" in display.causes


def test_a_plot_refuses_what_it_cannot_draw(report):
    with pytest.raises(ValueError, match="no such feature"):
        report.plot("errors")
    with pytest.raises(ValueError, match='"summary" plot takes no label'):
        report.plot(label="VI")
