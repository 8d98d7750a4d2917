"""Scans, sorting, scatters, determinants and transforms, at sizes that reach every path of their kernels."""

import numpy as np
import pytest

from engine.errors import IndexOutOfRange
from engine.graph.parse import parse_graph
from tests.ops.nodes import peer_node, random
from tests.ops.together import case, check_together, run_together

RNG = np.random.default_rng(0)
SIZES = pytest.mark.parametrize("symbolic", [(), (0, 1, 2)], ids=["fixed", "symbolic"])


def peer(one):
    return peer_node(one.op, one.operands, one.attributes, outputs=one.outputs)


@SIZES
def test_cumulative_sums(each_engine, symbolic):
    cases = [
        case("CumSum", random(5000), 0),
        case("CumSum", random(300, 5, dtype=np.int64), 1, reverse=1),
        case("CumSum", random(2, 70, 83), 1, reverse=1, exclusive=1),
        case("CumSum", random(1100, 3, dtype=np.float64), 0, exclusive=1),
        case("CumSum", random(0, 3), 1),
    ]
    check_together(each_engine, cases, peer, symbolic=symbolic)


def test_log_cumulative_sum_exp_is_stable(each_engine):
    x = random(4, 40) * 300
    x[0, :20], x[1, 5:7], x[2, 9] = -np.inf, np.inf, np.nan
    with np.errstate(invalid="ignore"):
        wanted = np.logaddexp.accumulate(x, 1)
    check_together(each_engine, [case("LogCumSumExp", x, axis=1)], lambda _: [wanted], opset=29)


@SIZES
def test_top_k(each_engine, symbolic):
    cases = [
        case("TopK", random(2, 5000), [7], outputs=2),
        case("TopK", np.arange(3000, dtype=np.float32), [300], outputs=2),
        case("TopK", random(3, 1300, dtype=np.int64) - 20, [1300], outputs=2, largest=0),
        case("TopK", random(2, 50, 3, dtype=np.int32) % 4, [9], outputs=2, axis=1),
        case("TopK", random(40, 6, dtype=np.float64), [1], outputs=2, largest=0),
        case("TopK", random(2, 6), [0], outputs=2),
    ]
    check_together(each_engine, cases, peer, symbolic=symbolic, tolerance=0)


@pytest.mark.parametrize("device", [None, "reference"])
def test_top_k_puts_nan_highest_and_keeps_ties_in_order(each_engine, device):
    x = np.array([0.0, -np.inf, np.nan, -0.0, np.inf, -np.nan, 0.0, -1], np.float16)
    cases = [case("TopK", x, [8], outputs=2, largest=largest) for largest in (0, 1)]
    cases.append(case("TopK", np.array([1, 2**63, 2**64 - 1, 0], np.uint64), [4], outputs=2))
    orders = [indices.tolist() for _, indices in run_together(each_engine, cases, device=device)]
    assert orders == [[1, 7, 0, 3, 6, 4, 2, 5], [2, 5, 4, 0, 3, 6, 7, 1], [2, 1, 0, 3]]


def in_order(one):
    data, indices, updates = one.operands
    combine = {"add": np.add, "mul": np.multiply, "max": np.maximum, "none": lambda _, new: new}
    result, axis = data.copy(), one.attributes.get("axis")
    for at in np.ndindex(indices.shape[:-1] if axis is None else indices.shape):
        target = tuple(indices[at]) if axis is None else (*at[:axis], indices[at], *at[axis + 1 :])
        result[target] = combine[one.attributes["reduction"]](result[target], updates[at])
    return [result]


@SIZES
def test_scatters_apply_repeated_indices_in_order(each_engine, symbolic):
    def indices(size, *shape):
        return RNG.integers(-size, size, shape)

    cases = [
        case("ScatterND", random(50, 130), indices(50, 1100, 1), random(1100, 130), reduction="add"),
        case(
            "ScatterND",
            random(9, 9, 3, dtype=np.float16),
            indices(9, 200, 2),
            random(200, 3, dtype=np.float16),
            reduction="none",
        ),
        case("ScatterElements", random(40), indices(40, 3000), random(3000), axis=0, reduction="add"),
        case("ScatterElements", random(6, 5, 4), indices(5, 6, 9, 3), random(6, 9, 3), axis=1, reduction="max"),
        case("ScatterElements", random(6, 5) > 0, indices(5, 4, 3), random(4, 3) > 0, axis=1, reduction="mul"),
        case("ScatterND", random(3, 2), indices(3, 0, 1), random(0, 2), reduction="none"),
    ]
    check_together(each_engine, cases, in_order, symbolic=symbolic, tolerance=0)


@pytest.mark.parametrize(
    "bad",
    [
        case("ScatterND", random(3, 2), np.array([[3]]), random(1, 2)),
        case("ScatterElements", random(3), np.array([-4]), random(1)),
        case("MaxUnpool", random(1, 1, 1), np.array([[[2]]]), kernel_shape=[2]),
        case("TensorScatter", random(1, 4, 2), random(1, 2, 2), np.array([3])),
        case("RoiAlign", random(1, 2, 4, 4), random(1, 4), np.array([1])),
        case("RNN", random(2, 1, 1), random(1, 1, 1), random(1, 1, 1), None, np.array([3], np.int32)),
    ],
    ids=lambda bad: bad.op,
)
def test_an_index_out_of_range_fails_the_run(engine, bad):
    with pytest.raises(IndexOutOfRange):
        run_together(engine, [bad])


def test_determinants(each_engine):
    needs_pivots = np.array([[[0, 2, 0], [0, 0, 3], [4, 0, 0]], [[1, 2, 3], [2, 4, 6], [0, 0, 1]]], np.float32)
    cases = [case("Det", x) for x in (needs_pivots, random(2, 3, 20, 20, dtype=np.float64), random(1, 1), random(0, 0))]
    check_together(each_engine, cases, lambda one: [np.asarray(np.linalg.det(one.operands[0]))], symbolic=(0, 1))


def numpy_transform(one):
    x, length = one.operands[0], one.operands[1] if len(one.operands) > 1 else None
    signal = x[..., 0].astype(np.float64) + (1j * x[..., 1] if x.shape[-1] == 2 else 0)
    name = "i" * one.attributes.get("inverse", 0) + "r" * one.attributes.get("onesided", 0) + "fft"
    y = getattr(np.fft, name)(signal, length, axis=one.operands[2] if len(one.operands) > 2 else -1)
    return [np.stack([y] if name == "irfft" else [y.real, y.imag], -1).astype(x.dtype)]


TRANSFORMS = [
    case("DFT", random(2, 400, 1), onesided=1),
    case("DFT", random(1, 4096, 2), inverse=1),
    case("DFT", random(2, 131, 2)),
    case("DFT", random(150, 3, 2), 262, 0),
    case("DFT", random(2, 200, 1), 143),
    case("DFT", random(2, 101, 2), inverse=1, onesided=1),
    case("DFT", random(2, 9, 2), 7, inverse=1, onesided=1),
]


def test_transforms_of_any_length(engine):
    check_together(engine, TRANSFORMS, numpy_transform, device="reference", tolerance=2e-6)
    check_together(engine, TRANSFORMS[:3], numpy_transform, tolerance=2e-6)


def test_a_transform_of_a_new_length_builds_nothing(engine):
    nodes = [{"op": "DFT", "inputs": ["x"], "outputs": ["y"]}]
    graph = parse_graph({"inputs": {"x": {"dtype": "float32", "shape": ["n", 2]}}, "nodes": nodes, "outputs": ["y"]})
    engine.prepare(graph, {"x": random(300, 2)})
    result = engine.run(graph, {"x": random(499, 2)})
    assert result.stats.cache == "memory"
    wanted = numpy_transform(case("DFT", random(499, 2)))[0]
    assert np.linalg.norm(result.outputs["y"] - wanted) <= 3e-6 * np.linalg.norm(wanted)


def test_a_long_transform_takes_n_log_n(engine):
    check_together(engine, [case("DFT", random(100_003, 2))], numpy_transform, tolerance=3e-6)
