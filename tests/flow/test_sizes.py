"""Sizes that come from the contents of tensors."""

import numpy as np
import pytest

from engine.api import RunOptions
from engine.errors import InvalidTensor, LimitExceeded
from tests.flow.graphs import INT, body, floats, kinds
from tests.runtime.graphs import graph, node

X = np.arange(24, dtype=np.float32)
ONE = np.ones(1, np.float32)
FLOAT_RANGE = [node("Cast", ["k"], "f", to="float32"), node("Range", [0.5, "f", 0.25], "y")]
USES = {
    "Reshape": (
        [node("Concat", ["k", [-1]], "s", axis=0), node("Reshape", ["x", "s"], "y")],
        lambda k: X.reshape(k, -1),
    ),
    "Expand": (
        [node("Concat", ["k", [24]], "s", axis=0), node("Expand", ["x", "s"], "y")],
        lambda k: np.tile(X, (k, 1)),
    ),
    "Slice": ([node("Neg", ["k"], "e"), node("Slice", ["x", "k", "e"], "y")], lambda k: X[k:-k]),
    "Tile": ([node("Tile", ["x", "k"], "y")], lambda k: np.tile(X, k)),
    "Pad": ([node("Concat", ["k", "k"], "p", axis=0), node("Pad", ["x", "p"], "y")], lambda k: np.pad(X, k)),
    "TopK": ([node("TopK", ["x", "k"], ["y", "places"])], lambda k: X[::-1][:k]),
    "Range": ([node("Range", ["k", 50, "k"], "y")], lambda k: np.arange(k, 50, k)),
    "float Range": (FLOAT_RANGE, lambda k: np.arange(0.5, k, 0.25, np.float32)),
    "ConstantOfShape": ([node("ConstantOfShape", ["k"], "y", value=ONE)], lambda k: np.ones(k, np.float32)),
}


def stats_and_output(engine, g, **inputs):
    result = engine.run(g, inputs)
    return (result.stats.cache, result.stats.builds), result.outputs["y"]


@pytest.mark.parametrize("use", USES)
def test_a_new_size_compiles_nothing_whether_it_is_given_or_computed(engine, use):
    nodes, expected = USES[use]
    given = graph({"x": [24], "k": ("int64", [1])}, *nodes)
    counted = [node("ReduceSum", ["mask"], "sum"), node("Cast", ["sum"], "k", to="int64")]
    computed = graph({"x": [24], "mask": ["n"]}, *counted, *nodes)
    for turn, k in enumerate([2, 3, 6, 2]):
        for g, source in ((given, {"k": np.array([k])}), (computed, {"mask": np.ones(k, np.float32)})):
            stats, y = stats_and_output(engine, g, x=X, **source)
            np.testing.assert_array_equal(y, expected(k), strict=True)
            assert not turn or stats == ("memory", 0)


def test_a_size_that_is_rounded_from_a_shape_compiles_once(engine):
    half = [node("Cast", ["n"], "f", to="float32"), node("Mul", ["f", 0.5], "h"), node("Cast", ["h"], "k", to="int64")]
    uses = [node("Slice", ["x", [0], "k"], "y"), node("Range", [0.0, "f", 1.0], "z")]
    g = graph({"x": ["n"]}, node("Shape", ["x"], "n"), *half, *uses, outputs="yz")
    for n in (5, 8, 21):
        result = engine.run(g, {"x": X[:n]})
        assert [result.outputs[name].tolist() for name in "yz"] == [X[: n // 2].tolist(), X[:n].tolist()]
        assert n == 5 or result.stats.cache == "memory"


def test_too_many_ranks_in_a_row_that_depend_on_the_data_are_refused(engine, monkeypatch):
    monkeypatch.setattr("engine.flow.stages.MAX_DEPTH", 2)
    nodes = []
    for n in range(6):
        nodes += [
            node("ArgMax", [f"t{n}"], f"axes{n}", axis=1, keepdims=0),
            node("ReduceSum", [f"t{n}", f"axes{n}"], f"t{n + 1}"),
        ]
    with pytest.raises(LimitExceeded, match="in a row"):
        engine.run(
            graph({"t0": [1, 2]}, *nodes, outputs=["t6"]), {"t0": floats([1, 0])}, RunOptions(device="reference")
        )


def test_bounds_of_any_sign_and_size(run):
    g = graph({"x": [5], "a": ("int64", [1]), "b": ("int64", [1])}, node("Slice", ["x", "a", "b"], "y"))
    for a, b in [(0, 2), (1, 4), (-2, 2**63 - 1), (3, 3), (-(2**63), -1), (4, 0), (0, 9)]:
        assert run(g, x=X[:5], a=np.array([a]), b=np.array([b])).tolist() == X[:5][a:b].tolist()


def test_a_loop_slices_by_its_counter_with_one_workload(new_engine):
    nodes = [node("Unsqueeze", ["i", [0]], "a"), node("Add", ["a", 2], "b"), node("Slice", ["x", "a", "b"], "pair")]
    g = graph({"n": INT, "x": [24]}, node("Loop", ["n"], "y", body=body("i go", *nodes, outputs="go pair")))
    stats, y = stats_and_output(new_engine(), g, n=np.array(20), x=X)
    assert (stats, y.tolist()) == (("miss", 1), [[i, i + 1] for i in range(20)])


def test_axes_and_scales_may_be_computed_too(run):
    axis = [node("ArgMax", ["pick"], "axes"), node("ReduceSum", ["x", "axes"], "y", keepdims=0)]
    g = graph({"x": [2, 3], "pick": [2]}, *axis)
    assert run(g, x=X[:6].reshape(2, 3), pick=floats(1, 0)).tolist() == [3, 5, 7]
    assert run(g, x=X[:6].reshape(2, 3), pick=floats(0, 1)).tolist() == [3, 12]
    g = graph({"x": [2], "s": [1]}, node("Abs", ["s"], "scales"), node("Resize", ["x", None, "scales"], "y"))
    assert run(g, x=floats(1, 2), s=floats(-2)).tolist() == [1, 1, 2, 2]


def test_sizes_may_follow_from_each_other_past_what_validation_can_see(run):
    nodes = [node("Squeeze", ["x", "axes"], "t0")]
    for n in range(3):
        nodes += [node("ArgMax", [f"t{n}"], f"end{n}"), node("Slice", [f"t{n}", [0], f"end{n}"], f"t{n + 1}")]
    g = graph({"x": [1, 6], "axes": ("int64", [1])}, *nodes, outputs=["t3"])
    assert run(g, x=X[None, :6], axes=np.array([0])).tolist() == [0, 1, 2]


def test_what_is_too_long_to_fold_is_computed_by_the_run(engine):
    many = [
        node("ConstantOfShape", [[3_000_000]], "ones", value=np.ones(1, np.int64)),
        node("ReduceSum", ["ones"], "s"),
    ]
    sizes = [node("Div", ["s", 1_000_000], "t"), node("CumSum", ["t", 0], "k")]
    g = graph({"x": [1]}, *many, *sizes, node("Tile", ["x", "k"], "y"))
    assert engine.run(g, {"x": ONE}).outputs["y"].tolist() == [1, 1, 1]
    if engine.default_device.kind != "reference":
        assert set(kinds(engine.plan(g, {}))) == {"kernel"}


def test_a_bad_size_is_refused_in_numbers(run):
    g = graph({"x": [24], "s": ("int64", [2])}, node("Reshape", ["x", "s"], "y"))
    assert run(g, x=X, s=np.array([4, 6])).shape == (4, 6)
    with pytest.raises(InvalidTensor, match=r"x is \[24\], shape is \[5, 6\]"):
        run(g, x=X, s=np.array([5, 6]))
    with pytest.raises(InvalidTensor, match="delta must be above or below 0"):
        run(graph({"k": INT}, node("Range", [0, 5, "k"], "y")), k=np.array(0))


@pytest.mark.parametrize(
    ("op", "operands", "attributes"),
    [
        *[("Pad", [4], {"mode": mode}) for mode in ("constant", "edge", "reflect", "wrap")],
        ("Slice", [2, 2], {}),
        ("Slice", [2, 2, [0, 1], [-1, 2]], {}),
        ("Reshape", [3], {}),
        ("Expand", [3], {}),
        ("Tile", [2], {}),
        ("CenterCropPad", [2], {}),
        ("Resize", [None, None, 2], {"mode": "linear"}),
        ("Resize", [None, None, 2], {}),
    ],
)
def test_workloads_serve_only_the_values_that_they_are_right_for(engine, op, operands, attributes):
    """A number among the operands is the length of an input. Its contents mean the same when they are literals."""
    rng = np.random.default_rng(0)
    lengths = {f"k{place}": length for place, length in enumerate(operands) if isinstance(length, int)}
    names = [f"k{place}" if isinstance(x, int) else x for place, x in enumerate(operands)]
    declared = {name: ("int64", [length]) for name, length in lengths.items()}
    general = graph({"x": ["m", "n"], **declared}, node(op, ["x", *names], "y", **attributes))

    def outcome(g, inputs):
        try:
            y = engine.run(g, inputs, RunOptions(device="reference")).outputs["y"]
        except InvalidTensor:
            return "refused"
        return y.shape, y.round(3).tolist()

    for _ in range(40):
        m, n = rng.integers(1, 5, 2).tolist()
        x = {"x": X[: m * n].reshape(m, n)}
        values = {name: rng.choice([-3, -1, 0, 1, 1, 2, 3, 6, m, n], length) for name, length in lengths.items()}
        literals = [values[name].tolist() if isinstance(name, str) else name for name in names]
        fixed = graph({"x": [m, n]}, node(op, ["x", *literals], "y", **attributes))
        assert outcome(general, x | values) == outcome(fixed, x), (m, n, values)
