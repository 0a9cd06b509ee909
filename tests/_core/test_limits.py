import re
from itertools import count

import pytest

from skcalib._core import limits
from skcalib._core.limits import Limit, progress_bar
from skcalib._core.notes import warn
from skcalib._core.parallel import Parallel, delayed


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


def test_a_timed_call_shows_the_count_of_the_work_within_it(monkeypatch, capsys):
    monkeypatch.setattr(limits, "SLOW_SECONDS", 0)
    monkeypatch.setattr("tqdm.std.time", count().__next__)  # tqdm redraws each time.

    @progress_bar("Fitting")
    def fit():
        with progress_bar("Folds", 3) as bar:
            list(bar.over(range(3)))
        warn("A note.", stacklevel=2)

    with pytest.warns(UserWarning) as caught:
        fit()
    assert re.search(r"Fitting \[.*Folds 3/3\]", capsys.readouterr().err)
    assert caught[0].filename == __file__


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_finished_tasks_bring_up_the_bar(monkeypatch, capsys, n_jobs):
    monkeypatch.setattr(limits, "SLOW_SECONDS", 0)
    with progress_bar("Fitting"):
        Parallel(n_jobs, prefer="threads")(delayed(abs)(k) for k in range(9))
    assert "Fitting" in capsys.readouterr().err
