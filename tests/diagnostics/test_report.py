import pickle
from html.parser import HTMLParser

import matplotlib.pyplot as plt
import pytest

from skcalib import diagnose
from tests.posteriors import gaussian

NAMES = ["<b>", "$x$", "a_1", "</p><script>alert(1)</script>", "\u03c4 & {0}"]


@pytest.fixture(scope="module")
def failed():
    X, y, data = gaussian(0, n_params=5, scale=0.5)
    return diagnose(X, y, data=data, parameter_names=NAMES, random_state=0)


class Page(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.texts, self.links = set(), [], []
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for key, value in attributes if key in ("src", "href")]

    def handle_data(self, text):
        self.texts.append(text)


def test_the_page_stands_alone_and_keeps_names_as_text(failed, tmp_path):
    failed.to_html(tmp_path / "report.html")
    for text in ((tmp_path / "report.html").read_text("utf-8"), failed._repr_html_()):
        page = Page(text)
        assert set(NAMES) <= set(page.texts)
        assert not page.tags & {"b", "script"}
        assert all(link.startswith("data:") for link in page.links)
    assert "img" in Page(failed.to_html()).tags
    assert not plt.get_fignums()


def test_a_rejection_prints_the_cause_and_the_advice(failed):
    text = str(pickle.loads(pickle.dumps(failed)))
    assert text.startswith("FAILED")
    assert "1. too_narrow" in text
    assert "90% intervals cover" in text
    assert "ScoringRuleCalibrator" in text


def test_a_pass_says_what_it_does_not_prove():
    X, y, data = gaussian(0)
    without = diagnose(X, y, alpha=0.002, random_state=0)
    for words in ("could have missed", "No data= was passed", "wrong simulator"):
        assert words in " ".join(str(without).split())
    assert "No data=" not in str(diagnose(X, y, data=data, random_state=0))
    assert without.to_frame().empty


def test_sharpness_agrees_with_the_closed_form():
    report = diagnose(*gaussian(0, 4000, 20, 1)[:2], random_state=0)
    # A standard normal law has an expected energy score of 1 / sqrt(pi).
    assert report.prior_energy_score == pytest.approx(0.5642, rel=0.03)
    assert report.energy_score == pytest.approx(0.5642 * 0.5**0.5, rel=0.06)
    assert report.contraction == pytest.approx([0.5], abs=0.05)


def test_tables(failed):
    assert list(failed.to_frame()) == [
        "kind",
        "parameters",
        "pvalue",
        "effect",
        "advice",
        "measure",
        "estimate",
        "low",
        "high",
        "expected",
        "feature",
    ]
    table = failed.to_frame("parameters")
    assert list(table.index) == NAMES
    assert table["coverage"].between(0.45, 0.72).all()
