"""Reads JSON. What is accepted is what the standard library accepts, less duplicate keys and lone surrogates."""

import json
import re
from collections import Counter
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np

from engine.errors import FusewireError, quoted
from service.codecs.number_lists import LONG, MARK, Lifted
from service.errors import MalformedBody, past_limit

USUAL_DEPTH = 128

_NOT_DATA = ("shape", "scale", "zero_point")
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+(?:"|\\?\Z)', re.DOTALL)
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_ANYTHING = msgspec.json.Decoder()
_MEMBERS = msgspec.json.Decoder(dict[str, msgspec.Raw])


def parse_json(body: bytes, max_depth: int, *, arrays_under: str | None = None) -> Any:
    """Long regular lists of numbers come back as arrays: all that are members' values, or those of one key."""
    if len(body) > 2 * LONG and (lifted := Lifted(body)).spans:
        with suppress(ValueError, FusewireError):
            return _parse_lifted(lifted, lifted.text, max_depth, arrays_under)
    return _parse_small(body, max_depth)


def parse_around_graph(body: bytes, max_depth: int) -> Any:
    """Parses a request, but leaves its `graph` as JSON bytes, by which a known graph is recognised unread."""
    lifted = Lifted(body)
    try:
        _check_depth(lifted.text, max_depth)
        graph = bytes(_MEMBERS.decode(lifted.text)["graph"])
        document = _parse_lifted(lifted, lifted.text.replace(graph, b"{}", 1), max_depth, None)
        if graph != b"null" and document["graph"] == {}:
            document["graph"] = lifted.restore(graph)
            return document
    except (ValueError, KeyError, FusewireError):
        pass
    document = parse_plain(body, max_depth)
    if isinstance(document, dict) and document.get("graph") is not None:
        document["graph"] = json.dumps(document["graph"]).encode()
    return document


def parse_plain(body: bytes, max_depth: int = USUAL_DEPTH) -> Any:
    return _parse(body, max_depth, _DECODER)


def _parse_small(body: bytes, max_depth: int) -> Any:
    """msgspec overlooks duplicate keys. There were none if it found as many members as there are colons."""
    if len(body) <= 2 * LONG and body.count(b"[") + body.count(b"{") <= max_depth:
        try:
            document = _ANYTHING.decode(body)
        except ValueError:
            return parse_plain(body, max_depth)
        if _count_members(document) == body.count(b":"):
            return document
    return parse_plain(body, max_depth)


def _count_members(value: Any) -> int:
    """It may count too few, since it skips lists that don't start with an object."""
    count = 0
    found = [value]
    for item in found:
        if type(item) is dict:
            count += len(item)
            found += item.values()
        elif type(item) is list and item and type(item[0]) is dict:
            found += item
    return count


def _parse_lifted(lifted: Lifted, text: bytes, max_depth: int, arrays_under: str | None) -> Any:
    if not lifted.spans:
        return _parse_small(text, max_depth)
    ranks = [0]

    def with_arrays(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        members = _unique(pairs)
        for key, value in pairs:
            if isinstance(value, str) and value.startswith(MARK):
                array = lifted.array(value)
                ranks.append(array.ndim)
                if arrays_under in (None, key) and key not in _NOT_DATA:
                    members[key] = array
                else:
                    members[key] = json.loads(lifted.restore(b'"%b"' % value.encode()))
        return members

    document = _parse(text, max_depth, json.JSONDecoder(object_pairs_hook=with_arrays))
    _check_depth(text, max_depth - max(ranks))
    return document


def _parse(body: bytes, max_depth: int, decoder: json.JSONDecoder) -> Any:
    try:
        text = body.decode(json.detect_encoding(body))
        _check_depth(text, max_depth)
        document = decoder.decode(text)
        if "\\" in text and _SURROGATE.search(text):
            json.dumps(document, ensure_ascii=False, default=str).encode()
    except UnicodeEncodeError:
        raise MalformedBody("a string holds half of a surrogate pair") from None
    except UnicodeDecodeError as error:
        raise MalformedBody(f"the body is not UTF-8 text, at byte {error.start}") from None
    except ValueError as error:
        raise MalformedBody(f"the body is not JSON: {error}") from None
    return document


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise MalformedBody(f"the key {quoted(key)} appears twice in one object")
    return members


def _check_depth(text: str | bytes, limit: int) -> None:
    """Comes before parsing, since parsers recurse."""
    if isinstance(text, bytes):
        text = text.decode("latin-1")
    if text.count("[") + text.count("{") <= limit:
        return
    brackets = _STRING.sub("", text).encode().translate(None, _NOT_BRACKETS)
    depth = 0
    for start in range(0, len(brackets), 1 << 20):
        codes = np.frombuffer(brackets[start : start + (1 << 20)], np.int8)
        depths = depth + np.cumsum((codes & 2) - 1)  # this bit is set in [ and {, and clear in ] and }
        if depths.max() > limit:
            raise past_limit("the JSON is nested too deeply", "max_json_depth", limit)
        depth = int(depths[-1])


_DECODER = json.JSONDecoder(object_pairs_hook=_unique)
