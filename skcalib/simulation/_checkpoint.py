"""A folder of finished pieces of work, from which a killed run resumes."""

import os
import sqlite3
from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from threading import Event, Thread
from typing import IO, Any, Self
from uuid import uuid4

import numpy as np

from skcalib._core.notes import warn
from skcalib._core.random import make_rng
from skcalib._core.storage import FilePath, atomic_file
from skcalib._core.typing import RandomState
from skcalib.interop import Prior
from skcalib.simulation._journal import pack, unpack

_VERSION = 2  # Since 2, sampler statistics may follow draws, and data have labels.
_RUN = ""  # The key of the record that opens each file and says whose it is.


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
    system when the assignment returns, and the disk a second later. A damaged piece
    is reported and then absent. With ``folder=None`` pieces are only kept in memory.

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
        self._any_seed = random_state is None
        self._identity = dict(identity)
        self._pieces: dict[str, Any] = {}
        self._file: IO[bytes] | None = None
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        if self.folder is not None:
            if self.folder.is_file():
                raise ValueError(
                    f"checkpoint must be a folder; {self.folder} is a file."
                )
            self.folder.mkdir(parents=True, exist_ok=True)
            with ExitStack() as stack:
                stack.enter_context(closing(_lock(self.folder)))
                self._load(self.folder)
                self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()
        self._file = None

    def __contains__(self, key: str) -> bool:
        return key in self._pieces

    def __getitem__(self, key: str) -> Any:
        return self._pieces[key]

    def __setitem__(self, key: str, value: Any) -> None:
        if self.folder is not None:
            # Written here and not by a thread, which a simulator that holds the
            # interpreter's lock would keep waiting.
            file = self._file or self._start_file(self.folder)
            file.write(pack(key, value))
            file.flush()
        self._pieces[key] = value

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
                stacklevel=4,
            )
        if runs:
            self._pieces = dict(records)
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

    def _start_file(self, folder: Path) -> IO[bytes]:
        # A later file's piece replaces an earlier one's.
        numbers = [path.stem[:6] for path in folder.glob("[!.]*.pieces")]
        number = 1 + max((int(n) for n in numbers if n.isdecimal()), default=0)
        path = folder / f"{number:06d}-{uuid4().hex[:8]}.pieces"
        file = self._file = self._stack.enter_context(path.open("xb"))
        file.write(self._run())
        stop = Event()
        syncer = Thread(target=_sync, args=(file.fileno(), stop), daemon=True)
        syncer.start()
        self._stack.callback(syncer.join)
        self._stack.callback(stop.set)
        return file


def _sync(descriptor: int, stop: Event) -> None:
    """Push a file to the disk every second, against a loss of power."""
    while not stop.wait(1):
        os.fsync(descriptor)
    os.fsync(descriptor)


def _lock(folder: Path) -> sqlite3.Connection:
    """Hold the folder until the connection is closed or this process dies.

    SQLite's lock works on every system and between threads, and unlike ``flock`` it
    is not kept alive by a simulator's forked children.
    """
    path = folder / "writer.lock"
    if path.exists() and path.stat().st_size:
        os.truncate(path, 0)  # Nothing is ever stored in it, so this is damage.
    connection = sqlite3.connect(path, timeout=0, isolation_level=None)
    try:
        connection.executescript("PRAGMA journal_mode=OFF; BEGIN EXCLUSIVE")
    except sqlite3.OperationalError as error:
        connection.close()
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise OSError(
                f"Cannot lock the checkpoint {folder} ({error}). It must be writable, "
                "and on a file system that has locks."
            ) from error
        raise RuntimeError(
            f"The checkpoint {folder} is in use by another writer, and is locked. Wait "
            "for that run to end, or give this run a new folder."
        ) from None
    return connection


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
