"""A checkpoint on a disk that fills up, loses files or loses power."""

import errno
import os
import re
import shutil
import subprocess
import sys
import warnings

import pytest

from skcalib.simulation import Checkpoint, _journal
from tests.simulation.models import Counted, assert_same, run, simulator

pytestmark = pytest.mark.skipif(os.name != "posix", reason="It uses POSIX limits.")


def n_redone(folder):
    counted = Counted()
    with warnings.catch_warnings(action="error"):
        assert_same(run(counted, checkpoint=folder), run())
    return counted.n_calls


def test_a_full_disk_is_named_and_the_run_resumes(tmp_path):
    import resource

    counted, limits = Counted(), resource.getrlimit(resource.RLIMIT_FSIZE)
    message = f"{re.escape(str(tmp_path))}: File too large.*resumes"
    resource.setrlimit(resource.RLIMIT_FSIZE, (6000, limits[1]))
    try:
        with pytest.raises(OSError, match=message) as caught:
            run(counted, checkpoint=tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    assert caught.value.errno == errno.EFBIG and 5 < counted.n_calls < 30
    assert n_redone(tmp_path) == 30 - counted.n_calls + 1


def test_a_folder_that_cannot_be_made_is_refused_before_any_work(tmp_path):
    (tmp_path / "file").touch()
    counted = Counted()

    with pytest.raises(OSError, match=r"checkpoint .*file/run: .*writable"):
        run(counted, checkpoint=tmp_path / "file" / "run")
    assert counted.n_calls == 0


@pytest.mark.parametrize("seconds", [0, 3600], ids=["at once", "at the end"])
@pytest.mark.parametrize("pattern", ["run", "run/000001*", "run/writer.lock"])
def test_what_vanishes_is_written_again(tmp_path, monkeypatch, pattern, seconds):
    monkeypatch.setattr(_journal, "_SYNC_SECONDS", seconds)
    run(n_simulations=5, checkpoint=tmp_path / "run")

    def purging(theta, rng):
        if counted.n_calls == 10:
            (path,) = tmp_path.glob(pattern)
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        return simulator(theta, rng)

    counted = Counted(purging)
    with pytest.warns(UserWarning, match=f"{re.escape(str(tmp_path))}.* removed") as w:
        assert_same(run(counted, checkpoint=tmp_path / "run"), run())

    assert len(w) == 1 and n_redone(tmp_path / "run") == 0


def test_a_loss_of_power_finds_every_name_and_every_slow_piece_on_the_disk(
    tmp_path, monkeypatch
):
    on_disk, now, folder = {}, 0.0, tmp_path / "new" / "run"

    def fsync(descriptor):
        status = os.fstat(descriptor)
        is_folder = os.path.isdir(descriptor)
        on_disk[status.st_ino] = os.listdir(descriptor) if is_folder else status.st_size

    monkeypatch.setattr(os, "fsync", fsync)
    monkeypatch.setattr(_journal, "monotonic", lambda: now)
    with Checkpoint(folder, {}) as pieces:
        pieces["first"] = 0
        now = 1.5
        pieces["second"] = 0

        files = [*folder.glob("*.pieces")]
        assert [on_disk[f.stat().st_ino] for f in files] == [
            f.stat().st_size for f in files
        ]
        for path in [*files, folder, folder.parent]:
            assert path.name in on_disk[path.parent.stat().st_ino]


def test_a_failed_push_to_the_disk_stops_the_run(tmp_path, monkeypatch):
    def failing(theta, rng):
        monkeypatch.setattr(os, "fsync", lambda _: os.close(-1))
        return simulator(theta, rng)

    monkeypatch.setattr(_journal, "_SYNC_SECONDS", 0)
    with pytest.raises(OSError, match="Cannot write the checkpoint"):
        run(failing, checkpoint=tmp_path)


def test_the_lock_survives_a_backup_by_its_own_process(tmp_path):
    folder = tmp_path / "run"
    code = "import fcntl, sys; fcntl.flock(open(sys.argv[1]), fcntl.LOCK_EX | 4)"
    second = [sys.executable, "-Sc", code, folder / "writer.lock"]

    with Checkpoint(folder, {}):
        shutil.copytree(folder, tmp_path / "backup")
        assert b"BlockingIOError" in subprocess.run(second, capture_output=True).stderr
    subprocess.run(second, check=True)


@pytest.mark.slow
def test_a_forked_child_does_not_prolong_the_lock_of_a_killed_run(tmp_path):
    code = """
import os, sys
from skcalib.simulation import Checkpoint
with Checkpoint(sys.argv[1], {}):
    if os.fork() == 0:
        print(flush=True)
        sys.stdin.read()
    os._exit(0)
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, tmp_path], **pipes) as killed:
        killed.stdout.readline()
        assert killed.wait() == 0
        with Checkpoint(tmp_path, {}):
            pass
