import base64
import random

import numpy as np
import pytest

from engine.graph.parse import parse_graph
from tests.graph.documents import declared, document, graph, node

W = {"dtype": "float32", "shape": [3], "data": [1, 2, 3]}
MUL, ADD, SOFTMAX = node("Mul", ["x", "w"], "t"), node("Add", ["t", 0.5], "u"), node("Softmax", ["u"], "y")


def first(*nodes, **fields):
    return graph(*(nodes or (MUL, ADD, SOFTMAX)), **({"constants": {"w": W}} | fields))


def test_ids_never_change():
    quantized = graph(
        node("Transpose", ["x"], "t", perm=[1, 0], backend="host"),
        node("LeakyRelu", ["t"], "u", alpha=0.2, quantization={"dtype": "int8", "scale": 0.1}),
        node("Add", ["u", 1], "y"),
        inputs={"x": declared(["n", "n"], "uint8", scale=0.5, zero_point=3)},
    )
    caller = graph(node("fusewire.Call", {"x": "x"}, {"y": "y"}, graph="g"), resolve=lambda _: first())
    assert first().id == "0b24ac8ffb2f266f240f0d3b4bb61f8af6ce17e8922f9fd878bdd4f8f566b994"
    assert quantized.id == "7a9af212b865c267de91e640fda2487fd4e422a082a20c2da273066cb72d6068"
    assert caller.id == "b80b8ac9e573610cbcba399872c84646775a76a7482ebf1a4beb76d8414a81f9"


ENCODED = {"dtype": "float32", "shape": [3], "base64": base64.b64encode(np.float32([1, 2, 3]).tobytes()).decode()}
RESPELT = {
    "node order": lambda: first(SOFTMAX, ADD, MUL),
    "names": lambda: first(node("Mul", ["x", "重み"], "t", name="scale"), ADD, SOFTMAX, constants={"重み": W}),
    "defaults": lambda: first(MUL, ADD, node("Softmax", ["u"], "y", axis=-1, backend="device"), opset=24),
    "an opset with the same operators": lambda: first(opset=23),
    "base64": lambda: first(constants={"w": ENCODED}),
    "a literal for a constant": lambda: first(node("Mul", ["x", [1, 2.0, 3]], "t"), ADD, SOFTMAX),
    "a constant for a literal": lambda: first(
        MUL, node("Add", ["t", "h"], "u"), SOFTMAX, constants={"w": W, "h": np.float32(0.5)}
    ),
    "a Constant node": lambda: first(
        node("Constant", [], "w", value_floats=[1, 2, 3]), MUL, ADD, SOFTMAX, constants={}
    ),
    "a dead node": lambda: first(MUL, node("Exp", ["t"], "unused"), ADD, SOFTMAX),
}
CHANGED = {
    "a weight": lambda: first(constants={"w": W | {"data": [1, 2, 4]}}),
    "a weight's shape": lambda: first(constants={"w": W | {"shape": [1, 3]}}),
    "a literal": lambda: first(MUL, node("Add", ["t", 0.25], "u"), SOFTMAX),
    "an attribute": lambda: first(MUL, ADD, node("Softmax", ["u"], "y", axis=0)),
    "an operator's version": lambda: first(opset=12),
    "the operands' order": lambda: first(node("Mul", ["w", "x"], "t"), ADD, SOFTMAX),
    "an output's name": lambda: first(MUL, ADD, node("Softmax", ["u"], "z"), outputs=["z"]),
    "a declaration": lambda: first(inputs={"x": declared([1, 3])}),
    "an unused input": lambda: first(inputs={"x": declared(["batch", 3]), "other": declared([])}),
    "a backend": lambda: first(MUL, ADD, SOFTMAX | {"backend": "host"}),
    "a quantization": lambda: first(MUL, ADD, SOFTMAX | {"quantization": {"dtype": "uint8", "scale": 0.1}}),
}


@pytest.mark.parametrize("change", RESPELT)
def test_spelling_keeps_the_id(change):
    assert RESPELT[change]().id == first().id


def test_meaning_changes_the_id():
    assert len({first().id, *[make().id for make in CHANGED.values()]}) == len(CHANGED) + 1


def test_defaults_that_depend_on_the_rank_keep_the_id():
    def pool(**attributes):
        return graph(node("MaxPool", ["x"], "y", kernel_shape=[2], **attributes)).id

    assert pool() == pool(strides=[1], pads=[0, 0], dilations=[1], auto_pad="NOTSET") != pool(strides=[2])


def test_the_position_and_the_number_of_outputs_count():
    ids = {graph(node("Split", ["x"], outputs), opset=13).id for outputs in (["y", "b"], ["b", "y"], ["y", "b", None])}
    assert len(ids) == 3


def test_the_sign_of_zero_counts():
    assert graph(node("Div", ["x", 0.0], "y")).id != graph(node("Div", ["x", -0.0], "y")).id


@pytest.mark.parametrize("seed", range(20))
def test_one_id_means_one_node_at_each_position(seed):
    """The second spelling has every node twice, and takes each operand from either copy."""
    rng = random.Random(seed)
    steps = [(rng.choice(["Add", "Mul"]), rng.randrange(-1, at), rng.randrange(-1, at)) for at in range(25)]

    def spelt(prefixes):
        def name(at):
            return "x" if at < 0 else f"{rng.choice(prefixes)}{at}"

        nodes = [node(op, [name(a), name(b)], f"{p}{at}") for p in prefixes for at, (op, a, b) in enumerate(steps)]
        nodes += [node("Neg", [name(24)], "y"), node("Neg", [name(23)], "z")]
        rng.shuffle(nodes)
        return graph(*nodes, outputs=rng.sample(["y", "z"], 2))

    def wiring(g):
        places = {step.outputs[0]: at for at, step in enumerate(g.nodes)} | {"x": -1}
        return [(step.op, [places[value] for value in step.inputs]) for step in g.nodes]

    once, twice = spelt("a"), spelt("bc")
    assert (once.id, wiring(once)) == (twice.id, wiring(twice))


def test_a_long_chain_needs_no_recursion():
    nodes = [node("Neg", [f"v{at}"], f"v{at + 1}") for at in reversed(range(5000))]
    g = parse_graph(document(*nodes, inputs={"v0": declared([1])}, outputs=["v5000"]))
    assert [step.outputs for step in g.nodes] == [(f"v{at + 1}",) for at in range(5000)]
