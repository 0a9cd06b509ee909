"""Files of checksummed records, which stay readable however they are cut or damaged."""

import json
import os
import struct
from contextlib import suppress
from functools import lru_cache
from math import prod
from pathlib import Path
from threading import Event, Thread
from time import monotonic
from typing import Any
from zlib import crc32

import numpy as np

from skcalib._core.storage import decode, encode, sync_folder
from skcalib._core.typing import Array

_MARK = b"\x89skcalib"
_FRAME = struct.Struct("<8sIQQ")  # Mark, checksum, bytes of JSON, bytes in all.
_SYNC_SECONDS = 1.0


class Journal:
    """A new file that takes records, and pushes them to the disk every second."""

    def __init__(self, path: Path) -> None:
        self.path, self._file = path, path.open("xb", buffering=0)
        sync_folder(path.parent)
        self._size = self._n_synced = 0
        self._due = monotonic() + _SYNC_SECONDS
        self._error: OSError | None = None
        self._stop = Event()
        self._thread = Thread(target=self._sync_while_idle, daemon=True)
        self._thread.start()

    def append(self, record: bytes) -> bool:
        """Write a whole record or none of it, and tell whether it was synced too."""
        try:
            n_written = self._file.write(record)
            while n_written < len(record):
                n_written += self._file.write(memoryview(record)[n_written:])
        except BaseException:
            with suppress(OSError):  # Or the rest would pass for damage.
                self._file.truncate(self._file.seek(self._size))
            raise
        self._size += n_written
        if monotonic() < self._due:
            return False
        # Here too, since a simulator that holds the interpreter's lock stops threads.
        self.sync()
        return True

    def sync(self) -> None:
        """Push all records to the disk."""
        if self._error is not None:  # The system reports a failed write only once.
            raise self._error
        os.fsync(self._file.fileno())
        self._n_synced, self._due = self._size, monotonic() + _SYNC_SECONDS

    def _sync_while_idle(self) -> None:
        try:
            while not self._stop.wait(_SYNC_SECONDS):
                if self._n_synced < (size := self._size):
                    os.fsync(self._file.fileno())
                    self._n_synced = size
        except OSError as error:
            self._error = error

    def is_in_place(self) -> bool:
        """Tell whether its path still leads to this file."""
        try:
            return os.path.samestat(self.path.stat(), os.fstat(self._file.fileno()))
        except OSError:
            return False

    def close(self) -> None:
        self._stop.set()
        self._thread.join()
        with suppress(OSError):  # `sync` tells of what did not reach the disk.
            self._file.close()


def pack(key: str, value: Any) -> bytes:
    """Return one record: a frame, a JSON header, and the bytes of the arrays."""
    if type(value) is list and all(map(_is_numeric, value)):
        arrays = value
        rest = _describe_arrays(tuple([(item.dtype, item.shape) for item in value]))
    else:
        arrays, rest = _describe(value, key)
    header = f"[{json.dumps(key)}, {rest}]".encode()
    body = b"".join([header, *[array.tobytes() for array in arrays]])
    return _FRAME.pack(_MARK, crc32(body), len(header), len(body)) + body


def _is_numeric(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype.kind in "biufc"


def _describe(value: Any, key: str) -> tuple[list[Array], str]:
    """Return a value's arrays, and the JSON of its content and of their layouts."""
    arrays: list[Array] = []
    content = encode(value, arrays, key)
    layouts = [(array.dtype.str, array.shape) for array in arrays]
    return arrays, f"{json.dumps(content)}, {json.dumps(layouts)}"


@lru_cache(maxsize=16)
def _describe_arrays(layouts: tuple[Any, ...]) -> str:
    """Spare the JSON of each simulation, which is mostly that of the one before."""
    return _describe([np.empty(shape, dtype) for dtype, shape in layouts], "arrays")[1]


def unpack(raw: bytes) -> tuple[list[tuple[str, Any]], bool]:
    """Return the sound records of a file, and whether they were all that it held."""
    records, start, intact = [], 0, bool(raw)
    while 0 <= start < len(raw):
        try:
            key, value, start = _unpack_one(raw, start)
            records.append((key, value))
        except (ValueError, struct.error):
            intact, start = False, raw.find(_MARK, start + 1)
    return records, intact


def _unpack_one(raw: bytes, start: int) -> tuple[str, Any, int]:
    mark, checksum, offset, size = _FRAME.unpack_from(raw, start)
    start += _FRAME.size
    body = memoryview(raw)[start : start + size]
    if mark != _MARK or len(body) != size or crc32(body) != checksum:
        raise ValueError("damaged record")
    key, content, layouts = json.loads(bytes(body[:offset]))
    arrays = []
    for dtype, shape in layouts:
        array = np.frombuffer(body, dtype, prod(shape), offset)
        arrays.append(array.reshape(shape).copy())
        offset += array.nbytes
    return key, decode(content, arrays), start + size
