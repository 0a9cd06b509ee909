import re
import runpy
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from skcalib import JointCalibrationTest, diagnose
from tests.diagnostics.cases import from_proposal, log_densities
from tests.posteriors import gaussian
from tests.rates import assert_level

FAULTS = runpy.run_path(Path(__file__).parents[2] / "examples/benchmarks/_faults.py")


def kinds(report):
    return [finding.kind for finding in report.findings]


@pytest.mark.slow
def test_false_alarms_with_every_kind_of_input():
    found = []
    for seed in range(60):
        X, y, data = gaussian(seed, 40, 9)
        report = diagnose(
            X,
            y,
            data=data,
            quantities=lambda theta, x: theta @ x,
            **log_densities(X, y, data / 2, np.sqrt(0.5)),
            n_resamples=99,
            random_state=seed,
        )
        assert bool(report.findings) != report.passed
        found.append(report.pvalue)
    assert_level(np.array(found))


@pytest.mark.parametrize(
    ("fault", "kind", "parameters"),
    [
        ("count too high", "bias", {"theta[0]"}),
        ("narrow in mixed units", "too_narrow", {"theta[0]"}),
        ("gamma made normal", "shape", {"theta[0]"}),
        ("ring too thick", "shape", {"theta[0]", "theta[1]"}),
        ("banana straightened", "dependence", {"theta[0]", "theta[1]"}),
        ("checkerboard filled", "dependence", {"theta[0]", "theta[1]"}),
        ("bias oscillates", "data_dependent", {"theta[0]"}),
        ("correlation ignores data", "data_dependent", {"theta[0]", "theta[1]"}),
        ("last sixth of long data ignored", "data_dependent", {"theta[0]"}),
    ],
)
def test_the_first_finding_names_the_cause(fault, kind, parameters):
    X, y, data = FAULTS["TUNED"][fault](np.random.default_rng(0), 1000, 40)
    first = diagnose(X, y, data=data, random_state=0).findings[0]
    assert first.kind == kind
    assert set(first.parameters[: len(parameters)]) == parameters


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        ({"shift": 4}, "bias"),
        ({"scale": 0.1}, "too_narrow"),
        ({"scale": 5}, "too_wide"),
    ],
)
def test_the_echoes_of_a_gross_fault_are_not_reported(fault, kind):
    reports = []
    for seed in range(8):
        X, y, data = gaussian(seed, 300, **fault)
        reports.append(diagnose(X, y, data=data, random_state=0))
    assert all(kinds(report)[0] == kind for report in reports)
    assert sum(len(report.findings) > 1 for report in reports) <= 1


def test_resampled_draws_pass_and_a_coarse_grid_does_not():
    rng = np.random.default_rng(0)
    X, y, _ = gaussian(0, 600, 100)
    picks = rng.integers(100, size=(600, 40, 1))
    report = diagnose(np.take_along_axis(X, picks, 1), y, random_state=0)
    assert report.pvalue > 0.002
    assert "distinct draws of 40" in report.notes[-1]
    report = diagnose(np.round(X * 4) / 4, y, random_state=0)
    assert not report.passed
    assert "That alone can fail" in report.notes[-1]


def test_a_bias_under_a_proposal_is_no_shape():
    X, y, data, log_ratio = from_proposal(np.random.default_rng(0), 400, shift=0.5)
    report = diagnose(X, y, data=data, log_ratio=log_ratio, random_state=0)
    assert kinds(report)[0] == "bias"


def test_a_shift_of_heavy_tailed_draws_is_a_bias():
    members = np.random.default_rng(0).standard_cauchy((400, 101, 1))
    report = diagnose(members[:, 1:] + 0.6, members[:, 0], random_state=0)
    effects = {finding.kind: finding.effect for finding in report.findings}
    assert re.search("too high by .* in normal scores", effects["bias"])


def test_one_draw_does_not_name_an_echo_as_the_cause():
    X, y, _ = gaussian(0, 600, 1, scale=0.3)
    assert kinds(diagnose(X, y, random_state=0)) == ["other"]


def test_a_point_estimate_is_too_narrow():
    _, y, data = gaussian(0)
    first = diagnose(np.tile(data[:, None] / 2, (1, 20, 1)), y, random_state=0).findings
    assert first[0].kind == "too_narrow"
    assert "almost no spread" in first[0].effect


def test_weak_correlations_along_a_series_add_up():
    X, y, _ = FAULTS["TUNED"]["series made independent"](np.random.default_rng(0), 400)
    assert kinds(diagnose(X, y, random_state=0))[0] == "dependence"


def test_effects_state_the_planted_sizes():
    X, y, _ = gaussian(0, 3000, 100, 1, shift=0.25, scale=0.5)
    effects = {f.kind: f.effect for f in diagnose(X, y, random_state=0).findings}
    shift = re.search(r"too high by ([\d.]+) of their sd", effects["bias"])
    ratio = re.search(r"errors are ([\d.]+) ", effects["too_narrow"])
    assert float(shift[1]) == pytest.approx(0.5, abs=0.15)
    assert float(ratio[1]) == pytest.approx(2, abs=0.12)
    # A quarter of the posterior's sd, which is the root of a half.
    typical = re.search(r"or ([\d.]+) in a typical fit", effects["bias"])
    assert float(typical[1]) == pytest.approx(0.177, abs=0.05)


def test_a_gross_fault_in_one_of_50_parameters_reaches_the_smallest_pvalue():
    X, y, _ = gaussian(0, 100, 30, 50)
    X[..., 31] += 1.5
    report = diagnose(X, y, n_resamples=499, random_state=0)
    assert report.pvalue == 1 / 500
    assert report.findings[0].parameters[0] == "theta[31]"


def test_only_a_quantity_sees_a_fault_in_fine_detail():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(300, 30, 1)), rng.normal(size=(300, 1)).round(3)
    digit = {"digit": lambda theta, data: np.cos(2000 * np.pi * theta[:, 0])}
    last = diagnose(X, y, quantities=digit, random_state=0).findings[-1]
    assert (last.kind, last.parameters) == ("other", ["digit"])


@pytest.mark.parametrize(
    "form",
    [
        lambda x, rng: x[:, 0],
        lambda x, rng: x[:, 0] > 0,
        lambda x, rng: np.column_stack([np.full(len(x), 0.1), np.tan(x[:, 0] / 2.5)]),
        lambda x, rng: pd.DataFrame(x * 1e9, columns=["first"]),
        lambda x, rng: x[..., None] + rng.standard_cauchy((len(x), 10, 3)),
        lambda x, rng: x + 10 * rng.normal(size=(len(x), 5000)),
    ],
)
def test_data_in_any_form_expose_the_prior(form):
    rng = np.random.default_rng(0)
    X, y, data = gaussian(1, 400, 20, 1)
    report = diagnose(rng.normal(size=X.shape), y, data=form(data, rng), random_state=0)
    assert kinds(report)[0] == "data_dependent"


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_fault_of_the_stated_size_is_caught_four_times_in_five():
    text = " ".join(diagnose(*gaussian(0, 150, 30, 3)[:2], random_state=0).limits)
    bias = float(re.search(r"bias below ([\d.]+)", text)[1])
    narrow, wide = (int(size) / 100 for size in re.findall(r"less than (\d+)%", text))

    def power(shift, scale):
        caught = []
        for seed in range(40):
            z = np.random.default_rng(seed).normal(size=(150, 31, 3))
            z[:, 1:, 0] = shift + scale * z[:, 1:, 0]
            caught.append(not diagnose(z[:, 1:], z[:, 0], random_state=seed).passed)
        return np.mean(caught)

    assert min(power(bias, 1), power(0, 1 - narrow), power(0, 1 + wide)) > 0.65
    assert power(bias / 2, 1) < 0.55  # The stated size is not idly large.


def test_too_many_parameters_are_refused():
    with pytest.raises(ValueError, match=r"at most 1,000.*SBCValidator"):
        JointCalibrationTest().fit(np.zeros((5, 2, 1001)), np.zeros((5, 1001)))


def test_checks_at_the_observation_stand_apart_from_the_verdict():
    X, y, data = gaussian(0)
    alone = diagnose(X, y, data=data, random_state=0)
    report = diagnose(
        X, y, data=data, observed=[0, 15], observed_draws=X[0], random_state=0
    )
    assert report.pvalue == alone.pvalue
    assert not report.observed["misspecification"].passed
    assert "Local C2ST" in str(report)
    with pytest.raises(ValueError, match="pass data="):
        diagnose(X, y, observed=[0, 15])


def test_findings_on_real_posteriors(shared):
    def report(name, **given):
        arrays = np.load(shared / "posteriors" / f"{name}.npz")
        draws, theta, data = (arrays[key] for key in ("samples", "theta", "x"))
        return diagnose(draws, theta, data=data, random_state=0, **given)

    assert kinds(report("advi_regression"))[:2] == ["too_narrow", "dependence"]
    schools = report("eight_schools_vi", parameter_names=["mu", "tau", *"abcdefgh"])
    assert schools.findings[0].parameters[0] == "tau"


@pytest.mark.slow
def test_power_and_first_findings_on_the_conjugate_faults(shared):
    make_fault = runpy.run_path(shared / "faults.py")["make_fault"]
    rng = np.random.default_rng(0)
    expected = {
        "bias": "bias",
        "narrow": "too_narrow",
        "wide": "too_wide",
        "mean_field": "dependence",
    } | dict.fromkeys(["prior", "half_data", "local_bias"], "data_dependent")
    right = []
    for fault, kind in expected.items():
        for seed in range(4):
            X, y, data = make_fault(fault, rng, 1000)
            right.append(
                kinds(diagnose(X, y, data=data, random_state=seed))[:1] == [kind]
            )
    assert np.mean(right) >= 0.9
    X, y, data = make_fault("tails", rng, 1000)
    assert "shape" in kinds(diagnose(X, y, data=data, random_state=0))


@pytest.mark.slow
def test_extra_memory_stays_below_a_large_input():
    rng = np.random.default_rng(0)
    data, noise = rng.standard_normal((2, 10_000, 10), np.float32)
    X = rng.standard_normal((10_000, 1000, 10), np.float32)
    X += data[:, None]
    tracemalloc.start()
    report = diagnose(X, data + 1.2 * noise, data=data, random_state=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert kinds(report)[0] == "too_narrow"
    assert peak < X.nbytes
