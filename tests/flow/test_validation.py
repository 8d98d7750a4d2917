import pytest

from engine.errors import InvalidGraph
from engine.lowering.graph import infer
from tests.flow.graphs import BOOL, INT, body, choice, doubling
from tests.runtime.graphs import graph, node

INPUTS = {"c": BOOL, "n": INT, "x": ["rows", 3]}
SAME = body("i go v", outputs="go v")


def shapes(*nodes):
    return [output and output.shape for output in infer(graph(INPUTS, *nodes, outputs=nodes[-1]["outputs"])).values()]


def test_types_are_inferred_through_every_kind_of_step():
    growing = body("i go v", node("Concat", ["v", "v"], "w", axis=1), outputs="go w x")
    assert shapes(node("Loop", [4, True, "x"], ["y", "z"], body=growing)) == [("rows", None), (4, "rows", 3)]
    assert shapes(node("Scan", ["x"], "y", body=body("e", outputs="e"), num_scan_inputs=1, scan_output_axes=[1])) == [
        (3, "rows")
    ]
    assert shapes(choice("c", "y", node("Neg", ["x"], "a"), node("Tile", ["x", [1, 2]], "b"))) == [("rows", None)]
    assert shapes(choice("c", "y", node("Neg", ["x"], "a"), node("ReduceMax", ["x"], "b", keepdims=0))) == [None]
    assert shapes(node("NonZero", ["x"], "t"), node("Transpose", ["t"], "y")) == [(None, 2)]
    assert shapes(node("Unique", ["x"], "t"), node("Slice", ["t", [0], [100]], "y")) == [(None,)]
    assert shapes(node("Unique", ["x"], list("pqrs"), axis=0)) == [(None, 3), (None,), ("rows",), (None,)]
    assert shapes(node("Unsqueeze", ["n", [0]], "k"), node("TopK", ["x", "k"], ["y", "z"])) == [("rows", None)] * 2


def test_every_problem_inside_subgraphs_is_reported_once_with_its_pointer():
    branch = choice("c", "u", node("MatMul", ["v", "v"], "a"), node("Add", ["x", "n"], "b"))
    step = body("i go v", node("Transpose", ["x"], "t", perm=[0]), branch, outputs="go u t")
    nodes = [node("Loop", ["n", True, "k"], ["y", "z"], body=step), node("Concat", ["x", "x"], "k", axis=1)]
    with pytest.raises(InvalidGraph) as caught:
        infer(graph({**INPUTS, "x": [2, 3]}, *nodes, outputs="yz"))
    assert sorted(problem.pointer for problem in caught.value.problems) == [
        "/nodes/0/attributes/body/nodes/0",
        "/nodes/0/attributes/body/nodes/1/attributes/else_branch/nodes/0",
        "/nodes/0/attributes/body/nodes/1/attributes/then_branch/nodes/0",
    ]


def test_unknown_names_and_dead_nodes_inside_subgraphs_have_pointers_too():
    then = body("", node("Neg", ["xx"], "a"), outputs="a")
    with pytest.raises(InvalidGraph, match="Neg 'a': the value 'xx' is not defined; did you mean 'x'") as caught:
        shapes(node("If", ["c"], "y", then_branch=then, else_branch=body("", outputs="b")))
    pointers = ["/nodes/0/attributes/then_branch/nodes/0/inputs/0", "/nodes/0/attributes/else_branch/outputs/0"]
    assert [problem.pointer for problem in caught.value.problems] == pointers
    with pytest.raises(InvalidGraph) as caught:
        shapes(node("Loop", ["n", True, "x"], "y", body=body("i go v", node("Add", ["v", "i"], "w"), outputs="go v")))
    assert [problem.pointer for problem in caught.value.problems] == ["/nodes/0/attributes/body/nodes/0"]


@pytest.mark.parametrize(
    ("faulty", "message"),
    [
        (choice("n", "y", node("Neg", ["x"], "a"), node("Abs", ["x"], "b")), "must be bool, not int64"),
        (choice("c", "y", node("Neg", ["x"], "a"), node("Abs", ["n"], "b")), "float32 in one branch and int64 in"),
        (choice("c", ["y", "z"], node("Neg", ["x"], "a"), node("Abs", ["x"], "b")), r"its branches have \[1, 1\]"),
        (node("If", ["c"], "y"), "needs the attribute 'then_branch'"),
        (node("Loop", [None, None, "x"], "y", body=SAME), "would never end"),
        (node("Loop", ["c", True, "x"], "y", body=SAME), "trip count must be int64"),
        (node("Loop", [1.5, True, "x"], "y", body=SAME), "literal"),
        (node("Loop", ["n", True], "y", body=SAME), "'body' must have 2 inputs, and has 3"),
        (node("Loop", ["n", True, None, "x"], "y", body=body("i go u v", outputs="go u v")), "skips an input"),
        (node("Loop", ["n", True, "x"], ["y", "z"], body=SAME), "has 2 outputs"),
        (node("Loop", ["n", True, "x"], "y", body=body("i go v", outputs="go i")), "value 0 starts as float32"),
        (node("Loop", ["n", True, "x"], "y", body=body("i go v", outputs="i v")), "the condition starts as bool"),
        (node("Scan", ["x"], "y", body=body("e", outputs="e"), num_scan_inputs=2), "from 1 to 1"),
        (node("Scan", ["n"], "y", body=body("e", outputs="e"), num_scan_inputs=1), "out of range for rank 0"),
        (node("Scan", ["x"], "y", body=body("e", outputs="e"), num_scan_inputs=1, scan_input_axes=[0, 1]), "1 entr"),
        (node("Compress", ["x", "c"], "y"), "condition must have rank 1"),
        (node("NonMaxSuppression", ["x", "x"], "y"), r"boxes must be \[batch, n, 4\]"),
    ],
)
def test_a_faulty_node_is_refused(faulty, message):
    with pytest.raises(InvalidGraph, match=message) as caught:
        shapes(faulty)
    assert caught.value.problems[0].pointer == "/nodes/0"


def test_deeply_nested_loops_whose_shapes_all_change_take_few_passes():
    inner = node("Concat", ["v0", "v0"], "w0", axis=1)
    for level in range(14):
        step = body(f"i{level} go{level} v{level}", inner, outputs=f"go{level} w{level}")
        inner = node("Loop", ["n", True, "x" if level == 13 else f"v{level + 1}"], f"w{level + 1}", body=step)
    assert shapes(inner) == [("rows", None)]


def test_a_tree_is_not_batched(engine):
    assert engine.validate(doubling()).unbatchable
    assert "host steps" in engine.validate(graph({"x": ["n"]}, node("Unique", ["x"], "y"))).unbatchable
