import re
import runpy
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from skcalib import JointCalibrationTest, ScoringRuleCalibrator, diagnose
from skcalib.diagnostics._explain.advice import (
    _BUGS,
    _CORRECTIONS,
    _NO_CORRECTION,
    _SHAPES,
    Adviser,
)
from skcalib.diagnostics._explain.distortion import confirmed
from skcalib.diagnostics._explain.limits import _ranker
from skcalib.diagnostics._explain.modes import fragile, missing_mode
from tests.posteriors import gaussian

CASES = runpy.run_path(Path(__file__).parents[2] / "examples/benchmarks/findings.py")


def report_on(case, n_params, n_sims=300, **given):
    X, y, data = CASES["simulate"](case, n_params, np.random.default_rng(0), n_sims)
    return diagnose(X, y, data=data, n_resamples=299, random_state=0, **given)


def kinds(report):
    return [finding.kind for finding in report.findings]


def advice(report):
    return " ".join(finding.advice for finding in report.findings)


def test_constants_change_no_finding_and_have_no_coverage():
    X, y, data = gaussian(0, 150, 40, shift=1, scale=0.5)
    # One is the same everywhere, and one is known in each simulation.
    fixed = np.column_stack([np.zeros(150), data[:, 0]])
    report = diagnose(
        np.dstack([np.tile(fixed[:, None], (1, 40, 1)), X]),
        np.hstack([fixed, y]),
        parameter_names=["zero", "known", "a", "b"],
        random_state=0,
    )
    assert {"bias", "too_narrow"} <= {*kinds(report)}
    assert {name for f in report.findings for name in f.parameters} == {"a", "b"}
    table = report.to_frame("parameters").drop(columns=["level", "contraction"])
    assert table.isna().all(axis=1).tolist() == [True, True, False, False]
    assert re.search(r"zero +constant", str(report))
    assert sorted(report.plot().names) == ["a", "b"]


@pytest.mark.parametrize(
    "name",
    [
        "correlations lost, gamma, 3",
        "a third as wide, Cauchy, 1",
        "narrow, and bias follows data, 3",
        "a fifth in a lost mode 6 sd off, 3",
        "lost sign, 3",
        pytest.param("correlations lost on a lattice, 196", marks=pytest.mark.slow),
        pytest.param("lost mode 2.5 sd off in each, 10", marks=pytest.mark.slow),
    ],
)
def test_the_findings_are_the_planted_faults(name):
    case, n_params, planted = CASES["CAUSES"][name]
    assert {*kinds(report_on(case, n_params))} == planted


def test_correlated_estimates_do_not_confirm_each_other():
    rng = np.random.default_rng(0)
    z = 0.6 * rng.normal(size=(300, 30)) + 0.8 * rng.normal(size=(300, 1))
    shared = 0.64 + 0.36 * np.eye(30)
    assert np.mean([confirmed(row, 5e-3, shared=shared).any() for row in z]) < 0.05
    assert confirmed(np.full(30, 1.6), 5e-3, shared=np.eye(30)).all()


def test_numeric_fields_hold_the_planted_sizes():
    case = partial(CASES["moved"], shift=0.4, scale=0.5, rho=0.6)
    found = {f.measure: f for f in report_on(case, 2, 1000).findings}
    planted = {"bias": (0.8, 0), "spread": (2, 1), "correlation": (0.6, 0)}
    for measure, (size, expected) in planted.items():
        finding = found[measure]
        assert finding.low < finding.estimate < finding.high < finding.low + 0.4
        assert abs(finding.estimate - size) < finding.high - finding.low
        assert finding.expected == pytest.approx(expected, abs=0.05)


def test_a_change_with_the_data_is_stated_for_the_given_draws_in_the_users_units():
    X, y, _ = gaussian(0, 600, 40, 1, scale=0.5)
    dose = np.resize([10.0, 20.0], 600)
    X += np.where(dose > 15, 0.5, -0.5)[:, None, None] * 0.5**0.5
    report = diagnose(X, y, data=pd.DataFrame({"dose": dose}), random_state=0)
    finding = report.findings[kinds(report).index("data_dependent")]
    assert (finding.measure, finding.feature) == ("range of bias", "data['dose']")
    # A shift of one true sd is two of the narrow draws' sds.
    assert finding.estimate == pytest.approx(2, abs=0.6)
    assert re.search(r"is -.* is 10, but \+.* is 20$", finding.effect)
    display = report.plot("errors")
    z = (X.mean(axis=1) - y) / X.std(axis=1)
    assert np.array_equal(display.values, dose)
    assert np.median(np.abs(display.errors - z[:, 0])) < 1e-3


@pytest.mark.parametrize("exact", [False, True])
def test_a_lost_mode_is_named_and_never_widened(exact):
    report = report_on(partial(CASES["lost"], scale=0.6), 2, exact=exact)
    first = report.findings[0]
    assert (first.kind, first.parameters) == ("missing_mode", ["theta[0]"])
    assert first.estimate == pytest.approx(0.5, abs=0.1)
    assert report.findings[1].parameters == ["theta[1]"]
    named = set(re.findall(r"\w+Calibrator", advice(report)))
    assert named == (set() if exact else {"AutoCalibrator"})


@pytest.mark.parametrize("law", ["normal", "exponential", "standard_cauchy", "uniform"])
@pytest.mark.parametrize(("shift", "scale"), [(0, 0.05), (0, 0.4), (4, 1), (3, 0.3)])
def test_a_shift_or_a_wrong_width_is_no_missing_mode(law, shift, scale):
    values = getattr(np.random.default_rng(0), law)(size=(400, 40, 2))
    centre = np.median(values)
    values[:, 1:] = shift + scale * (values[:, 1:] - centre) + centre
    assert missing_mode(values) is None


@pytest.mark.parametrize(
    ("name", "corrects"),
    [
        ("two modes, wrong weights", False),
        ("narrow along a circle", False),
        ("narrow along a straight ridge", True),
        ("two modes, shifted", True),
    ],
)
def test_no_map_is_advised_that_would_move_modes_or_a_ridge(name, corrects):
    report = report_on(CASES["ADVICE"][name], 2)
    assert report.findings
    named = re.findall(r"\w+Calibrator", advice(report))
    assert named[0] == "AutoCalibrator"
    assert (len(set(named)) > 1) == corrects


@pytest.mark.parametrize("law", ["normal", "uniform", "lognormal", "standard_cauchy"])
def test_one_mode_is_not_fragile(law):
    draws = getattr(np.random.default_rng(0), law)(size=(40, 100, 3))
    assert not fragile(draws, [0, 1, 2], mixing=False)


def test_the_advice_names_no_call_that_would_raise():
    rng = np.random.default_rng(0)
    X, y, data = gaussian(0, 100, 10, 1)
    X, wide = rng.normal(size=X.shape), data + rng.normal(size=(100, 2001))
    with pytest.raises(ValueError, match="at most 2,000"):
        ScoringRuleCalibrator(family="conditional").fit(X, y, data=wide)
    assert "2,000 summaries" in advice(diagnose(X, y, data=wide, random_state=0))

    X, y, _ = gaussian(0, 200, 1, 1, shift=2)
    with pytest.raises(ValueError, match="draws"):
        ScoringRuleCalibrator().fit(X, y)
    report = diagnose(X, y, random_state=0)
    assert kinds(report) == ["bias"]
    assert "Calibrator" not in advice(report)


def test_an_exact_sampler_gets_the_same_findings_and_advice_on_bugs():
    X, y, _ = gaussian(0, shift=1, scale=0.5)
    test = JointCalibrationTest(exact=True, random_state=0)
    usual, exact = diagnose(X, y, random_state=0), clone(test).fit(X, y).report_
    assert (
        usual.to_frame()
        .drop(columns="advice")
        .equals(exact.to_frame().drop(columns="advice"))
    )
    assert "Jacobian" in advice(exact)
    assert "parametrisation" in advice(exact)
    assert "Calibrator" not in str(exact)
    with pytest.raises(ValueError, match="exact must be True or False"):
        diagnose(X, y, exact="no")


def test_no_advice_for_an_exact_sampler_names_a_calibrator():
    adviser = Adviser(True, n_draws=100, data_size=3, weighted=True, n_unconverged=2)
    for topic in _BUGS | _CORRECTIONS | _SHAPES | _NO_CORRECTION:
        assert "calibrat" not in adviser(topic).lower()
    assert adviser("too_narrow").startswith("First mend the 2 ")


def test_detectable_sizes_follow_each_parameters_draws():
    rng = np.random.default_rng(0)
    z = np.dstack([rng.normal(size=(300, 101)), rng.standard_t(3, (300, 101))])
    report = diagnose(z[:, 1:], z[:, 0], random_state=0)
    normal, heavy = report.to_frame("parameters").detectable_too_wide
    # A t(3) holds half of the normal law's information on a scale.
    assert np.log1p(heavy) / np.log1p(normal) == pytest.approx(2**0.5, abs=0.15)
    assert f"{heavy:.0%} too wide" in report.limits[0]
    assert "normal posterior" not in report.limits[0]
    counts = rng.poisson(2, (100, 30, 1))
    assert "normal posterior" in diagnose(counts[:, 1:], counts[:, 0]).limits[0]


def test_a_planted_truth_is_ranked_among_the_other_members():
    z = np.sort(np.random.default_rng(0).standard_cauchy((5, 12)))
    for moved in (z + 0.7, z - 0.7, 3 * z):
        below = (z[:, None] < moved[..., None]) & ~np.eye(12, dtype=bool)
        assert np.array_equal(_ranker(z)(moved), below.sum(axis=2))


@pytest.mark.slow
def test_stated_sizes_are_caught_with_heavy_tails():
    runs = np.array([CASES["sizes"]("t(3), 1, 100, 300", seed) for seed in range(40)])
    assert 0.7 < runs[:, 3:].mean() < 0.95


def test_a_parameter_that_never_moves_gets_no_figure_in_sds_and_no_correction():
    X, y, data = gaussian(0, 100, 20)
    report = diagnose(X * [1, 0], y, data=data, n_resamples=99, random_state=0)
    assert (kinds(report)[0], report.findings[0].measure) == ("too_narrow", "share")
    assert "data_dependent" not in kinds(report)
    assert "no spread" in report.findings[0].advice
