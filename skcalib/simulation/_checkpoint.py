"""A folder of finished pieces of work, from which a killed run resumes."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, Self
from uuid import uuid4

import numpy as np

from skcalib._core.notes import warn
from skcalib._core.random import make_rng
from skcalib._core.storage import FilePath, atomic_file, make_folder
from skcalib._core.typing import RandomState
from skcalib.interop import Prior
from skcalib.simulation._journal import Journal, pack, unpack

_VERSION = 2  # Since 2, sampler statistics may follow draws, and data have labels.
_RUN = ""  # The key of the record that opens each file and says whose it is.
_LOCK = "writer.lock"


class Checkpoint:
    """Finished pieces of one run, by name; a context manager.

    ::

        identity = {"prior": fingerprint(prior), "tag": tag}
        with Checkpoint(folder, identity, random_state=random_state) as pieces:
            rng = make_rng(pieces.seed, "first fit")
            if "first fit" not in pieces:
                pieces["first fit"] = {"draws": fit(rng)}
            draws = pieces["first fit"]["draws"]

    A piece is anything that ``write_archive`` takes. It has reached the operating
    system when the assignment returns, and a `Journal` pushes it to the disk. A damaged
    piece is reported and then absent, and a folder that vanishes is written again. With
    ``folder=None`` pieces are only kept in memory.

    ``identity`` holds, by the names that users know, whatever must be the same for
    a run to resume. Take all randomness from the integer ``seed``: it follows from
    ``random_state`` or, if that is None, from the folder. Subfolders are left alone,
    so they can be the checkpoints of a run's stages.
    """

    def __init__(
        self,
        folder: FilePath | None,
        identity: Mapping[str, Any],
        *,
        random_state: RandomState = None,
    ) -> None:
        if not isinstance(folder, str | os.PathLike | None):
            raise TypeError(f"checkpoint must be the path of a folder; got {folder!r}.")
        # Absolute, since a simulator may change the working directory.
        self.folder = None if folder is None else Path(folder).expanduser().absolute()
        self.seed = int(make_rng(random_state, "checkpoint").integers(2**63))
        self.is_resumed = False  # Whether the folder held an earlier run.
        self._any_seed = random_state is None
        self._identity = dict(identity)
        self._pieces: dict[str, Any] = {}
        self._journal: Journal | None = None
        self._relied_on: list[Path] = []
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        if self.folder is not None:
            try:
                self._open(self.folder)
            except OSError as error:
                raise self._unusable(error) from error
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            if self.folder is not None and self._relied_on:
                self._restore_if_gone(self.folder)
            if self._journal is not None:
                self._journal.sync()
        except OSError as error:  # Raising would cost the result, or hide an error.
            if exception[0] is None:
                warn(str(self._unusable(error)), stacklevel=4)
        finally:
            self._close()

    def __contains__(self, key: str) -> bool:
        return key in self._pieces

    def __getitem__(self, key: str) -> Any:
        return self._pieces[key]

    def get(self, key: str) -> Any:
        """Return a piece, or None."""
        return self._pieces.get(key)

    def __setitem__(self, key: str, value: Any) -> None:
        self._pieces[key] = value
        if self.folder is not None:
            try:
                journal = self._journal or self._start_journal(self.folder)
                if journal.append(pack(key, value)):
                    self._restore_if_gone(self.folder)
            except OSError as error:
                raise self._unusable(error) from error

    def _open(self, folder: Path) -> None:
        if folder.is_file():
            raise ValueError(f"checkpoint must be a folder; {folder} is a file.")
        make_folder(folder)
        with TemporaryFile(dir=folder, prefix=".", buffering=0) as trial:
            trial.write(b"Now, and not after the first simulation.")
        with ExitStack() as stack:
            stack.callback(_lock(folder).release)
            self._load(folder)
            self._relied_on = [folder / _LOCK, *folder.glob("[!.]*.pieces")]
            self._stack = stack.pop_all()

    def _close(self) -> None:
        self._stack.close()
        self._journal, self._relied_on = None, []

    def _restore_if_gone(self, folder: Path) -> None:
        """Write every piece again if files were removed, as from a scratch disk."""
        is_moved = self._journal is not None and not self._journal.is_in_place()
        if not is_moved and all(map(os.path.exists, self._relied_on)):
            return
        held = self._pieces
        self._close()
        try:
            self._open(folder)
        finally:
            self._pieces = held
        journal = self._start_journal(folder)
        for key, value in held.items():
            journal.append(pack(key, value))
        warn(
            f"The checkpoint {folder} was removed or moved, in whole or in part, "
            "during the run. It has been written again from memory, and the same call "
            "resumes from it.",
            stacklevel=2,
        )

    def _unusable(self, error: OSError) -> OSError:
        """Return an error of the same type that gives the folder and the way out."""
        text = (
            f"Cannot write the checkpoint {self.folder}: {error.strerror or error}. "
            "What it holds is safe. Make room or make it writable, or else copy it to "
            "another disk and pass that as checkpoint=; the same call then resumes."
        )
        return OSError(text) if error.errno is None else OSError(error.errno, text)

    def _run(self) -> bytes:
        run = {"version": _VERSION, "seed": self.seed, "identity": self._identity}
        return pack(_RUN, run)

    def _load(self, folder: Path) -> None:
        # Hidden files are not ours: macOS leaves "._" twins on foreign disks.
        paths = sorted(folder.glob("[!.]*.pieces"))
        files = {path: unpack(path.read_bytes()) for path in paths}
        records = [record for held, _ in files.values() for record in held]
        runs = [value for key, value in records if key == _RUN]
        for run in runs:
            self._check(run)
        damaged = [
            path for path, (_, intact) in files.items() if not intact or not runs
        ]
        if damaged:
            warn(
                f"The checkpoint {folder} is damaged in {[p.name for p in damaged]}. "
                "The pieces that were lost will be redone.",
                stacklevel=5,
            )
        if runs:
            self._pieces, self.is_resumed = dict(records), True
        for path in damaged:
            with atomic_file(path) as file:
                file.write(self._run())
                file.writelines(pack(*record) for record in files[path][0] if runs)
        if not paths:
            # A spare copy, so that damage to one file never orphans its pieces.
            with atomic_file(folder / "000000.pieces") as file:
                file.write(self._run())

    def _check(self, run: dict[str, Any]) -> None:
        if run["version"] > _VERSION:
            raise ValueError(
                f"The checkpoint {self.folder} has format version {run['version']}, "
                "which is newer than this skcalib reads. Upgrade skcalib."
            )
        if self._any_seed:
            self.seed, self._any_seed = run["seed"], False
        if run["seed"] != self.seed:
            raise self.mismatch("seed (random_state)")
        for name in {**self._identity, **run["identity"]}:
            then, now = run["identity"].get(name), self._identity.get(name)
            if not is_same(then, now):
                shown = all(
                    isinstance(v, str | int | float | None) for v in (then, now)
                )
                raise self.mismatch(name + f" ({then!r}, not {now!r})" * shown)

    def mismatch(self, name: str) -> ValueError:
        """Return the error for a folder that was made with another ``name``."""
        return ValueError(
            f"The checkpoint {self.folder} was made with another {name}. Resume it "
            "with the same arguments, or give this run a new folder."
        )

    def _start_journal(self, folder: Path) -> Journal:
        make_folder(folder)
        # A later file's piece replaces an earlier one's.
        numbers = [path.stem[:6] for path in folder.glob("[!.]*.pieces")]
        number = 1 + max((int(n) for n in numbers if n.isdecimal()), default=0)
        self._journal = Journal(folder / f"{number:06d}-{uuid4().hex[:8]}.pieces")
        self._stack.callback(self._journal.close)
        self._journal.append(self._run())
        return self._journal


def _lock(folder: Path) -> Any:
    """Hold the folder until the lock is released or this process dies.

    It is the system's own lock (``flock``), which also holds between threads. filelock
    keeps a simulator's forked children from prolonging it.
    """
    from filelock import FileLock, Timeout

    # A soft lock would outlive a killed run.
    lock = FileLock(folder / _LOCK, thread_local=False, fallback_to_soft=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise RuntimeError(
            f"The checkpoint {folder} is in use by another writer, and is locked. Wait "
            "for that run to end, or give this run a new folder."
        ) from None
    except OSError as error:
        cause = f"{error.strerror} for {_LOCK}; its file system must have locks"
        raise OSError(error.errno, cause) from error
    return lock


def fingerprint(prior: Prior | None) -> dict[str, Any] | None:
    """Identify a prior by its names and some draws, whatever code spells it."""
    if prior is None:
        return None
    draws, again = (prior.sample(16, np.random.default_rng(0)) for _ in range(2))
    if not is_same(draws, again):
        raise ValueError(
            "The prior gave different draws from the same generator, so a checkpoint "
            "could never be resumed. Take all its randomness from its argument rng."
        )
    return {"names": prior.names, "draws": draws}


def is_same(then: Any, now: Any) -> bool:
    """Compare stored values, allowing for the rounding of another machine."""
    if isinstance(then, Mapping) and isinstance(now, Mapping):
        return then.keys() == now.keys() and all(is_same(then[k], now[k]) for k in now)
    if isinstance(then, list | tuple) and isinstance(now, list | tuple):
        return len(then) == len(now) and all(map(is_same, then, now))
    if isinstance(then, np.ndarray) and then.dtype.kind == "f":
        same_shape = then.shape == np.shape(now) and now is not None
        return same_shape and np.allclose(then, now, rtol=1e-10, atol=0, equal_nan=True)
    if isinstance(then, np.ndarray) or isinstance(now, np.ndarray):
        return np.array_equal(then, now)
    return bool(then == now)
