"""A user's names stay text, in a terminal and in a spreadsheet."""

import csv
import io
import warnings

import numpy as np
import pandas as pd
import pytest

import skcalib

NAMES = ["=1+1", "\x1b[31mred", "@c\r"]
rng = np.random.default_rng(0)
Y = pd.DataFrame(rng.normal(size=(60, 3)), columns=NAMES)
Y[NAMES[1]] *= 4
X = 0.4 * rng.normal(size=(60, 20, 3))
DATA = Y.rename(columns=lambda name: f"{name}!") + rng.normal(size=Y.shape)


def assert_text(*things):
    for thing in things:
        if isinstance(thing, pd.DataFrame):
            thing = thing.to_csv(lineterminator="\n")
            cells = [cell for row in csv.reader(io.StringIO(thing)) for cell in row]
            assert not [cell for cell in cells if cell.startswith(("=", "@"))]
        assert "\x1b" not in str(thing) and "\r" not in str(thing)


def test_a_report_keeps_names_as_text_and_as_keys():
    report = skcalib.diagnose(X, Y, data=DATA, n_resamples=99, random_state=0)
    tables = [report.to_frame(rows) for rows in ("findings", "parameters", "fits")]
    effects = [finding.effect for finding in report.findings]
    assert_text(report, report._repr_html_(), *tables, *effects, *report.notes)
    assert r"\x1b[31mred" in str(report)
    assert report.parameter_names == NAMES


def test_corrections_and_checks_keep_names_as_text():
    methods = {"=a": X, "\x1b[2J": 2 * X}
    with warnings.catch_warnings(record=True, action="always") as caught:
        reports = [
            skcalib.ScoringRuleCalibrator(family="shift").fit(X, Y).report_,
            skcalib.StackingCalibrator(random_state=0).fit(methods, Y).report_,
        ]
    assert any("red" in str(warning.message) for warning in caught)
    comparison = skcalib.compare(methods, Y, random_state=0)
    outlier = skcalib.MisspecificationTest().fit(DATA).test(DATA.iloc[0] + 99)
    assert_text(*reports, comparison, comparison.to_frame(), outlier)
    assert_text(*(warning.message for warning in caught))


def test_an_error_keeps_a_name_as_text():
    with pytest.raises(ValueError, match="red") as error:
        skcalib.ScoringRuleCalibrator(bounds={NAMES[1]: (0, 1)}).fit(X, Y)
    assert_text(error.value)
