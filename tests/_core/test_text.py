import pandas as pd
import pytest

from skcalib._core.text import as_cell, printable, printable_lines, text_frame


@pytest.mark.parametrize(
    "name", ["mu", "L[0, 1]", r"$\sigma_8$", "θ₁", "a-b", "x=1", "-1.5e3", "-", "速さ"]
)
def test_ordinary_names_stay_as_they_are(name):
    assert as_cell(name) == printable(name) == name


@pytest.mark.parametrize("name", ["=1+1", "+a", "-log(s)", "@a", " =a", "-1+2"])
def test_a_formula_is_quoted_once(name):
    assert as_cell(name) == as_cell(as_cell(name)) == f"'{name}"


def test_control_characters_are_spelled_out():
    assert printable("\x1b[31ma\r\n\x9b\u202e") == r"\x1b[31ma\r\n\x9b\u202e"
    assert printable_lines("a\x07\nb") == "a\\x07\nb"


def test_a_frame_keeps_its_numbers_and_quotes_its_labels_and_text():
    frame = pd.DataFrame({"=c": [-1.0, 2.0], "t": ["@a", None]}, index=["-x", "y"])
    before = frame.copy()
    assert text_frame(frame).to_csv().split() == [",'=c,t", "'-x,-1.0,'@a", "y,2.0,"]
    pd.testing.assert_frame_equal(frame, before)
    plain = pd.DataFrame({"a": [1], "b": [("=x",)], "c": ["text"]})
    pd.testing.assert_frame_equal(text_frame(plain), plain, check_index_type=True)
