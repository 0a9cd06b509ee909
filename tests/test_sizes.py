"""The manual's table of limits is that of the code, and the limits are enforced."""

import re
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import skcalib
from skcalib import metrics
from skcalib._core import limits

ROOT = Path(skcalib.__file__).parent
PAGE = (Path(__file__).parents[1] / "doc" / "sizes.md").read_text("utf-8")
CELLS = " ; ".join(re.findall(r"(?m)^\|.*\|(.*)\|$", PAGE))


def stated_limits():
    for path in ROOT.rglob("*.py"):
        if re.search(r"= Limit\(", path.read_text("utf-8")):
            parts = path.relative_to(ROOT.parent).with_suffix("").parts
            values = vars(import_module(".".join(parts))).values()
            yield from (value for value in values if isinstance(value, limits.Limit))


def other_limits():
    """Return those whose refusal is part of a wider check."""
    equal, unequal = metrics._wasserstein._MAX_PAIRS["exact"]
    return {
        round(equal**0.5),
        unequal,
        metrics._ensemble._MAX_MEMBERS,
        import_module("skcalib.metrics._mmd.pvalue")._MAX_DRAWS,
        skcalib.surrogates._likelihood_ratio._MAX_PARAMS,
        import_module("skcalib.tasks._reference.general")._MAX_PARAMS,
    }


def test_the_table_gives_every_limit_and_no_other():
    found = set(stated_limits())
    for limit in found:
        assert f" {limit.most:,} {limit.what}" in CELLS, limit
    listed = re.findall(r"(?:^|;) +(\d[\d,]*) ", CELLS)
    numbers = {int(number.replace(",", "")) for number in listed}
    assert numbers == {limit.most for limit in found} | other_limits()


def fit(estimator, **data):
    return lambda X, y: estimator.fit(X, y, **data)


@pytest.mark.parametrize(
    ("call", "n_params"),
    [
        (fit(skcalib.JointCalibrationTest()), 1000),
        (fit(skcalib.ScoringRuleCalibrator()), 3000),
        (fit(skcalib.ScoringRuleCalibrator(family="diagonal")), 5000),
        (fit(skcalib.AutoCalibrator()), 3000),
        (lambda X, y: metrics.kl_divergence(y, y), 2000),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                (fit(skcalib.LocalC2ST(), data=np.arange(10.0)), 10_000),
                (fit(skcalib.CoverageCalibrator()), 50_000),
                (fit(skcalib.ConfidenceSets()), 10_000),
                (lambda X, y: metrics.moment_errors(y, y), 10_000),
            ]
        ),
    ],
)
def test_one_parameter_too_many_is_refused(call, n_params):
    members = np.random.default_rng(0).normal(size=(10, 9, n_params + 1))
    with pytest.raises(ValueError, match=f"at most {n_params:,} parameters; got"):
        call(members[:, 1:], members[:, 0])


def test_wide_data_are_refused_before_they_are_copied():
    with pytest.raises(ValueError, match=r"at most 40,000,000 entries.*embedding"):
        skcalib.MisspecificationTest().fit(np.broadcast_to(1.0, (500, 80_001)))


@pytest.mark.parametrize("kind", [skcalib.SBCValidator, skcalib.CoverageTest])
def test_a_validator_gives_the_same_in_any_blocks_of_columns(monkeypatch, kind):
    members = np.random.default_rng(0).normal(size=(40, 10, 70))
    X, y = members[:, 1:], members[:, 0]
    split = kind(n_resamples=99, random_state=0).fit(X, y)
    monkeypatch.setattr(
        "skcalib.diagnostics._test.uniformity.row_blocks", lambda *_, **__: [slice(70)]
    )
    whole = kind(n_resamples=99, random_state=0).fit(X, y)
    assert split.pvalue_ == whole.pvalue_
    np.testing.assert_array_equal(split.pvalues_, whole.pvalues_)


@pytest.mark.filterwarnings("ignore::skcalib.calibration.CorrectionWarning")
@pytest.mark.parametrize(
    "call",
    [
        fit(skcalib.JointCalibrationTest(n_resamples=19)),
        fit(skcalib.SBCValidator()),
        fit(skcalib.ScoringRuleCalibrator()),
        fit(skcalib.CoverageCalibrator()),
        lambda X, y: metrics.mmd(X[0], y),
        lambda X, y: metrics.wasserstein(y, y),
    ],
)
def test_a_slow_call_shows_a_bar(monkeypatch, capsys, call):
    members = np.random.default_rng(0).normal(size=(30, 10, 2))
    monkeypatch.setattr(limits, "SLOW_SECONDS", 0)
    call(members[:, 1:], members[:, 0])
    assert "[00:0" in capsys.readouterr().err
