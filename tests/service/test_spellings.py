"""Requests that are written in unusual ways, and errors that speak of them as they were written."""

import pytest
from onnx import parser

from tests.service.samples import RAW, graph, node, outputs_of, problem, store


def test_a_whole_number_may_have_a_point(http):
    def written(number):
        weights = {"dtype": "int8", "shape": [number(2)], "data": [1, 2]}
        weights["quantization"] = {"scale": [1, 2], "axis": number(-1)}
        nodes = node("Mul", ["x", "w"], ["t"]), node("Cast", ["t"], to=number(6))
        return graph(*nodes, constants={"w": weights}, x=["n", number(2)]) | {"opset": number(21)}

    graph_id = store(http, written(float))
    assert graph_id == store(http, written(int))
    x = {"dtype": "float32", "shape": [1.0, 2.0], "data": [3, 3]}
    assert outputs_of(http.post(f"/v1/graphs/{graph_id}/run", json={"inputs": {"x": x}}))["y"].tolist() == [[3, 12]]
    assert http.post("/v1/plan", json={"graph_id": graph_id, "shapes": {"x": [4.0, 2.0]}}).status_code == 200
    problem(http.post("/v1/plan", json={"graph_id": graph_id, "shapes": {"x": [4.5, 2]}}), 422, "invalid_request")
    problem(http.post("/v1/graphs", json=written(lambda n: n + 0.5)), 422, "invalid_graph")


@pytest.mark.parametrize("backend", ["device", "host"])
def test_errors_and_profiles_name_the_nodes_as_each_caller_does(http, backend):
    for name, position in [("first", 1), ("second", 0)]:
        nodes = [node("Neg", ["x"], ["t"]) | {"backend": backend, "name": "neg"}]
        nodes.insert(position, node("Reshape", ["t", [2, 2]]) | {"name": name})
        request = {"graph": graph(*nodes, x=["n"]), "options": {"profile": True}}
        profile = http.post("/v1/run", json=request | {"inputs": {"x": [1, 2, 3, 4]}}).json()["stats"]["profile"]
        assert [label for step in profile for label in step["nodes"]] == ["neg", name]
        [fault] = http.post("/v1/run", json=request | {"inputs": {"x": [1, 2, 3]}}).json()["errors"]
        assert (fault["node"], fault["pointer"]) == (name, f"/graph/nodes/{position}")
        assert fault["message"].startswith(f"Reshape '{name}'")


def test_a_graph_whose_shape_is_an_input_can_be_planned_compiled_and_named(http):
    graph_id = store(http, graph(node("Reshape", ["x", "shape"]), x=["n"], shape=("int64", [2])))
    shapes = {"x": [4]}
    planned = http.post("/v1/plan", json={"graph_id": graph_id, "shapes": shapes}).json()
    assert [(step["kind"], step["nodes"]) for step in planned["steps"]] == [("kernel", ["y"])]
    assert http.post(f"/v1/graphs/{graph_id}/compile", json={"shapes": shapes, "tune": True}).json() == planned
    assert http.put("/v1/names/reshaping", json={"graph_id": graph_id, "warm": [shapes]}).status_code == 200
    reply = http.post("/v1/graphs/reshaping/run", json={"inputs": {"x": [1, 2, 3, 4], "shape": [2, 2]}})
    assert outputs_of(reply)["y"].tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("size", "start", "end", "expected"),
    [("n", 0, 5, None), ("n", 0, 2**63 - 1, "n"), ("n", -3, -1, None), (9, 0, 5, 5)],
)
def test_a_slice_of_an_open_axis_may_be_short(http, size, start, end, expected):
    reply = http.post("/v1/validate", json={"graph": graph(node("Slice", ["x", [start], [end]]), x=[size])})
    assert reply.json()["outputs"]["y"]["shape"] == [expected]


def test_one_refusal_lists_the_unsupported_operators_of_subgraphs_too(http):
    model = parser.parse_model("""<ir_version: 10, opset_import: ["" : 21, "other" : 1]>
        g (float[2] x, bool c, int64 n) => (float y, float z) {
            r = RandomUniformLike(x)
            y = If(c) <then_branch = t () => (float a) { s = SequenceConstruct(x) a = other.Sum(s) },
                       else_branch = e () => (float b) { b = Neg(r) }>
            z = Loop(n, c, x) <body = l (int64 i, bool go, float v) => (bool go, float w) { w = Bernoulli(v) }> }
    """)
    reply = http.post("/v1/validate", content=model.SerializeToString(), headers=RAW)
    problem(reply, 422, "unsupported_operator")
    listed = [fault["message"].split("'")[1] for fault in reply.json()["errors"]]
    assert listed == ["RandomUniformLike", "SequenceConstruct", "other.Sum", "Bernoulli"]
