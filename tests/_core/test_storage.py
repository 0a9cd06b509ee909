import io
import json
import os
import pickle
from zipfile import ZipFile

import numpy as np
import pytest
from numpy.testing import assert_equal

from skcalib._core import storage
from skcalib._core.storage import read_archive, write_archive

CONTENT = {
    "arrays": [np.arange(3, dtype=">i2"), np.asfortranarray(np.eye(2, 3, 1))],
    "nested": {"array": (1, None, True, "θ", [-np.inf, np.nan, 0.1, 2**70])},
    "names": np.array(["a", "b"], dtype=object),
}


def load(path, kind="Thing"):
    with read_archive(path, kind) as content:
        return content


@pytest.fixture
def path(tmp_path):
    write_archive(tmp_path / "file", "Thing", CONTENT)
    return tmp_path / "file"


def test_content_comes_back_as_it_was(path):
    assert_equal(load(path), CONTENT)
    assert isinstance(load(path)["nested"]["array"], tuple)


def test_the_file_opens_with_numpy_and_a_strict_json_parser(path):
    with np.load(path, allow_pickle=False) as archive:
        header = json.loads(archive["skcalib.json"], parse_constant=pytest.fail)
        assert_equal(archive["1"], CONTENT["arrays"][1])

    assert (header["version"], header["kind"]) == (1, "Thing")
    assert header["content"]["dict"]["arrays"] == [{"array": 0}, {"array": 1}]


def test_a_cut_or_changed_file_gives_a_clear_error_or_the_right_content(path):
    raw = path.read_bytes()
    for i in range(0, len(raw), 7):
        for damaged in (raw[:i], raw[:i] + bytes([raw[i] ^ 8]) + raw[i + 1 :]):
            path.write_bytes(damaged)
            try:
                content = load(path)
            except ValueError as error:
                assert "is damaged" in str(error)
            else:  # The byte was one that nothing reads, such as a date.
                assert_equal(content, CONTENT)


def test_a_newer_version_and_another_kind_are_named(path):
    with pytest.raises(ValueError, match="holds a Thing, not a Table"):
        load(path, "Table")
    write_archive(path, "Thing", {}, version=99)
    with pytest.raises(ValueError, match=r"version 99.*Upgrade"):
        load(path)


def test_a_pickle_in_a_file_is_never_run(tmp_path):
    class Marker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    member = io.BytesIO()
    np.save(member, np.array([Marker()]))
    header = {"version": 1, "kind": "Thing", "content": {"array": 0}}
    with ZipFile(tmp_path / "archive", "w") as archive:
        archive.writestr("skcalib.json", json.dumps(header))
        archive.writestr("0.npy", member.getvalue())
    (tmp_path / "pickle").write_bytes(pickle.dumps(Marker()))

    for name in ("archive", "pickle"):
        with pytest.raises(ValueError, match="not written by skcalib"):
            load(tmp_path / name)
    assert not (tmp_path / "ran").exists()


def test_a_save_that_fails_leaves_the_old_file(path, monkeypatch):
    def full_disk(*args, **kwargs):
        raise OSError("No space left on device")

    with pytest.raises(TypeError, match="Cannot save family, which is a function"):
        write_archive(path, "Thing", {"family": load})
    monkeypatch.setattr(storage, "write_array", full_disk)
    with pytest.raises(OSError, match="No space"):
        write_archive(path, "Thing", {"new": np.ones(1)})

    assert_equal(load(path), CONTENT)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="It needs links and modes.")
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_saving_again_follows_a_link_and_keeps_the_mode(path, mode):
    link = path.with_name("link")
    link.symlink_to(path.name)
    path.chmod(mode)

    write_archive(link, "Thing", {"new": 1})

    assert link.is_symlink() and load(path) == {"new": 1}
    assert path.stat().st_mode & 0o777 == mode


def test_an_error_names_the_file_and_a_folder_is_not_replaced(path):
    with pytest.raises(OSError, match="folder or a device"):
        write_archive(path.parent, "Thing", {})
    with pytest.raises(OSError, match="inside"):
        write_archive(path / "inside", "Thing", {})
