"""What ONNX's node tests leave out: older opsets, unusual attributes and symbolic sizes."""

from itertools import product

import numpy as np
import pytest

from tests.ops.nodes import peer_node, random, run_node

X = random(2, 3, 4)
IMAGE = random(2, 4, 7, 9)
CHANNELS = [np.abs(random(4, seed=seed)) for seed in range(4)]
INTEGERS = random(3, 5, dtype=np.int32) - 30
END = 2**63 - 1


def case(opset, op, *operands, outputs=1, **attributes):
    name = f"{op}-{opset}-{'-'.join(str(value).replace(' ', '') for value in attributes.values())}"
    return pytest.param(op, list(operands), attributes, {"opset": opset, "outputs": outputs}, id=name)


def older_opsets():
    for op, axis in product(("Softmax", "LogSoftmax", "Hardmax"), (0, 1, -1)):
        yield case(11, op, X, axis=axis)
    for op in ("ReduceSum", "ReduceMean", "ReduceMax", "ReduceL2", "ReduceLogSumExp", "ReduceProd"):
        yield case(11, op, X, axes=[0, -1], keepdims=0)
        yield case(7, op, X)
    yield case(7, "Softmax", X)
    yield case(7, "Clip", X, min=-0.5)
    yield case(7, "Slice", X, starts=[1, -3], ends=[END, -1], axes=[1, 2])
    yield case(7, "Pad", X, pads=[0, 1, 2, 0, 0, 1], value=1.5)
    yield case(7, "Pad", X, pads=[0, 1, 2, 0, 0, 1], mode="reflect")
    yield case(11, "Squeeze", random(1, 3, 1), axes=[-1])
    yield case(11, "Squeeze", random(1, 3, 1))
    yield case(11, "Unsqueeze", X, axes=[4, 0])
    yield case(11, "Split", X, outputs=2, axis=2, split=[1, 3])
    yield case(13, "Split", X, outputs=2, axis=2)
    yield case(7, "Dropout", X, ratio=0.3)
    yield case(7, "BatchNormalization", IMAGE, *CHANNELS)
    yield case(7, "BatchNormalization", X, *[np.abs(random(3, 4, seed=seed)) for seed in range(4)], spatial=0)
    yield case(7, "DepthToSpace", IMAGE, blocksize=2)
    yield case(7, "ArgMax", X, axis=1)
    for mode in ("nearest", "linear"):
        yield case(7, "Upsample", IMAGE, mode=mode, scales=[1.0, 1.0, 2.0, 1.5])
        yield case(9, "Upsample", IMAGE, [1.0, 1.0, 3.0, 2.0], mode=mode)
        yield case(10, "Resize", IMAGE, [1.0, 1.0, 0.6, 2.5], mode=mode)


def windows():
    geometries = [
        {"strides": [2, 3], "pads": [1, 0, 2, 1]},
        {"dilations": [2, 1], "pads": [1, 1, 0, 1]},
        {"strides": [2, 2], "dilations": [2, 3]},
        {"strides": [2, 2], "auto_pad": "SAME_UPPER"},
        {"strides": [3, 2], "auto_pad": "SAME_LOWER"},
        {"auto_pad": "VALID"},
    ]
    for geometry in geometries:
        for group in (1, 2, 4):
            yield case(22, "Conv", IMAGE, random(8, 4 // group, 3, 2), random(8), group=group, **geometry)
            yield case(22, "ConvTranspose", IMAGE, random(4, 2, 3, 2), random(2 * group), group=group, **geometry)
        for ceil_mode in (0, 1) if "auto_pad" not in geometry else (0,):
            window = {"kernel_shape": [3, 2], "ceil_mode": ceil_mode, **geometry}
            yield case(22, "LpPool", IMAGE, p=3, **window)
            for flag in (0, 1):
                yield case(22, "MaxPool", IMAGE, outputs=2, storage_order=flag, **window)
                yield case(22, "AveragePool", IMAGE, count_include_pad=flag, **window)
    yield case(22, "ConvTranspose", IMAGE, random(4, 2, 2, 1), strides=[3, 2], output_padding=[2, 1])
    yield case(22, "ConvTranspose", IMAGE, random(4, 2, 3, 3), strides=[2, 2], output_shape=[14, 18])
    yield case(22, "AveragePool", IMAGE, kernel_shape=[99, 99], strides=[99, 99], ceil_mode=1)
    yield case(7, "GlobalLpPool", IMAGE, p=1)
    yield case(13, "LRN", IMAGE, size=3, alpha=0.5)


def resizes():
    transforms = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric")
    targets = ([None, [1.0, 1.0, 2.0, 0.5]], [None, None, [2, 4, 1, 16]], [None, None, [2, 4, 5, 4]])
    for transform, target in product(transforms, targets):
        common = {"coordinate_transformation_mode": transform}
        yield case(19, "Resize", IMAGE, *target, mode="linear", **common)
        yield case(19, "Resize", IMAGE, *target, mode="cubic", exclude_outside=1, **common)
    for rounding in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"):
        yield case(19, "Resize", IMAGE, *targets[0], nearest_mode=rounding)
    for mode in ("linear", "cubic"):
        yield case(19, "Resize", IMAGE, *targets[2], mode=mode, antialias=1, exclude_outside=1)
    yield case(19, "Resize", random(1, 1, 10, 10), None, [1.0, 1.0, 0.7, 0.9], mode="linear")


def movement():
    for start, end, step in product((-END, -9, -2, 0, 3, 9, END), (-END, -9, -1, 2, 9), (1, 2, -1, -3)):
        yield case(13, "Slice", X, [start], [end], [2], [step])
    for mode in ("constant", "edge", "reflect", "wrap"):
        yield case(19, "Pad", IMAGE, [2, 1, 3, 0], None, [2, -1], mode=mode)
        yield case(19, "Pad", IMAGE, [0, 0, -2, 1, 0, 0, 1, -3], mode=mode)
    yield case(13, "Concat", *[random(2, 1 + i % 3, seed=i) for i in range(70)], axis=1)
    yield case(14, "Reshape", X, [0, -1, 2])
    yield case(13, "Expand", random(3, 1), [2, 1, 4])
    yield case(13, "Gather", X, -1, axis=1)


def arithmetic():
    for equation in ("abc,adc", "...c,...c->...", "abc,ade->eb", "a...,a...->a..."):
        yield case(12, "Einsum", X, random(2, 3, 4, seed=1), equation=equation)
    yield case(12, "Einsum", random(3, 3, 2), random(2, 5), random(5), equation="iij,jk,k->i")
    for op in ("ReduceMean", "ReduceL1", "ReduceL2", "ReduceMin"):
        yield case(18, op, INTEGERS, [1])
    for fmod in (0, 1):
        yield case(13, "Mod", INTEGERS, np.array([7, -7, 1, -1, 3], np.int32), fmod=fmod)
    for exponent in (2.0, 3.0, 4.0, -1.0, 0.5, 1.7, 3):
        yield case(15, "Pow", np.abs(X), exponent)
    yield case(13, "Sum", *[random(3, seed=i) for i in range(41)])


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "settings"), [*older_opsets(), *windows(), *resizes(), *movement(), *arithmetic()]
)
def test_matches_at_fixed_and_symbolic_sizes(engine, op, operands, attributes, settings):
    expected = peer_node(op, operands, attributes, **settings)
    for symbolic in (False, True):
        results = run_node(engine, op, operands, attributes, symbolic=symbolic, **settings)
        for actual, wanted in zip(results, expected, strict=True):
            np.testing.assert_allclose(actual, wanted, rtol=1e-5, atol=1e-5, strict=True)
