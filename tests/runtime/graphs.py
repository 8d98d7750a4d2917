"""Small graphs for the runtime's tests."""

import numpy as np

from engine.graph.parse import parse_graph


def node(op, inputs, output, **attributes):
    outputs = output if isinstance(output, list) else [output]
    return {"op": op, "inputs": inputs, "outputs": outputs, "attributes": attributes}


def graph(inputs, *nodes, outputs=("y",), **constants):
    """An input is a shape, which makes it float32, or a type's name and a shape."""
    typed = {name: value if isinstance(value, tuple) else ("float32", value) for name, value in inputs.items()}
    declared = {name: {"dtype": dtype, "shape": shape} for name, (dtype, shape) in typed.items()}
    return parse_graph({"inputs": declared, "constants": constants, "nodes": list(nodes), "outputs": list(outputs)})


def plus(number):
    return graph({"x": ["n"]}, node("Add", ["x", number], "y"))


def shifted(seed, size=1024):
    """Adds a weight of `size` random numbers. Whatever the seed, the kernel is the same."""
    weight = np.random.default_rng(seed).random(size, np.float32)
    return graph({"x": ["n", size]}, node("Add", ["x", "w"], "y"), w=weight), weight


def lookup():
    return graph({"i": ("int64", ["n"])}, node("Gather", ["t", "i"], "y"), t=np.array([10, 20, 30], np.float32))


def ones(*shape):
    return {"x": np.ones(shape, np.float32)}
