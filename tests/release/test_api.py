"""A program written against a release's names and arguments keeps working."""

import json
from pathlib import Path

import pytest

from tests.release.api import describe, is_compatible, signature

RELEASES = sorted(Path(__file__).with_name("files").iterdir())


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_names_and_signatures_have_only_gained(release):
    then, now = json.loads((release / "api.json").read_text()), describe()

    assert not then.keys() - now.keys()
    assert not [name for name in then if not is_compatible(then[name], now[name])]


@pytest.mark.parametrize(
    ("later", "compatible"),
    [
        (lambda a, b=1, *, c=2: 0, True),
        (lambda a, b=1, d=0, *, e=0, c=2: 0, True),
        (lambda a=0, b=1, *, c=2: 0, True),
        (lambda a, b, *, c=2: 0, False),
        (lambda a, d=0, b=1, *, c=2: 0, False),
        (lambda a, b=1, *, c=2, d: 0, False),
        (lambda a, b=1, *, c=3: 0, False),
        (lambda a, *, b=1, c=2: 0, False),
        (lambda x, b=1, *, c=2: 0, False),
        (lambda a, b=1: 0, False),
    ],
)
def test_only_new_optional_arguments_are_compatible(later, compatible):
    released = signature(lambda a, b=1, *, c=2: 0)
    assert is_compatible(released, signature(later)) == compatible
