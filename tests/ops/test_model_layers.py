"""Attention, sampling, regions and quantization, on what ONNX's node tests leave out."""

from itertools import product

import numpy as np
import pytest

from engine.errors import InvalidGraph
from engine.ops.gguf import FORMATS
from tests.ops.nodes import node_graph, peer_node, random
from tests.ops.together import case, check_together, onnx_reference, run_together

IMAGE = random(2, 21, 9, 11)


def peer(one, opset=22):
    return peer_node(one.op, one.operands, one.attributes, outputs=one.outputs, opset=opset)


def codes(*shape, dtype=np.uint8):
    return np.random.default_rng(shape).integers(0, 256, shape).astype(dtype)


def test_regions_inside_across_and_outside_the_image(each_engine):
    boxes = np.array([[1, 1, 8, 6], [-30, -9, 7.3, 40], [50, 50, 90, 70], [3, 3, 3, 3], [2.2, 0, 2.9, 8.6]], np.float32)
    batches = np.array([0, 1, 0, 1, 1])
    cases = [
        case("RoiAlign", IMAGE, boxes, batches, output_height=3, output_width=2, **attributes)
        for attributes in (
            {},
            {"sampling_ratio": 2, "spatial_scale": 0.5},
            {"mode": "max", "sampling_ratio": 1, "coordinate_transformation_mode": "output_half_pixel"},
        )
    ]
    cases.append(case("MaxRoiPool", IMAGE, np.c_[batches, boxes].astype(np.float32), pooled_shape=[2, 3]))
    check_together(each_engine, cases, lambda one: peer(one, 16), symbolic=range(4))


def test_a_huge_region_costs_no_more_than_the_image(engine):
    boxes = np.array([[-1e30, -1e9, 1e30, 1e9], [np.nan, 0, np.inf, 4]], np.float32)
    [[y]] = run_together(engine, [case("RoiAlign", IMAGE, boxes, np.array([0, 0]))])
    assert np.abs(y[0]).max() < 1e-20


def test_grid_sample_far_outside_the_image(engine):
    grid = random(2, 4, 5, 2) * 2
    cases = [
        case("GridSample", IMAGE, grid, mode=mode, padding_mode=padding, align_corners=corners)
        for mode, padding, corners in product(("nearest", "linear", "cubic"), ("zeros", "border", "reflection"), (0, 1))
    ]
    check_together(engine, cases, peer, device="reference", symbolic=(0, 2, 3))
    check_together(engine, cases[::7], peer)


def test_columns_and_deformed_windows(engine):
    window = {"strides": [2, 3], "pads": [1, 0, 2, 1]}
    cases = [
        case("Col2Im", random(2, 12, 20), [9, 11], [3, 2], **window),
        case("Col2Im", random(2, 12, 16), [9, 11], [3, 2], dilations=[2, 1], **window),
        case(
            "DeformConv",
            IMAGE,
            random(6, 7, 3, 2),
            random(2, 84, 5, 4) * 3,
            random(6),
            random(2, 42, 5, 4),
            group=3,
            offset_group=7,
            **window,
        ),
    ]
    check_together(engine, cases, peer, symbolic=(0,))


def test_attention_and_rotation_with_symbolic_lengths(each_engine):
    mask = random(2, 1, 19, 23) > 0
    cases = [
        case("Attention", random(2, 4, 19, 16), random(2, 2, 23, 16), random(2, 2, 23, 8), mask),
        case(
            "Attention",
            random(2, 19, 32),
            random(2, 19, 8),
            random(2, 19, 8, seed=1),
            q_num_heads=4,
            kv_num_heads=1,
            is_causal=1,
        ),
        case(
            "RotaryEmbedding",
            random(2, 3, 5, 8),
            random(9, 2),
            random(9, 2, seed=1),
            np.arange(10).reshape(2, 5) % 9,
            rotary_embedding_dim=4,
        ),
    ]
    check_together(each_engine, cases, lambda one: peer(one, 23), symbolic=(0, 1))


def test_integer_products_are_exact(each_engine):
    scale, zero = np.array(0.02, np.float32), np.array(131, np.uint8)
    x, w = codes(2, 4, 6, 7), codes(6, 2, 3, 3, dtype=np.int8)
    convolution = [x, scale, zero, w, np.abs(random(6)) / 90, np.zeros(6, np.int8), np.array(0.08, np.float32), zero]
    cases = [
        case("MatMulInteger", codes(5, 3000), codes(3000, 40), zero, codes(40)),
        case("ConvInteger", x, codes(6, 2, 3, 3), zero, zero, group=2, pads=[1, 1, 1, 1]),
        case("QLinearConv", *convolution, random(6, dtype=np.int32) * 50, group=2, pads=[1, 0, 1, 2]),
    ]
    # Without VNNI, ONNX Runtime's products of uint8 and int8 saturate.
    check_together(each_engine, cases, onnx_reference)


def test_packed_formats_decode_bit_for_bit(engine):
    cases = [
        case("DequantizePacked", codes(40 * size), format=name, shape=[20, 2 * elements])
        for name, (elements, size, _) in FORMATS.items()
    ]
    check_together(engine, cases, onnx_reference, device="reference", opset=29, tolerance=0)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (case("TopK", random(3), [4], outputs=2), "k is 4, and must be from 0 to 3"),
        (case("Det", random(2, 3)), r"needs square matrices, and X is \[2, 3\]"),
        (case("ScatterND", random(3, 2), np.array([[0]]), random(2)), r"updates must be \[1, 2\], and is \[2\]"),
        (case("Attention", *[random(1, 2, 6)] * 3), "needs q_num_heads"),
        (case("Attention", random(1, 3, 2, 4), *[random(1, 2, 2, 4)] * 2), "is 3, which can't be cut into 2"),
        (case("LSTM", random(2, 1, 3), random(1, 8, 4), random(1, 8, 2)), r"W must be \[1, 8, 3\], and is \[1, 8, 4\]"),
        (case("QuantizeLinear", random(2, 3), random(2)), r"y_scale must be \[3\], and is \[2\]"),
        (case("STFT", random(1, 8, 1), 2, None, 9), "a frame has 9 samples, and the signal only 8"),
        (case("fusewire.ChannelShuffle", IMAGE, groups=2), "is 21, which can't be cut into 2"),
        (case("fusewire.SymmetricPad", random(2), [3, 0]), "by more than its size"),
    ],
    ids=lambda value: getattr(value, "op", ""),
)
def test_errors_give_the_rule_and_the_values(engine, bad, message):
    with pytest.raises(InvalidGraph, match=message):
        engine.validate(node_graph(bad.op, bad.operands, bad.attributes, outputs=bad.outputs)[0])
