import pytest

from skcalib._core import limits
from skcalib._core.limits import Limit, progress_bar


def test_a_refusal_gives_the_limit_the_size_and_the_way_out():
    limit = Limit(1000, "parameters", "Pass fewer.")
    limit.check(1000, "fit")
    message = "fit takes at most 1,000 parameters; got 1,001. Pass fewer."
    with pytest.raises(ValueError, match=message):
        limit.check(1001, "fit")


def test_a_bar_appears_only_once_the_work_is_slow(monkeypatch, capsys):
    now = 0.0
    monkeypatch.setattr(limits, "monotonic", lambda: now)
    with progress_bar("Outer", 4) as outer:
        assert list(outer.over("ab")) == ["a", "b"]
        assert capsys.readouterr().err == ""
        with progress_bar("Inner", 9) as inner:
            now = 60.0
            inner.update()
    shown = capsys.readouterr().err
    assert "Outer" in shown and "2/4" in shown and "Inner" not in shown


def test_a_hidden_bar_hides_those_within_it(monkeypatch, capsys):
    monkeypatch.setattr(limits, "SLOW_SECONDS", 0)
    with progress_bar("Outer", shown=False), progress_bar("Inner") as inner:
        inner.update()
    assert capsys.readouterr().err == ""
