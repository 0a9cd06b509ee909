import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

from skcalib._core.notes import Note, silenced, warn, warn_of


def test_a_note_is_text_and_keeps_its_kind_in_a_pickle():
    note = pickle.loads(pickle.dumps(Note("Thinned.", "thinning", warns=True)))
    assert json.dumps([note]) == '["Thinned."]'
    assert (note.kind, note.warns) == ("thinning", True)


def test_the_flag_and_not_the_words_choose_a_warning():
    with pytest.warns(UserWarning) as caught:
        warn_of([Note("The draws are autocorrelated"), Note("Other", warns=True)])
    assert [str(warning.message) for warning in caught] == ["Other"]


def test_silence_holds_only_the_warnings_that_it_names():
    with (
        pytest.warns(Warning) as caught,
        silenced(RuntimeWarning) as by_kind,
        silenced(starts=["Thin"]) as by_text,
        silenced(starts=[]),
    ):
        warn("Thinned.")
        warn("Overflow.", RuntimeWarning)
        warn("Other.")
    assert [str(warning.message) for warning in caught] == ["Other."]
    assert caught[0].filename == __file__
    assert [*map(str, by_text + by_kind)] == ["Thinned.", "Overflow."]


def test_silence_ends_with_its_block_and_spares_other_threads():
    with pytest.warns(UserWarning) as caught:
        with silenced(), ThreadPoolExecutor(1) as pool:
            pool.submit(warn, "Another thread.").result()
        warn("After.")
    assert len(caught) == 2
