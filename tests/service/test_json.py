"""The fast paths of the JSON codec agree with the standard library."""

import json
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from engine.dtypes import COMMON
from engine.errors import FusewireError, LimitExceeded
from engine.graph.model import TensorType
from engine.graph.tensors import decode_tensor
from service.codecs import json_out, number_lists
from service.codecs.json_in import parse_around_graph, parse_json, parse_plain
from service.codecs.short_lists import short_array
from service.errors import MalformedBody
from tests.service.samples import assert_identical

DEPTH = 8

numbers = st.one_of(st.integers(-9, 9), st.floats(width=32), st.floats(), st.integers(-(2**65), 2**65))
texts = st.one_of(st.text(max_size=4), st.sampled_from([": [1, 2, 3, 4, 5, 6, 7, 8, 9]", '"', "\\", "[", "}", "NaN"]))
grids = st.builds(
    lambda values, shape: np.resize(np.array(values, object), shape).tolist(),
    st.one_of(*[st.lists(kind, min_size=1) for kind in (st.integers(-9, 9), st.floats(-9, 9), numbers)]),
    st.lists(st.integers(0, 4), min_size=1, max_size=3),
)
keys = st.one_of(st.sampled_from(["graph", "data", "inputs"]), texts)
documents = st.dictionaries(
    keys,
    st.recursive(
        st.one_of(grids, grids, numbers, texts, st.booleans(), st.none()),
        lambda inner: st.lists(inner, max_size=4) | st.dictionaries(keys, inner, max_size=3),
        max_leaves=8,
    ),
    max_size=3,
)
edits = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 1), st.sampled_from(["", *'[]{}",:1.e- \\'])), max_size=2)


def outcome(parse, body):
    try:
        return plain(parse(body, DEPTH))
    except FusewireError as error:
        return error.code


def plain(value):
    """Numbers compare by value, and every NaN is the same."""
    match value:
        case bytes():
            return plain(parse_plain(value, DEPTH))
        case np.ndarray():
            return plain(value.tolist())
        case dict():
            return {key: plain(item) for key, item in value.items()}
        case list():
            return [plain(item) for item in value]
        case bool():
            return str(value)
    return "nan" if value != value else value


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(documents, st.sampled_from([None, 1]), edits)
def test_the_fast_parsers_accept_and_read_what_the_standard_one_does(document, indent, changes):
    text = json.dumps(document, indent=indent)
    for place, removed, inserted in changes:
        at = int(place * len(text))
        text = text[:at] + inserted + text[at + removed :]
    expected = outcome(parse_plain, text.encode())
    for long, row in ((4, 1), (4, 9), (1024, 9)):
        with patch.multiple(number_lists, LONG=long, LONG_ROW=row), patch("service.codecs.json_in.LONG", long):
            assert outcome(parse_json, text.encode()) == expected
            assert outcome(parse_around_graph, text.encode()) == expected


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.one_of(grids, st.lists(st.one_of(numbers, texts, st.booleans(), st.lists(numbers)))), st.sampled_from(COMMON))
def test_short_lists_are_packed_as_the_engine_would_read_them(values, dtype):
    if (packed := short_array(values, dtype)) is not None:
        assert_identical(packed, decode_tensor(values, TensorType(dtype, None)))


@pytest.mark.parametrize("shape", [(3000,), (30, 100), (2, 3, 500, 1)])
@pytest.mark.parametrize("dtype", [np.float64, np.int64, np.uint64])
def test_long_lists_become_arrays(shape, dtype):
    values = np.random.default_rng(0).random(shape)
    values = values if dtype is np.float64 else (values * np.iinfo(dtype).max).astype(dtype)
    found = parse_json(json.dumps({"a": {"x": values.tolist()}, "b": [1]}).encode(), DEPTH)
    assert found["a"]["x"].dtype == dtype
    np.testing.assert_array_equal(found["a"]["x"], values)


@pytest.mark.parametrize("end", ["[1,2],[3],[4,5,6]", "[1,[2]]", "[1,true]", "1,2", "[1,[]],[1,[2,3]]", "[1,NaN]"])
@pytest.mark.parametrize("long_row", [1, 9])
def test_a_long_list_that_is_not_a_grid_of_numbers_stays_a_list(end, long_row, monkeypatch):
    monkeypatch.setattr(number_lists, "LONG_ROW", long_row)
    assert isinstance(parse_json(b'{"x":[%b%b]}' % (b"[1,2]," * 1000, end.encode()), DEPTH)["x"], list)


def test_a_graph_stays_as_the_client_wrote_it():
    graph = json.dumps({"data": [0.5] * 1000}, indent=1).encode()
    found = parse_around_graph(b'{"inputs": {"x": [%b1]}, "graph": %b}' % (b"1, " * 1000, graph), DEPTH)
    assert found["graph"] == graph
    assert found["inputs"]["x"].shape == (1001,)


@pytest.mark.parametrize(
    "body",
    [b'{"a":1,"a":2}', b'{"a":{"\\u0062":1,"b":2}}', b'"\\ud800"', b'"\xff"', b"", b"[1,]", b"9" * 5000, b"{} {}"],
)
def test_malformed(body):
    with pytest.raises(MalformedBody):
        parse_json(body, DEPTH)


def test_depth_ignores_brackets_in_strings():
    assert parse_json(b'["[[[[[[[[[[\\"[[[", [[[[[[[]]]]]]]]', DEPTH)
    with pytest.raises(LimitExceeded):
        parse_json(b'["]]]]", [[[[[[[[]]]]]]]]]', DEPTH)


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3), (50,), (5, 10), (2, 25), (2, 1, 5, 5)])
def test_writing_in_slices_gives_the_same_text(shape, monkeypatch):
    array = np.resize(np.array([0.5, np.nan, -np.inf, 3], np.float32), shape).T
    expected = json.dumps(array.tolist(), separators=(",", ":"))
    monkeypatch.setattr(json_out, "SLICE", 12)
    assert json_out.values_json(array).decode().replace('"', "") == expected
