"""What the report of `calibrate` says, and how often it is wrong."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal, stats

from skcalib import ScoringRuleCalibrator, calibrate
from skcalib.calibration import CorrectionWarning
from tests.calibration.normal_model import NormalModel


@pytest.fixture(scope="module")
def result():
    model = NormalModel(n_params=2, bias=1, width=0.5)
    return model.calibrate(n_simulations=400, alpha=0.005)


def test_coverage_and_score_agree_with_closed_forms(result):
    report = result.report
    reach = 0.5 * stats.norm.ppf(0.5 + report.levels[:, None] / 2)
    before = stats.norm.cdf(1 + reach) - stats.norm.cdf(1 - reach)

    # The rows take on the error at the observation, with the noise of its estimate.
    assert np.abs(report.coverage_before - before).max() < 0.16
    assert np.abs(report.coverage_after - report.levels[:, None]).max() < 0.11
    # The energy score of an exact standard normal in two dimensions is sqrt(pi) / 2.
    scale = result.simulations.theta.std()
    assert report.score_after == pytest.approx(-np.sqrt(np.pi) / 2 / scale, rel=0.15)
    assert report.helped
    assert report.passed
    assert not report.diagnosis_before.passed
    assert str(report).startswith("The correction helped")


@pytest.mark.parametrize(("level", "coverage"), [(0.9, 0.6), (0.5, 0.95)])
def test_a_better_score_has_not_helped_if_a_coverage_strayed(result, level, coverage):
    report = result.report
    before, after = report.coverage_before.copy(), report.coverage_after.copy()
    row = list(report.levels).index(level)
    before[row, 1], after[row, 1] = level, coverage

    strayed = replace(report, coverage_before=before, coverage_after=after)

    assert report.helped
    assert not strayed.helped
    assert "coverage of b far from nominal" in " ".join(str(strayed).split())


def test_the_report_says_what_the_calibrator_held_back(result):
    assert result.report.correction is result.calibrator.report_
    held = {"b": (("scale",), "it brought no clear gain")}
    correction = replace(result.report.correction, held_back=held)
    assert "Held back scale for b" in str(replace(result.report, correction=correction))


def test_table_plots_and_pickling(result):
    table = result.report.to_frame().set_index(["parameter", "level"])
    assert table.coverage_after["b", 0.9] == result.report.coverage_after[-2, 1]

    curves = {line.get_label(): line for line in result.report.plot().ax_[1].lines}
    assert_array_equal(
        curves["corrected"].get_ydata(), result.report.coverage_after[:, 1]
    )
    panel = result.plot(reference=result.draws, truth={"b": 7, "a": 0}).ax_[1]
    grid, density = panel.lines[1].get_data()
    assert np.average(grid, weights=density) == pytest.approx(
        result.draws[:, 1].mean(), abs=0.1
    )
    assert_allclose(panel.lines[-1].get_xdata(), 7)
    corner = result.plot_corner(truth={"b": 7, "a": 0}, parameters="b")
    assert corner.truth == [7] and list(corner.marginals) == ["before", "after"]

    copy = pickle.loads(pickle.dumps(result))
    assert str(copy.report) == str(result.report)


def test_an_overfitted_map_is_reported_as_harm():
    flexible = ScoringRuleCalibrator(penalty=0)
    settings = {"calibrator": flexible, "proposal": "prior", "n_simulations": 12}
    result = NormalModel(n_params=5, n_draws=30).calibrate(weights="unit", **settings)
    sims, report = result.simulations, result.report

    assert result.calibrator.score(sims.draws, sims.theta) > report.score_before
    assert report.score_after < report.score_before
    assert not report.helped
    assert "did not help" in str(report)


def test_a_fault_that_the_family_cannot_repair_is_named():
    model = NormalModel(bias=3, width=0.3)
    with pytest.warns(CorrectionWarning, match="A fault remains") as caught:
        report = model.calibrate(family="shift", n_simulations=200).report

    assert len(caught) == 1  # The folds' fits add none.
    assert caught[0].filename.endswith("normal_model.py")
    assert report.helped
    assert not report.passed
    assert report.findings[0].kind == "too_narrow"
    assert "A FAULT REMAINS after it: too narrow (a)" in " ".join(str(report).split())


def test_an_exact_chain_in_its_order_is_not_blamed():
    def chain(data, rng):
        steps = rng.normal(size=700) * np.sqrt(1 - 0.8**2)
        return data + signal.lfilter([1], [1, -0.8], steps)[100:, None]

    result = NormalModel().calibrate(sampler=chain, alpha=0.002, n_simulations=200)

    assert result.report.diagnosis_before.passed
    assert result.report.passed
    assert np.corrcoef(result.draws[1:, 0], result.draws[:-1, 0])[0, 1] > 0.6


@pytest.mark.parametrize(
    ("settings", "count"), [({}, 1), ({"proposal": "draws"}, 2), ({"parameters": 0}, 2)]
)
def test_an_approximate_pvalue_is_called_so(settings, count):
    report = NormalModel(n_params=2).calibrate(n_simulations=60, **settings).report
    assert " ".join(str(report).split()).count("approximate p") == count


@pytest.mark.filterwarnings("ignore:The weights have collapsed")
def test_too_few_simulations_are_not_a_pass():
    report = NormalModel().calibrate(n_simulations=10).report
    assert not report.passed
    assert "too few simulations" in str(report)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "parameters"),
    [
        (NormalModel(prior_sd=1, n_draws=50), None),
        pytest.param(
            NormalModel(n_params=2, bias=3, width=0.5, n_draws=50),
            ["a"],
            marks=pytest.mark.exhaustive,
        ),
    ],
)
def test_false_alarms(model, parameters):
    reports = [
        model.calibrate(parameters=parameters, alpha=0.1, random_state=seed).report
        for seed in range(60)
    ]
    limit = stats.binom.ppf(0.999, 60, 0.1)
    assert sum(not report.passed for report in reports) <= limit
    if not model.bias:
        assert sum(not report.diagnosis_before.passed for report in reports) <= limit
        assert sum(report.helped for report in reports) <= limit


@pytest.mark.slow
def test_the_noise_of_a_trend_does_not_fail_draws_that_were_left_alone():
    report = calibrate(
        np.zeros(50),
        stats.norm(np.zeros(50)),
        lambda theta, rng: rng.normal(theta),
        lambda data, rng: rng.normal(data / 2, 0.5**0.5, (100, 50)),
        n_simulations=100,
        proposal="prior",
        family="shift",
        progress=False,
        random_state=0,
    ).report
    assert not report.changed
    assert report.diagnosis_after.pvalue == report.diagnosis_before.pvalue
