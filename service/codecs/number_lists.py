"""Lifts long lists of numbers out of JSON text, to be read as arrays by a SIMD parser.

This is only ever a short cut. Whatever it can't vouch for raises `ValueError`, and the standard parser decides.
"""

import re
import secrets
from contextlib import suppress
from math import prod

import numpy as np
import simdjson

from engine.dtypes import Array

LONG = 1024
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
        shape = _regular_shape(root)
        lists = sum(prod(shape[:axis]) for axis in range(len(shape)))
        if lists != np.count_nonzero(np.frombuffer(text, np.uint8) == ord("[")):
            raise ValueError("a list lies among numbers")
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


def _regular_shape(root: simdjson.Array) -> list[int]:
    shape = []
    level = [root]
    while True:
        shape.append(len(level[0]))
        if not all(isinstance(item, simdjson.Array) and len(item) == shape[-1] > 0 for item in level):
            raise ValueError("the list is ragged")
        if not isinstance(level[0][0], simdjson.Array):
            return shape
        level = [item for row in level for item in row]  # type: ignore[misc]
