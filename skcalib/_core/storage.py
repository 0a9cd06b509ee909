"""The archive behind every ``save`` and ``load``: JSON and arrays, with no pickle."""

import json
import os
import re
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TypeAlias
from uuid import uuid4
from zipfile import ZipFile

import numpy as np
from numpy.lib.format import read_array, write_array

from skcalib._core.typing import Array

FilePath: TypeAlias = str | os.PathLike[str]

# The newest that can be read. In 2, simulations have sampler statistics or labels; in
# 3, the data of failed fits.
VERSION = 3
_HEADER = "skcalib.json"
_ARRAY = re.compile(r"\d+\.npy")


def encode(value: Any, arrays: list[Array], name: str = "content") -> Any:
    """Turn a value into strict JSON, moving its arrays to the end of ``arrays``."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufcU":
        arrays.append(value)
        return {"array": len(arrays) - 1}
    if isinstance(value, (list, tuple)):
        items = [encode(item, arrays, name) for item in value]
        return items if isinstance(value, list) else {"tuple": items}
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not np.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {"dict": {key: encode(item, arrays, key) for key, item in value.items()}}
    if isinstance(value, np.ndarray) and all(
        isinstance(x, str | float | int) for x in value.flat
    ):
        if value.ndim == 1 and all(isinstance(x, str) for x in value):
            return encode(value.astype(str), arrays, name)
        return {"mixed": encode(value.tolist(), arrays, name)}
    raise TypeError(
        f"Cannot save {name}, which is a {type(value).__name__}: files hold only "
        "numbers, text and arrays, so that opening one runs no code."
    )


def decode(value: Any, arrays: list[Array]) -> Any:
    """Undo ``encode``."""
    if isinstance(value, list):
        return [decode(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, held),) = value.items()
    if kind == "array":
        return arrays[held]
    if kind == "mixed":
        return np.array(decode(held, arrays), dtype=object)
    if kind == "dict":
        return {key: decode(item, arrays) for key, item in held.items()}
    return {"float": float, "tuple": tuple}[kind](decode(held, arrays))


@contextmanager
def atomic_file(path: FilePath) -> Iterator[IO[bytes]]:
    """Write a file that takes the place of ``path`` only once it is on the disk.

    As if it were written in place, a link is followed and permissions are kept.
    """
    target = Path(os.path.realpath(Path(path).expanduser()))
    try:
        old = target.stat()
    except FileNotFoundError:
        old = None
    if old is not None and not stat.S_ISREG(old.st_mode):
        raise OSError(f"Cannot write {path}, which is a folder or a device.")
    partial = target.with_name(f".{uuid4().hex}.partial")
    try:
        make_folder(target.parent)
        # Private from the start, since a reader who has opened it stays one.
        mode = 0o666 if old is None else 0o600
        with open(partial, "xb", opener=lambda p, how: os.open(p, how, mode)) as file:
            if old is not None:
                _copy_permissions(old, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
        sync_folder(target.parent)
    except OSError as error:
        if error.errno is None:
            raise
        # The user knows nothing of the partial file.
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        with suppress(OSError):
            partial.unlink()


def _copy_permissions(old: os.stat_result, path: Path) -> None:
    if hasattr(os, "chown"):
        for owner in [(-1, old.st_gid), (old.st_uid, -1)]:
            with suppress(OSError):  # Only root may give a file to anyone.
                os.chown(path, *owner)
    with suppress(OSError):  # Some file systems have one mode for all files.
        path.chmod(stat.S_IMODE(old.st_mode))


def make_folder(folder: Path) -> None:
    """Make a folder and its parents, so that they outlast a loss of power."""
    missing = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    for path in missing:
        sync_folder(path.parent)


def sync_folder(folder: Path) -> None:
    """Push a folder's list of names to the disk, which a file's own fsync does not."""
    with suppress(OSError):  # Windows and some network file systems cannot.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_archive(
    path: FilePath, kind: str, content: Mapping[str, Any], *, version: int = 1
) -> None:
    """Save nested dicts, lists and tuples of arrays, numbers, text and None.

    ``kind`` names the class that can load the file. Anything else in ``content``
    raises a TypeError that names its key, and nothing is written. ``version`` is the
    oldest that can hold the content, so that earlier releases open what they can.
    """
    arrays: list[Array] = []
    header = {"version": version, "kind": kind, "content": encode(content, arrays)}
    with atomic_file(path) as file, ZipFile(file, "w") as archive:
        archive.writestr(_HEADER, json.dumps(header, indent=1))
        for number, array in enumerate(arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                write_array(member, array, allow_pickle=False)


@contextmanager
def read_archive(path: FilePath, kind: str) -> Iterator[dict[str, Any]]:
    """Yield the content of a file of the given ``kind``.

    Rebuild the object inside the ``with`` block: a missing key or a bad value there
    is then reported as a damaged file.
    """
    with Path(path).expanduser().open("rb") as file:
        with _reporting_damage(path):
            archive = ZipFile(file)
            header = json.loads(archive.read(_HEADER))
            is_newer, held = header["version"] > VERSION, header.get("kind")
        if is_newer:
            raise ValueError(
                f"{path} has format version {header['version']}, which is newer than "
                f"this skcalib reads (up to {VERSION}). Upgrade skcalib."
            )
        if held != kind:
            raise ValueError(f"{path} holds a {held}, not a {kind}. Use {held}.load.")
        with _reporting_damage(path):
            n_arrays = sum(map(bool, map(_ARRAY.fullmatch, archive.namelist())))
            arrays = [_read_member(archive, f"{j}.npy") for j in range(n_arrays)]
            yield decode(header["content"], arrays)


def _read_member(archive: ZipFile, name: str) -> Array:
    with archive.open(name) as member:
        array = read_array(member, allow_pickle=False)
        if member.read(1):  # The checksum is only compared at the member's end.
            raise ValueError(f"{name} is longer than its array")
    return array


@contextmanager
def _reporting_damage(path: FilePath) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # Damage surfaces in zipfile and NumPy as nearly any.
        raise ValueError(
            f"{path} is damaged, or was not written by skcalib's save "
            f"({type(error).__name__}: {error}). Copy or save it again."
        ) from error
