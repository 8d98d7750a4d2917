"""Passes, by the IR that they leave."""

from pathlib import Path

from engine.ir.text import format_program
from engine.lowering.graph import Example, lower
from engine.passes.attention import rewrite_attention
from engine.passes.movement import inline_movement
from engine.passes.signals import typical_sides
from tests.gpu.cases import random
from tests.runtime.graphs import graph, node


def after(subject, shapes, *passes):
    lowered = lower(subject, Example(shapes))
    program = lowered.program
    with lowered.assumptions.active():
        for run in (inline_movement, *passes):
            program = run(program)
    return format_program(program)


def test_the_architecture_page_shows_the_real_ir():
    nodes = [node("Mul", ["x", "w"], "t"), node("Add", ["t", 0.5], "u"), node("Softmax", ["u"], "y")]
    text = after(graph({"x": ["batch", 32]}, *nodes, w=random(32)), {"x": (2, 32)})
    assert text in (Path(__file__).parents[2] / "docs/architecture.md").read_text()


def test_heads_split_and_joined_again_leave_nothing():
    subject = graph(
        {"x": ["batch", "length", 24]},
        node("Reshape", ["x", [0, 0, 4, 6]], "split"),
        node("Transpose", ["split"], "heads", perm=[0, 2, 1, 3]),
        node("Transpose", ["heads"], "back", perm=[0, 2, 1, 3]),
        node("Reshape", ["back", [0, 0, -1]], "joined"),
        node("Exp", ["joined"], "y"),
    )
    assert after(subject, {"x": (2, 5, 24)}) == "y: float32[batch, length, 24] = exp(x[i0, i1, i2])"


def test_a_zero_pad_becomes_a_convolutions_own():
    nodes = [node("Pad", ["x", [0, 0, 2, 0, 0, 1]], "padded"), node("Conv", ["padded", "w"], "y")]
    text = after(graph({"x": [1, 4, "n"], "w": [8, 4, 3]}, *nodes), {"x": (1, 4, 9), "w": (8, 4, 3)})
    assert text == "y: float32[1, 8, n + 1] = dot<k0 < 4, k1 < 3>(x[0, k0, i2 + k1 - 2], w[i1, k0, k1])"


def test_a_softmax_that_weights_a_sum_becomes_attention():
    subject = graph({"s": ["n", "m"], "v": ["m", 16]}, node("Softmax", ["s"], "p"), node("MatMul", ["p", "v"], "y"))
    text = after(subject, {"s": (3, 5), "v": (5, 16)}, rewrite_attention)
    assert text == "y: float32[n, 16] = attend<k0 < m>(s[i0, k0], v[k0, i1])"


def test_open_sides_are_guessed_long_enough_for_the_coarsest_layer():
    def sides(shape, *nodes, **constants):
        example = tuple(size if isinstance(size, int) else 700 for size in shape)
        lowered = lower(graph({"x": shape}, *nodes, **constants), Example({"x": example}))
        return sorted(typical_sides(lowered.program).values())

    assert sides(["batch", 3, "h", "w"], node("MaxPool", ["x"], "y", kernel_shape=[2, 2])) == [224, 224]
    assert sides(["batch", 1, "t"], node("Conv", ["x", "w"], "y", strides=[100]), w=random(8, 1, 5)) == [896]
    assert sides(["batch", "h", "w", 3], node("Relu", ["x"], "y")) == [1024, 1024]
    assert sides(["batch", "length", 64], node("Softmax", ["x"], "y")) == []


def test_a_gather_at_a_computed_range_is_movement():
    """It is how transformers spreads an attention mask over a batch."""
    subject = graph(
        {"x": ["batch", "length"]},
        node("Shape", ["x"], "shape"),
        *[node("Gather", ["shape", axis], f"size{axis}") for axis in range(2)],
        *[node("Range", [0, f"size{axis}", 1], f"range{axis}") for axis in range(2)],
        node("Unsqueeze", ["range0", [1]], "rows"),
        node("Mul", ["rows", "size1"], "starts"),
        node("Add", ["starts", "range1"], "places"),
        node("Reshape", ["x", [-1]], "flat"),
        node("Gather", ["flat", "places"], "picked"),
        node("Exp", ["picked"], "y"),
    )
    assert after(subject, {"x": (2, 5)}) == "y: float32[batch, length] = exp(x[i0, i1])"
