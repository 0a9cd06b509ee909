import json
import pickle
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from skcalib import CoverageCalibrator, ScoringRuleCalibrator
from skcalib._core.storage import VERSION, read_archive, write_archive
from skcalib.calibration._score.families import FAMILIES
from tests.calibration.test_custom import ShiftAndScale, dawid_sebastiani

FILES = Path(__file__).with_name("files")
BOUNDS = {"rate": (0, None), "count": (0, 60), "share": (0, 1)}


def simulate(seed, n_sims):
    """Return draws, truths and data that need every part of a calibrator."""
    rng = np.random.default_rng(seed)
    data = rng.normal(size=(n_sims, 5))
    z = rng.normal(size=(n_sims, 21, 5))
    z[:, 0, 0] += 1 + data[:, 0] ** 2 + 2 * data.std(axis=1)
    z[:, 0, 1] = z[:, 0, 1] * np.exp(0.7 * data[:, 1]) / 2
    z[:, 0, 3] += 0.5 + z[:, 0, 2]
    z[..., 1], z[..., 2] = (
        np.exp(z[..., 1]),
        np.clip(np.round(20 + 3 * z[..., 2]), 0, 60),
    )
    z[..., 3], z[..., 4] = 1 / (1 + np.exp(-z[..., 3])), 3.0
    theta = pd.DataFrame(z[:, 0], columns=["mu", "rate", "count", "share", "fixed"])
    return z[:, 1:], theta, pd.DataFrame(data, columns=list("abcde"))


X, Y, DATA = simulate(0, 200)
pytestmark = pytest.mark.filterwarnings("ignore:The correction moved")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "calibrator.skcalib"


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_comes_back_the_same(family, path):
    saved = ScoringRuleCalibrator(family=family, bounds=BOUNDS, random_state=0)
    saved.fit(X, Y, data=DATA).save(path)

    loaded = ScoringRuleCalibrator.load(path)

    assert loaded.get_params() == saved.get_params()
    assert vars(loaded).keys() == vars(saved).keys()
    assert loaded.report_ == saved.report_
    expected = saved.transform(X, data=DATA)
    assert_array_equal(loaded.transform(X, data=DATA.iloc[:, ::-1]), expected)
    assert_array_equal(
        pickle.loads(pickle.dumps(saved)).transform(X, data=DATA), expected
    )


def test_a_coverage_calibrator_comes_back_the_same(path):
    saved = CoverageCalibrator(bounds=BOUNDS).fit(X, Y, np.linspace(1, 2, 200))
    saved.save(path)
    loaded = CoverageCalibrator.load(str(path))
    assert vars(loaded).keys() == vars(saved).keys()
    assert_array_equal(loaded.transform(X), saved.transform(X))
    assert_array_equal(loaded.predict_interval(X), saved.predict_interval(X))


@pytest.mark.parametrize("bounds", [np.array([[0, np.inf]]), np.array([[0, None]])])
def test_settings_in_other_containers_and_the_flat_reading_survive(bounds, path):
    saved = ScoringRuleCalibrator(
        bounds=bounds,
        beta=np.float32(0.5),
        parameter_names=pd.Index(["rate"]),
        random_state=np.random.default_rng(0),
    )
    x, y = np.float32(X[..., 1]), np.float32(Y["rate"])
    saved.fit(x, y).save(path)
    loaded = ScoringRuleCalibrator.load(path)
    assert_array_equal(loaded.transform(x), saved.transform(x))
    assert clone(loaded).fit(x, y).parameter_names_ == ["rate"]


@pytest.mark.parametrize(
    ("key", "code", "name"),
    [
        ("family", ShiftAndScale(), "ShiftAndScale"),
        ("scoring_rule", dawid_sebastiani, "dawid_sebastiani"),
    ],
)
def test_a_users_code_is_refused_by_name(key, code, name, path):
    calibrator = ScoringRuleCalibrator(**{key: code}).fit(X[..., 0], Y["mu"])
    with pytest.raises(TypeError, match=f"{key}={name}"):
        calibrator.save(path)
    assert not path.exists()


def test_an_unfitted_calibrator_is_refused(path):
    with pytest.raises(NotFittedError):
        CoverageCalibrator().save(path)


def test_a_file_of_another_class_names_its_loader():
    with pytest.raises(ValueError, match=r"Use CoverageCalibrator\.load"):
        ScoringRuleCalibrator.load(FILES / "coverage-1.skcalib")


def test_a_newer_file_asks_for_an_upgrade(path):
    header = {"version": VERSION + 1, "kind": "ScoringRuleCalibrator"}
    with ZipFile(path, "w") as archive:
        archive.writestr("skcalib.json", json.dumps(header))
    with pytest.raises(ValueError, match=r"newer .* Upgrade"):
        ScoringRuleCalibrator.load(path)


def test_a_cut_file_and_a_pickle_are_reported_as_damaged(path):
    whole = (FILES / "affine-1.skcalib").read_bytes()
    for content in (whole[: len(whole) // 2], pickle.dumps(ScoringRuleCalibrator())):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="damaged"):
            ScoringRuleCalibrator.load(path)


@pytest.mark.parametrize(
    ("group", "key", "change"),
    [
        ("map", "shift", lambda array: array[:1]),
        ("map", "matrix", lambda array: array * np.nan),
        ("support", "known", lambda array: array.astype(int)),
        ("network", "linear", lambda array: array[1:]),
        ("features", "knots", np.ravel),
    ],
)
def test_arrays_that_do_not_fit_together_are_reported(group, key, change, path):
    kind = "ScoringRuleCalibrator"
    with read_archive(FILES / "conditional-1.skcalib", kind) as content:
        content[group][key] = change(content[group][key])
    write_archive(path, kind, content)
    with pytest.raises(ValueError, match=f"damaged.*{group}.{key}"):
        ScoringRuleCalibrator.load(path)


@pytest.mark.parametrize("name", ["affine", "conditional", "coverage"])
def test_files_of_version_1_give_what_they_gave_when_written(name):
    # Never write these files again: they stand for those that users hold.
    then, path = np.load(FILES / "results-1.npz"), FILES / f"{name}-1.skcalib"
    if name == "coverage":
        calibrator = CoverageCalibrator.load(path)
        assert_allclose(calibrator.predict_interval(then["draws"]), then["intervals"])
        corrected = calibrator.transform(then["draws"])
    else:
        calibrator = ScoringRuleCalibrator.load(path)
        corrected = calibrator.transform(then["draws"], data=then["data"])
    assert calibrator.parameter_names_ == list(Y.columns)
    assert_allclose(corrected, then[name], atol=1e-9)
