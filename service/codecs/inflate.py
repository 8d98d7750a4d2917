"""Inflates gzip and deflate bodies. A first pass only measures, so a bomb takes no memory."""

import zlib

from service.errors import MalformedBody

_EITHER_HEADER = zlib.MAX_WBITS | 32
_STEP = 4096
"""This many bytes inflate to 4 MiB at most."""


def inflated_size(data: bytes, limit: int) -> int:
    """It stops counting once past `limit`."""
    inflater = zlib.decompressobj(_EITHER_HEADER)
    size = 0
    for start in range(0, len(data), _STEP):
        if inflater.eof:
            raise MalformedBody("the compressed body has bytes after its end")
        try:
            size += len(inflater.decompress(data[start : start + _STEP]))
        except zlib.error as error:
            raise MalformedBody(f"the body can't be inflated: {error}") from None
        if size > limit:
            return size
    if not inflater.eof or inflater.unused_data:
        raise MalformedBody("the compressed body is cut short, or has bytes after its end")
    return size


def inflate(data: bytes, size: int) -> bytes:
    return zlib.decompress(data, _EITHER_HEADER, size)
