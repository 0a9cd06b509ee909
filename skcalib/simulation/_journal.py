"""Files of checksummed records, which stay readable however they are cut or damaged."""

import json
import struct
from functools import lru_cache
from math import prod
from typing import Any
from zlib import crc32

import numpy as np

from skcalib._core.storage import decode, encode
from skcalib._core.typing import Array

_MARK = b"\x89skcalib"
_FRAME = struct.Struct("<8sIQQ")  # Mark, checksum, bytes of JSON, bytes in all.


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
