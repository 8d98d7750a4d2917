"""Graphs with control flow, for this folder's tests."""

import numpy as np

from tests.runtime.graphs import graph, node

BOOL, INT = ("bool", []), ("int64", [])


def floats(*values):
    return np.array(values, np.float32)


def body(inputs, *nodes, outputs, **constants):
    """`inputs` and `outputs` are names with spaces between them."""
    return {
        "inputs": dict.fromkeys(inputs.split()),
        "constants": constants,
        "nodes": list(nodes),
        "outputs": outputs.split(),
    }


def choice(condition, output, then, otherwise):
    """An If whose branches are one node each."""
    then, otherwise = (body("", inner, outputs=" ".join(inner["outputs"])) for inner in (then, otherwise))
    return node("If", [condition], output, then_branch=then, else_branch=otherwise)


def counting():
    """Adds 1 to x, n times."""
    step = body("i go v", node("Add", ["v", 1], "next"), outputs="go next")
    return graph({"n": INT, "x": ["size"]}, node("Loop", ["n", True, "x"], "y", body=step))


def doubling():
    """Doubles x until its sum reaches `most`, and lists the sums."""
    step = body(
        "i go v",
        node("Add", ["v", "v"], "next"),
        node("ReduceSum", ["next"], "sum", keepdims=0),
        node("Less", ["sum", "most"], "again"),
        outputs="again next sum",
    )
    loop = node("Loop", [None, "start", "x"], ["y", "sums"], body=step)
    return graph({"start": BOOL, "most": [], "x": ["size"]}, loop, outputs=["y", "sums"])


def kinds(plan):
    return [step["kind"] for step in plan["steps"]]
