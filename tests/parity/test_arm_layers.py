"""Each operator that ONNX lacks, against a statement of its meaning in NumPy."""

from contextlib import suppress
from itertools import product
from random import Random

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from engine.errors import InvalidGraph
from engine.ops.schema import schema_of
from tests.ops.nodes import node_graph, random
from tests.ops.test_absurd_nodes import TRIALS, absurd
from tests.ops.together import case, check_together

IMAGE = random(2, 6, 7, 9)


@pytest.fixture(params=["reference", "native", "gpu-family"])
def check(request):
    engine = request.getfixturevalue("gpu_family_engine" if request.param == "gpu-family" else "engine")
    device = "reference" if request.param == "reference" else None
    return lambda cases, meaning: check_together(
        engine, cases, lambda one: [meaning(*one.operands, **one.attributes)], device=device, symbolic=(0,)
    )


def test_saturating_cast(check):
    def meaning(x, to):
        info = np.finfo(to) if to.startswith("float") else np.iinfo(to)
        low, high = (float(info.min), float(info.max)) if to.startswith("float") else (info.min, info.max)
        return np.array([min(max(value, low), high) for value in x.tolist()], object).astype(to)

    def extremes(dtype):
        info = np.iinfo(dtype)
        return np.array([info.min, info.min + 1, 0, 1, 100, info.max // 2 + 1, info.max], dtype)

    reals = np.array([-np.inf, -1e10, -300.7, -0.9, 2.9, 255.5, 7e4, 3e38], np.float32)
    sources = [reals, *map(extremes, ("int8", "uint16", "int64", "uint64"))]
    targets = ["uint8", "int8", "int32", "uint64", "float16"]
    check([case("fusewire.SaturatingCast", x, to=to) for x, to in product(sources, targets)], meaning)


def test_floor_div(check):
    def meaning(a, b):
        with np.errstate(all="ignore"):
            return np.floor(a / b) if a.dtype.kind == "f" else a // b

    a, b = np.arange(-7, 8)[:, None], np.arange(-3, 4)
    check([case("fusewire.FloorDiv", a.astype(t), b.astype(t)) for t in ("int32", "uint8", "float32")], meaning)


def test_l2_pool(check):
    def meaning(x, kernel_shape, strides, pads, count_include_pad):
        padded = np.pad(x, [(0, 0), (0, 0), *zip(pads, pads[2:])], constant_values=0 if count_include_pad else np.nan)
        windows = sliding_window_view(padded, kernel_shape, (2, 3))[:, :, :: strides[0], :: strides[1]]
        return np.sqrt(np.nanmean(windows**2, (4, 5)))

    window = {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 2, 1]}
    check([case("fusewire.L2Pool", IMAGE, **window, count_include_pad=counted) for counted in (0, 1)], meaning)


def test_spatial_lrn(check):
    def meaning(x, size, alpha, beta, bias):
        padded = np.pad(x, [(0, 0), (0, 0), (size // 2,) * 2, (size // 2,) * 2])
        return x / (bias + alpha * (sliding_window_view(padded, (size, size), (2, 3)) ** 2).sum((4, 5))) ** beta

    check([case("fusewire.SpatialLRN", IMAGE, size=size, alpha=0.5, beta=0.75, bias=2.0) for size in (1, 5)], meaning)


def test_symmetric_pad(check):
    def meaning(x, pads, axes=range(4)):
        widths = dict(zip([axis % 4 for axis in axes], zip(pads, pads[len(axes) :])))
        return np.pad(x, [widths.get(axis, (0, 0)) for axis in range(4)], "symmetric")

    op = "fusewire.SymmetricPad"
    check([case(op, IMAGE, [1, 0, 7, 2, 2, 0, 1, 3]), case(op, IMAGE, [2, 9], [-1])], meaning)


def test_space_to_batch(check):
    def meaning(x, block_shape, pads):
        padded, (down, across) = np.pad(x, [(0, 0), (0, 0), *zip(pads, pads[2:])]), block_shape
        return np.concatenate([padded[:, :, i::down, j::across] for i, j in np.ndindex(down, across)])

    check([case("fusewire.SpaceToBatch", IMAGE, block_shape=[2, 3], pads=[1, 2, 0, 1])], meaning)


def test_batch_to_space(check):
    def meaning(x, block_shape, crops):
        down, across = block_shape
        y = np.empty((len(x) // down // across, x.shape[1], x.shape[2] * down, x.shape[3] * across), x.dtype)
        for (i, j), part in zip(np.ndindex(down, across), np.split(x, down * across)):
            y[:, :, i::down, j::across] = part
        return y[:, :, crops[0] : y.shape[2] - crops[2], crops[1] : y.shape[3] - crops[3]]

    check([case("fusewire.BatchToSpace", random(12, 2, 3, 4), block_shape=[2, 3], crops=[1, 2, 0, 1])], meaning)


def test_channel_shuffle(check):
    def meaning(x, groups, axis):
        return np.take(x, np.arange(x.shape[axis]).reshape(groups, -1).T.ravel(), axis)

    op = "fusewire.ChannelShuffle"
    check([case(op, IMAGE, groups=2, axis=1), case(op, IMAGE, groups=3, axis=-1)], meaning)


@pytest.mark.parametrize(
    "start",
    [
        case("fusewire.SaturatingCast", IMAGE, to=2),
        case("fusewire.FloorDiv", IMAGE, IMAGE),
        case("fusewire.L2Pool", IMAGE, kernel_shape=[2, 2]),
        case("fusewire.SpatialLRN", IMAGE, size=3),
        case("fusewire.SymmetricPad", IMAGE, [1, 1], [2]),
        case("fusewire.SpaceToBatch", IMAGE, block_shape=[1, 3]),
        case("fusewire.BatchToSpace", IMAGE, block_shape=[2, 1]),
        case("fusewire.ChannelShuffle", IMAGE, groups=2),
        case("fusewire.LSTM", random(2, 1, 3), random(12, 3), random(12, 3), random(12)),
    ],
    ids=lambda start: start.op,
)
def test_absurd_nodes_are_accepted_or_refused(engine, start):
    rng, declared = Random(start.op), schema_of(start.op, 24).attributes
    for _ in range(TRIALS):
        operands, attributes = list(start.operands), dict(start.attributes)
        position = rng.randrange(len(operands))
        if declared and rng.random() < 0.6:
            name = rng.choice(list(declared))
            attributes[name] = absurd(rng, declared[name].kind, attributes.get(name))
        elif isinstance(operands[position], list):
            operands[position] = absurd(rng, "ints", operands[position])
        else:
            operands[position] = np.zeros(
                rng.choices([0, 1, 3, 12], k=rng.randint(0, 4)), rng.choice(["f4", "i1", "?"])
            )
        with suppress(InvalidGraph):
            engine.validate(node_graph(start.op, operands, attributes, symbolic=rng.random() < 0.3)[0])
