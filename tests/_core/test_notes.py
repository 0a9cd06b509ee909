import json
import pickle

import pytest

from skcalib._core.notes import Note, warn_of


def test_a_note_is_text_and_keeps_its_kind_in_a_pickle():
    note = pickle.loads(pickle.dumps(Note("Thinned.", "thinning", warns=True)))
    assert json.dumps([note]) == '["Thinned."]'
    assert (note.kind, note.warns) == ("thinning", True)


def test_the_flag_and_not_the_words_choose_a_warning():
    with pytest.warns(UserWarning) as caught:
        warn_of([Note("The draws are autocorrelated"), Note("Other", warns=True)])
    assert [str(warning.message) for warning in caught] == ["Other"]
