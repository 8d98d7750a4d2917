import numpy as np
import pytest

from engine.dtypes import FLOAT32
from engine.errors import MAX_PROBLEMS, InvalidGraph, InvalidTensor, LimitExceeded
from engine.graph.limits import GraphLimits
from engine.graph.model import TensorType
from engine.graph.parse import parse_graph
from engine.graph.strip import stripped
from engine.lowering.graph import Example, infer, lower
from tests.graph.documents import declared, document, graph, node, refusal

RELU = node("Relu", ["x"], "y")


@pytest.mark.parametrize(
    ("written", "pointer", "message"),
    [
        ([], "", "expected an object, got a list"),
        (document(RELU, constans={}), "/constans", "did you mean 'constants'"),
        (document(RELU, opset=3), "/opset", "from 7 to"),
        (document(RELU, outputs=[]), "/outputs", "at least one output"),
        (document(RELU, outputs=["y", "y"]), "/outputs/1", "listed twice"),
        (document(RELU, outputs=["yy"]), "/outputs/0", "did you mean 'y'"),
        (document(RELU, inputs={"x": declared([3], "flaot32")}), "/inputs/x/dtype", "did you mean 'float32'"),
        (document(RELU, inputs={"x": declared([-1])}), "/inputs/x/shape/0", "0 or more, a name or null"),
        (document(RELU, constants={"a/b": {"dtype": "int8", "data": [1.5]}}), "/constants/a~1b/data/0", "1.5 is not"),
        (document(RELU, RELU), "/nodes/1/outputs/0", "already defined, at /nodes/0/outputs/0"),
        (document(RELU | {"name": "\ud800"}), "/nodes/0/name", "surrogate"),
        (document(RELU | {"backend": "gpu"}), "/nodes/0/backend", "'device' or 'host'"),
        (document(node("relu", ["x"], "y")), "/nodes/0/op", "did you mean 'Relu'"),
        (document(node("Gelu", ["x"], "y"), opset=13), "/nodes/0/op", "needs opset 20"),
        (document(node("Relu", ["xx"], "y")), "/nodes/0/inputs/0", "did you mean 'x'"),
        (document(node("Add", ["x", [[1], 2]], "y")), "/nodes/0/inputs/1/1", "ragged"),
        (document(node("Softmax", ["x"], "y", axes=1)), "/nodes/0/attributes/axes", "did you mean 'axis'"),
        (document(node("Softmax", ["x"], "y", axis="1")), "/nodes/0/attributes/axis", "takes an integer"),
        (document(node("Cast", ["x"], "y", to="double")), "/nodes/0/attributes/to", "did you mean 'float64'"),
        (document(node("Neg", ["t"], "y"), node("Neg", ["y"], "t")), "/nodes/0", "'y' needs 't' needs 'y'"),
        (document(RELU, node("Neg", ["t"], "t")), "/nodes/1", "cycle"),
        (document(RELU, node("Reshape", ["x", [1.5]], "dead")), "/nodes/1", "not a value of int64"),
    ],
)
def test_one_fault_is_one_problem(written, pointer, message):
    (problem,) = refusal(written).problems
    assert message in problem.message
    assert problem.pointer == pointer


def test_independent_problems_are_reported_together_and_their_consequences_are_not():
    error = refusal(
        document(
            node("Sigmod", ["x"], "a"),
            node("MatMul", ["x", "w"], "b", name="scores"),
            node("Exp", ["missing"], "c"),
            node("Softmax", ["x"], "d", axis=5),
            node("Sum", ["a", "b", "c", "d"], "y"),
            inputs={"x": declared([4, 3]), "w": declared([5, 2])},
        )
    )
    problems = {problem.pointer: problem for problem in error.problems}
    assert sorted(problems) == ["/nodes/0/op", "/nodes/1", "/nodes/2/inputs/0", "/nodes/3"]
    assert problems["/nodes/1"].message == "MatMul 'scores': inner sizes differ: a is [4, 3], b is [5, 2]"
    assert problems["/nodes/1"].node == "scores"
    assert error.code == "unsupported_operator"


def test_the_node_that_inlining_makes_cannot_be_written():
    error = refusal(document(node("fusewire.Arguments", ["missing"], "y")))
    assert [problem.pointer for problem in error.problems] == ["/nodes/0/op", "/nodes/0/inputs/0"]


def test_the_list_of_problems_is_bounded():
    nodes = [node("Nope", ["x"], f"v{at}") for at in range(5000)]
    assert len(refusal(document(*nodes)).problems) == MAX_PROBLEMS


def test_limits_name_their_settings():
    with pytest.raises(LimitExceeded, match="FUSEWIRE_MAX_RANK"):
        parse_graph(document(RELU), limits=GraphLimits(max_rank=1))
    with pytest.raises(LimitExceeded, match="FUSEWIRE_MAX_NODES"):
        parse_graph(document(RELU, RELU), limits=GraphLimits(max_nodes=1))


def test_dead_nodes_are_validated_in_a_stripped_graph():
    with pytest.raises(InvalidGraph, match="axis 7"):
        infer(stripped(graph(RELU, node("Softmax", ["x"], "dead", axis=7))))


def test_outputs_may_be_inputs_constants_and_twins(engine):
    w = np.arange(300, dtype=np.float32)
    g = graph(RELU, node("Relu", ["x"], "z"), constants={"w": w}, outputs=["x", "w", "y", "z"])
    outputs = engine.run(g, {"x": np.float32([[-1, 0, 1]])}).outputs
    expected = {"x": [[-1, 0, 1]], "w": w.tolist(), "y": [[0, 0, 1]], "z": [[0, 0, 1]]}
    assert {name: array.tolist() for name, array in outputs.items()} == expected


def test_an_undeclared_rank_is_left_to_the_run(engine):
    g = graph(RELU, inputs={"x": {"dtype": "float32"}}, outputs=["x", "y"])
    assert infer(g) == {"x": TensorType(FLOAT32, None), "y": None}
    for shape in [(), (2,), (2, 1, 3)]:
        x = np.full(shape, -1, np.float32)
        np.testing.assert_array_equal(engine.run(g, {"x": x}).outputs["y"], np.zeros_like(x), strict=True)


def test_a_shape_may_come_from_a_large_constant():
    g = graph(
        node("Gather", ["sizes", [2, 300]], "shape"),
        node("Expand", ["x", "shape"], "t"),
        node("Mul", ["t", "w"], "y"),
        inputs={"x": declared([])},
        constants={"sizes": np.arange(1000), "w": np.ones(300, np.float32)},
    )
    light = stripped(g)
    assert light.constants["w"].array is None
    assert infer(light)["y"].shape == lower(light, Example({"x": ()})).program.outputs["y"].shape == (2, 300)


def test_an_input_that_gives_a_shape_has_its_own_pinned_and_its_elements_left_open():
    g = graph(node("Expand", [1.0, "shape"], "y"), inputs={"shape": declared(["rank"], "int64")})
    lowered = lower(g, Example({"shape": (2,)}, {"shape": np.array([4, 5])}))
    assert (lowered.signature, lowered.pinned) == ({"shape": (2,)}, {})
    assert list(map(str, lowered.program.outputs["y"].shape)) == [symbol for _, symbol, _ in lowered.counts["shape"]]


def test_sizes_that_a_run_brings_are_blamed_on_its_tensors():
    g = graph(node("MatMul", ["a", "b"], "y"), inputs={"a": declared([None, None]), "b": declared([None, None])})
    with pytest.raises(InvalidTensor, match=r"a is \[4, 3\], b is \[5, 2\]"):
        lower(g, Example({"a": (4, 3), "b": (5, 2)}))
