"""The forms that operators lower to, on which the speed of their kernels depends."""

import numpy as np
import pytest

from engine.ir.scalar import Apply, Load, loads, walk
from engine.ir.tensor import Computed, Contract, Map
from engine.lowering.graph import Example, lower
from tests.ops.nodes import node_graph, random

IMAGE = random(2, 4, 12, 10)


def lowered(op, operands, attributes=None, *, symbolic=False):
    graph, inputs = node_graph(op, operands, attributes, symbolic=symbolic)
    return lower(graph, Example({name: x.shape for name, x in inputs.items()}))


def computed(*arguments, **settings):
    return [tensor for tensor in lowered(*arguments, **settings).program.tensors if isinstance(tensor, Computed)]


def test_a_padded_convolution_is_one_contraction_of_plain_loads():
    (tensor,) = computed("Conv", [IMAGE, random(6, 2, 3, 3)], {"group": 2, "pads": [1, 1, 1, 1]})
    assert isinstance(tensor, Contract)
    assert [type(factor) for factor in tensor.body.arguments] == [Load, Load]


@pytest.mark.parametrize(
    ("op", "operands"), [("Pad", [IMAGE, [0, 0, 1, 2] * 2, 0.0]), ("Resize", [IMAGE, None, [1.0, 1.0, 2.0, 3.0]])]
)
def test_zero_padding_and_nearest_resizing_are_pure_movement(op, operands):
    assert {type(tensor.body) for tensor in computed(op, operands, symbolic=True)} == {Load}


def test_halving_reads_two_neighbours_with_constant_weights():
    (tensor,) = computed("Resize", [random(12), None, [0.5]], {"mode": "linear"}, symbolic=True)
    (i,) = tensor.axes
    assert [(load.index, load.guards) for load in loads(tensor.body)] == [((2 * i,), ()), ((2 * i + 1,), ())]
    assert {node.op for node in walk(tensor.body) if isinstance(node, Apply)} == {"add", "mul"}


def test_a_pool_far_wider_than_its_image_loops_over_the_image():
    window = {"kernel_shape": [1280, 1280], "strides": [1280, 1280], "ceil_mode": 1}
    (tensor,) = computed("MaxPool", [IMAGE], window)
    assert [axis.extent for axis in tensor.body.axes] == [12, 10]


def test_concatenating_many_inputs_takes_linear_work():
    tensors = computed("Concat", [np.zeros(1, np.float32)] * 2000, {"axis": 0})
    assert all(isinstance(tensor, Map) and len(loads(tensor.body)) <= 8 for tensor in tensors)
    assert len(tensors) < 2000 / 4


@pytest.mark.parametrize(
    ("op", "operands", "attributes"),
    [
        ("MaxPool", [], {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4, "ceil_mode": 1}),
        ("AveragePool", [], {"kernel_shape": [3, 3], "strides": [2, 2], "auto_pad": "SAME_UPPER"}),
        ("Resize", [None, None, [7, 7]], {"mode": "linear", "axes": [2, 3]}),
        ("Resize", [None, [1.0, 1.0, 2.0, 0.5]], {"mode": "cubic"}),
        ("Slice", [[1, -3], [2**63 - 1, -1], [2, 3]], {}),
        ("Pad", [[0, 0, 2, 2] * 2], {"mode": "reflect"}),
        ("Reshape", [[0, -1]], {}),
        ("Softmax", [], {}),
        ("Split", [], {"axis": 2, "num_outputs": 1}),
    ],
)
def test_a_new_size_lowers_to_the_same_program(op, operands, attributes):
    first, second = (lowered(op, [x, *operands], attributes, symbolic=True) for x in (IMAGE, random(3, 5, 40, 18)))
    assert first.program.outputs == second.program.outputs
    assert first.assumptions.guards == second.assumptions.guards
