import numpy as np
import pytest

from engine.errors import LimitExceeded
from engine.graph.limits import GraphLimits
from engine.graph.parse import parse_graph
from engine.lowering.graph import infer
from tests.graph.documents import declared, document, graph, node, refusal

CALLEE = graph(
    node("Add", ["a", "b"], "t", name="sum"),
    node("Softmax", ["t"], "p"),
    inputs={"a": declared(["n", 2, 2]), "b": declared(["n", 1, 1])},
    constants={"c": np.float32(7)},
    outputs=["p", "a", "c"],
    opset=11,
)
STORED = {"callee": CALLEE}.get


def call(inputs, outputs, name="callee"):
    return node("fusewire.Call", inputs, outputs, graph=name)


def test_a_callee_keeps_its_opset_and_fuses_with_its_caller(engine):
    g = graph(
        node("Neg", ["x"], "t"),
        call({"a": "t", "b": [[[1]]]}, {"p": "p", "a": "same", "c": "seven"}),
        node("Mul", ["p", "seven"], "y"),
        inputs={"x": declared([1, 2, 2])},
        outputs=["y", "same"],
        resolve=STORED,
    )
    x = np.arange(4, dtype=np.float32).reshape(1, 2, 2)
    ran = engine.run(g, {"x": x})
    np.testing.assert_allclose(ran.outputs["y"], 7 * np.exp(-x) / np.exp(-x).sum(), rtol=1e-6)  # over two axes
    np.testing.assert_array_equal(ran.outputs["same"], -x)
    assert ran.stats.kernels == 1
    assert "p/sum" in [step.label for step in g.nodes]


def test_the_id_follows_the_callee_and_not_its_name():
    def caller(name, callee):
        return graph(call({"x": "x"}, {"y": "y"}, name), resolve={name: callee}.get).id

    relu, tanh = graph(node("Relu", ["x"], "y")), graph(node("Tanh", ["x"], "y"))
    assert caller("one", relu) == caller("two", relu) != caller("one", tanh)


@pytest.mark.parametrize(
    ("step", "message", "pointer"),
    [
        (call({"a": "x"}, {"p": "y"}, "gone"), "no stored graph is called 'gone'", "/nodes/0/attributes/graph"),
        (call({"a": "x"}, {"p": "y"}), "needs the callee's input 'b'", "/nodes/0/inputs"),
        (call({"a": "x", "b": "one"}, {"pp": "y"}), "did you mean 'p'", "/nodes/0/outputs/pp"),
        (call({"a": "x", "b": "onee"}, {"p": "y"}), "did you mean 'one'", "/nodes/0/inputs/b"),
        (call({"a": "x", "b": "x"}, {"p": "y"}), "input 'b' is [3, 2, 2], and the callee declares", "/nodes/0"),
        (call({"a": "x", "b": "one"}, {"p": "y"}), "with 'n' = 3", "/nodes/0"),
        (call({"a": "x", "b": "whole"}, {"p": "y"}), "is int32, and the callee declares float32", "/nodes/0"),
    ],
)
def test_refusals(step, message, pointer):
    inputs = {"x": declared([3, 2, 2]), "one": declared([1, 1, 1]), "whole": declared([3, 1, 1], "int32")}
    (problem,) = refusal(document(step, inputs=inputs), STORED).problems
    assert message in problem.message
    assert problem.pointer == pointer


def test_quantization_passes_through_a_call():
    inputs = {"x": declared([2, 3], "uint8", scale=0.5)}
    callee = graph(node("Transpose", ["x"], "y"), inputs=inputs)
    step = call({"x": "x"}, {"y": "y"})
    assert infer(graph(step, inputs=inputs, resolve=lambda _: callee))["y"] == infer(callee)["y"]
    other = document(step, inputs={"x": declared([2, 3], "uint8", scale=0.25)})
    assert "another quantization" in str(refusal(other, lambda _: callee))


def test_calls_that_double_are_stopped_at_the_limit():
    twice = document(call({"x": "x"}, {"y": "t"}), call({"x": "t"}, {"y": "y"}))
    stored = {"callee": graph(node("Exp", ["x"], "y"))}
    with pytest.raises(LimitExceeded, match="FUSEWIRE_MAX_NODES"):
        for _ in range(40):
            stored["callee"] = parse_graph(twice, stored.get, GraphLimits(max_nodes=500))
    assert len(stored["callee"].nodes) <= 500
