"""Lifts long lists of numbers out of JSON text, to be read as arrays by a SIMD parser.

This is only ever a short cut. Whatever it can't vouch for raises `ValueError`, and the standard parser decides.
"""

import re
import secrets
from contextlib import suppress
from math import prod
from typing import Any

import numpy as np
import simdjson

from engine.dtypes import Array

LONG = 1024
LONG_ROW = 32
"""Rows this long are quicker to check one by one than by their commas."""
MARK = "list" + secrets.token_hex(12) + "-"
"""Starts the strings that stand for lifted lists. No client can guess it."""

_MEMBER_LIST = re.compile(rb'"[ \t\r\n]*:[ \t\r\n]*\[')
_STAND_IN = re.compile(rb'"%b(\d+)"' % MARK.encode())
_KINDS = {"i": np.int64, "u": np.uint64, "d": np.float64}


class Lifted:
    """JSON text in which each long list that is a member's value, and holds no strings, has a stand-in."""

    __slots__ = ("_body", "spans", "text")

    def __init__(self, body: bytes) -> None:
        self._body = self.text = body
        self.spans = _long_lists(body) if len(body) > 2 * LONG else []
        if self.spans:
            parts, done = [], 0
            for number, (start, end) in enumerate(self.spans):
                parts += [body[done:start], b'"%b%d"' % (MARK.encode(), number)]
                done = end
            self.text = b"".join([*parts, body[done:]])

    def restore(self, part: bytes) -> bytes:
        """A part of `text` as the client wrote it."""
        if not self.spans:
            return part
        return _STAND_IN.sub(lambda found: self._body[slice(*self.spans[int(found[1])])], part)

    def array(self, stand_in: str) -> Array:
        start, end = self.spans[int(stand_in.removeprefix(MARK))]
        text = memoryview(self._body)[start:end]
        try:
            root = simdjson.Parser().parse(text)
            assert isinstance(root, simdjson.Array)
            values = _flattened(root)
        except RuntimeError as error:
            raise ValueError(error) from None
        if self._body.find(b"[", start + 1, end) < 0:
            return values
        shape = _first_lengths(root)
        if values.size != prod(shape):
            raise ValueError("the list has too many numbers for its first rows, or too few")
        if not (_rows_match(root, text, shape) if shape[-1] >= LONG_ROW else _punctuation_matches(text, shape)):
            raise ValueError("the list is ragged")
        return values.reshape(shape)


def _long_lists(body: bytes) -> list[tuple[int, int]]:
    """Probes for long stretches with no quote. One inside a string leaves text that no longer parses."""
    spans = []
    probe = LONG
    while probe < len(body):
        before, after = body.rfind(b'"', 0, probe), body.find(b'"', probe)
        after = len(body) if after < 0 else after
        if after - before > LONG and (opening := _MEMBER_LIST.match(body, max(before, 0))):
            brace = body.find(b"}", before, after)
            end = body.rfind(b"]", before, after if brace < 0 else brace) + 1
            if end - opening.end() > LONG:
                spans.append((opening.end() - 1, end))
        probe = after + LONG
    return spans


def _flattened(root: simdjson.Array) -> Array:
    for kind, dtype in _KINDS.items():
        with suppress(TypeError, ValueError):
            values = np.frombuffer(root.as_buffer(of_type=kind), dtype)  # type: ignore[arg-type]
            if values.size and (kind != "d" or max(values.max(), -values.min()) < 2**53):
                return values
    raise ValueError("the list is empty, or holds more than numbers that one type keeps exactly")


def _first_lengths(value: object) -> list[int]:
    lengths = []
    while isinstance(value, simdjson.Array):
        lengths.append(len(value))
        value = next(iter(value), None)
    return lengths


def _rows_match(root: simdjson.Array, text: memoryview, shape: list[int]) -> bool:
    """Visits each row, and counts brackets to be sure that no list lies among its numbers."""
    lists = sum(prod(shape[:axis]) for axis in range(len(shape)))
    if lists != np.count_nonzero(np.frombuffer(text, np.uint8) == ord("[")):
        return False
    level: list[Any] = [[root]]
    for length in shape:
        level = [item for row in level for item in row]
        if not all(isinstance(item, simdjson.Array) and len(item) == length for item in level):
            return False
    return True


def _punctuation_matches(text: memoryview, shape: list[int]) -> bool:
    expected = b""
    for length in reversed(shape):
        expected = b"[" + ((expected + b",") * length)[:-1] + b"]"
    return bytes(text).translate(None, b"0123456789+-.eE \t\r\n") == expected
