"""Damaged graphs, tensors and ONNX files: each is read, or refused with a FusewireError.

FUSEWIRE_FUZZ_CASES sets how many of each are tried.
"""

import copy
import os
import random
from contextlib import suppress

import pytest
from onnx import parser

from engine.dtypes import BY_NAME
from engine.errors import FusewireError
from engine.graph import storage
from engine.graph.model import ARGUMENTS, CALL, TensorType
from engine.graph.onnx_import import import_onnx
from engine.graph.parse import parse_graph
from engine.graph.tensors import decode_tensor
from engine.lowering.graph import infer
from tests.graph.documents import declared, document, graph, node

CASES = int(os.environ.get("FUSEWIRE_FUZZ_CASES", "500"))
ODD = [None, True, 0, 1, -1, 2, 300, 2**31, 2**63, 10**400, 0.5, 1e300, float("nan"), float("inf")]
ODD += ["", "x", "q", "y", "NaN", "\0", "\ud800", "Add", "Pad", "Constant", CALL, ARGUMENTS, *BY_NAME]
ODD += [[], [[]], [0], [1, -1], [None], ["x"], [[1], [2, 3]], [2**62, 2**62], {}, {"x": "x"}, {"scale": 1}]

TENSORS = [
    {"dtype": "float32", "shape": [2, 2], "data": [[1, 2.5], ["NaN", -1]]},
    {"dtype": "int8", "shape": [3], "base64": "AQID", "quantization": {"scale": [1, 2, 3], "axis": 0}},
    {"dtype": "uint64", "shape": [2, 0], "data": []},
    [[1, 0], [0, 1]],
]
CALLEE = graph(node("Relu", ["x"], "y"))
GRAPH = document(
    node("fusewire.Call", {"x": "x"}, {"y": "a"}, graph="callee"),
    node("Pad", ["q", [0, 0, 1, 0], 0.5], "b", mode="constant", name="pad"),
    node("Gemm", ["b", "w", "bias"], "c", alpha=2.0, quantization={"dtype": "int8", "scale": [1, 2], "axis": -1}),
    node("Transpose", ["c"], "d", perm=[1, 0], backend="host"),
    node("Split", ["a", [1, 2]], ["e", "f"], axis=1),
    node("Cast", ["e"], "y", to="float16"),
    node("Constant", [], "k", value=TENSORS[0]),
    inputs={"x": declared(["n", 3]), "q": declared([2, 3], "uint8", scale=0.5, zero_point=1)},
    constants={
        "w": {"dtype": "int8", "data": [[1, 2]] * 3, "quantization": {"scale": [1, 2], "axis": 1}},
        "bias": {"dtype": "int32", "data": [1, 2]},
    },
    outputs=["y", "d", "k"],
    opset=24,
)
MODEL = parser.parse_model("""<ir_version: 10, opset_import: ["" : 24, "l" : 1]>
    g (float[n, 1, 4] x) => (float y, int64 s) <float[1, 1, 2] w = {1, 2}, int64[2] s = {0, -1}, bool b = {1}> {
        c = Conv <strides = [2], auto_pad = "VALID"> (x, w)
        k = Constant <value = float[1] {3}> ()
        f = l.f <a = 0.5> (c, k)
        y = Reshape(f, s) }
    <domain: "l", opset_import: ["" : 13]> f <a> (p, q) => (r) { t = Elu <alpha: float = @a> (p) r = Mul(t, q) }
""").SerializeToString()
BRANCH = {"nodes": [node("Slice", ["v", [0], [2]], "part"), node("NonZero", ["part"], "at")], "outputs": ["part"]}
BODY = {
    "inputs": {"i": None, "go": None, "v": None},
    "nodes": [node("If", ["go"], "w", then_branch=BRANCH, else_branch={"outputs": ["x"]})],
    "outputs": ["go", "w", "i"],
}
SUMMING = {"inputs": {"s": None, "e": None}, "nodes": [node("Add", ["s", "e"], "t")], "outputs": ["t", "t"]}
FLOW_GRAPH = document(
    node("Loop", [3, True, "x"], ["a", "trips"], body=BODY),
    node("Scan", [0.5, "a"], ["y", "sums"], body=SUMMING, num_scan_inputs=1, scan_input_directions=[1]),
    inputs={"x": declared(["n"])},
    outputs=["y", "sums", "trips"],
)
FLOW_MODEL = parser.parse_model("""<ir_version: 10, opset_import: ["" : 21, "l" : 1]>
    g (float[n] x, int64 k, bool c) => (float y, float z) {
        a = Loop(k, c, x) <body = b (int64 i, bool o, float v) => (bool o, float w) {
            w = If(o) <then_branch = t () => (float p) { p = l.f(v) },
                       else_branch = e () => (float q) <float h = {2}> { q = Mul(x, h) }> }>
        y, z = Scan(x, a) <num_scan_inputs = 1, body = s (float u, float d) => (float r, float r) { r = Add(u, d) }> }
    <domain: "l", opset_import: ["" : 21]> f (p) => (r) { r = Neg(p) }
""").SerializeToString()


def slots(value):
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        yield value, key
        yield from slots(value[key])


def damaged(value, rng):
    root = [copy.deepcopy(value)]
    for _ in range(rng.choice([1, 1, 2, 3])):
        places = list(slots(root))
        (parent, key), (other, other_key) = rng.choice(places), rng.choice(places)
        if parent is not root and rng.random() < 0.2:
            del parent[key]
        else:
            parent[key] = copy.deepcopy(other[other_key] if rng.random() < 0.3 else rng.choice(ODD))
    return root[0]


def read_graph(rng):
    return parse_graph(damaged(rng.choice([GRAPH, FLOW_GRAPH]), rng), {"callee": CALLEE}.get, check=infer)


def read_model(rng):
    data = bytearray(rng.choice([MODEL, FLOW_MODEL]))
    for _ in range(rng.choice([1, 1, 2, 4])):
        at = rng.randrange(len(data))
        data[at] = rng.choice([rng.randrange(256), rng.randrange(30), data[at] ^ 1 << rng.randrange(8)])
    return import_onnx(bytes(data), check=infer)


def test_what_is_damaged_starts_out_sound():
    graphs = [parse_graph(each, {"callee": CALLEE}.get) for each in (GRAPH, FLOW_GRAPH)]
    assert all(infer(each)["y"] for each in (*graphs, import_onnx(MODEL), import_onnx(FLOW_MODEL)))


@pytest.mark.parametrize("read", [read_graph, read_model])
def test_graphs(read, tmp_path):
    accepted = 0
    for seed in range(CASES):
        try:
            g = read(random.Random(seed))
            types = infer(g)
        except FusewireError as error:
            assert all(f"{problem.message}{problem.pointer}{problem.node}".encode() for problem in error.problems)
            continue
        accepted += 1
        storage.save(g, tmp_path / "graph")
        assert infer(storage.load(tmp_path / "graph")) == types
    assert 0 < accepted < CASES


def test_tensors():
    accepted = 0
    for seed in range(CASES):
        rng = random.Random(seed)
        declared_type = rng.choice([None, TensorType(rng.choice(list(BY_NAME.values())), ("n", 2))])
        with suppress(FusewireError):
            array = decode_tensor(damaged(rng.choice(TENSORS), rng), declared_type)
            assert declared_type is None or array.dtype == declared_type.dtype.numpy
            accepted += 1
    assert 0 < accepted < CASES
