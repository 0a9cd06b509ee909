"""Files of checksummed records, which stay readable however they are cut or damaged."""

import json
import struct
from math import prod
from typing import Any
from zlib import crc32

import numpy as np

from skcalib._core.storage import decode, encode
from skcalib._core.typing import Array

_MARK = b"\x89skcalib"
_FRAME = struct.Struct("<8sIQQ")  # Mark, checksum, bytes of JSON, bytes in all.
_to_json = json.JSONEncoder(check_circular=False).encode


def pack(key: str, value: Any) -> bytes:
    """Return one record: a frame, a JSON header, and the bytes of the arrays."""
    arrays: list[Array] = []
    content = encode(value, arrays, key)
    layouts = [(array.dtype.str, array.shape) for array in arrays]
    header = _to_json([key, content, layouts]).encode()
    body = b"".join([header, *[array.tobytes() for array in arrays]])
    return _FRAME.pack(_MARK, crc32(body), len(header), len(body)) + body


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
