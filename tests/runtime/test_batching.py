import time

import numpy as np
import pytest

from engine.api import RunOptions
from engine.errors import IndexOutOfRange
from tests.runtime.graphs import graph, lookup, node, ones, plus

X = {"x": ["n", 4, 6]}
W = np.random.default_rng(0).random((6, 5), np.float32)
REFERENCE = RunOptions(device="reference")
ROWS = node("Shape", ["x"], "rows", end=1)

INDEPENDENT = {
    "softmax": [node("Softmax", ["x"], "y")],
    "flattened": [node("Reshape", ["x", [-1, 6]], "t"), node("MatMul", ["t", "w"], "y")],
    "attention": [node("Transpose", ["x"], "t", perm=[0, 2, 1]), node("MatMul", ["x", "t"], "y")],
    "rows last": [node("Transpose", ["x"], "y", perm=[1, 2, 0])],
    "interleaved inside": [
        node("Transpose", ["x"], "a", perm=[1, 0, 2]),
        node("Reshape", ["a", [-1, 6]], "b"),
        node("MatMul", ["b", "w"], "c"),
        node("Reshape", ["c", [4, -1, 5]], "y"),
    ],
    "expanded constant": [
        node("Shape", ["x"], "s"),
        node("Expand", [[1.0], "s"], "t"),
        node("Concat", ["t", "x"], "y", axis=1),
    ],
    "scan and sort": [node("CumSum", ["x", 2], "t"), node("TopK", ["t", [2]], ["y", "i"], axis=1)],
    "gather at a computed range": [
        ROWS,
        node("Squeeze", ["rows"], "n"),
        node("Range", [0, "n", 1], "each"),
        node("Mul", ["each", 24], "starts"),
        node("Reshape", ["x", [-1]], "flat"),
        node("Gather", ["flat", "starts"], "y"),
    ],
    "constant output": [node("Neg", ["w"], "y")],
}
COUPLED = {
    "Softmax": [node("Softmax", ["x"], "y", axis=0)],
    "DynamicQuantizeLinear": [node("DynamicQuantizeLinear", ["x"], ["y", "s", "z"])],
    "CumSum": [node("CumSum", ["x", 0], "y")],
    "Slice": [node("Slice", ["x", [-1], [-(2**62)], [0], [-1]], "y")],
    "Gather": [node("Gather", ["x", 0], "y")],
    "Pad": [node("Pad", ["x", [1, 0, 0, 0, 0, 0]], "y")],
    "Tile": [node("Tile", ["x", [2, 1, 1]], "y")],
    "Shape": [ROWS, node("Cast", ["rows"], "t", to="float32"), node("Mul", ["x", "t"], "y")],
    "Range": [ROWS, node("Squeeze", ["rows"], "n"), node("Range", [0, "n", 1], "y")],
    "Einsum": [node("Einsum", ["x", "x"], "y", equation="aij,bij->ab")],
    "Reshape": [node("Reshape", ["x", [4, -1, 6]], "t"), node("ReduceSum", ["t", [0]], "y")],
}


def batched(engine, g, requests, options):
    """The first batches run singly, while what a batch needs is made."""
    for _ in range(6000):
        results = engine.run_batch(g, requests, options)
        if results[0].stats.batch_size > 1:
            return results
        time.sleep(0.02)
    pytest.fail("the requests never shared a run")


@pytest.mark.parametrize("name", INDEPENDENT)
def test_each_request_gets_what_it_would_have_alone(engine, name):
    g = graph(X, *INDEPENDENT[name], w=W)
    assert engine.validate(g).unbatchable is None
    random = np.random.default_rng(1)
    requests = [{"x": random.random((rows, 4, 6), np.float32)} for rows in (1, 3, 2)]
    for inputs, result in zip(requests, batched(engine, g, requests, REFERENCE), strict=True):
        np.testing.assert_allclose(
            result.outputs["y"], engine.run(g, inputs, REFERENCE).outputs["y"], 1e-6, strict=True
        )
        assert result.outputs["y"].flags.c_contiguous


@pytest.mark.parametrize("name", COUPLED)
def test_coupled_rows_are_never_batched(engine, name):
    g = graph(X, *COUPLED[name])
    assert engine.validate(g).unbatchable is not None
    assert engine.batch_key(g, ones(1, 4, 6)) is None
    assert [result.stats.batch_size for result in engine.run_batch(g, [ones(1, 4, 6)] * 2, REFERENCE)] == [1, 1]


def test_the_reason_names_the_cause(engine):
    def reason(inputs, *nodes):
        return engine.validate(graph(inputs, *nodes)).unbatchable

    assert reason(X, *COUPLED["Softmax"]) == "Softmax 'y' is not independent along 'n'"
    assert reason({"x": [2]}, node("Neg", ["x"], "y")) == "input 'x' doesn't start with a named dimension"
    assert "same dimension" in reason({"a": ["n"], "b": ["m"]}, node("Concat", ["a", "b"], "y", axis=0))


def test_a_proof_covers_only_the_sizes_that_it_was_made_for(engine):
    squeeze = graph({"x": ["n", 2]}, node("Squeeze", ["x"], "y"))
    engine.validate(squeeze)
    engine.run(squeeze, ones(2, 2), REFERENCE)
    assert [result.outputs["y"].shape for result in engine.run_batch(squeeze, [ones(1, 2)] * 2, REFERENCE)] == [
        (2,)
    ] * 2


def test_a_bad_request_fails_alone(engine):
    good, bad = {"i": np.array([2])}, {"i": np.array([9, 0])}
    batched(engine, lookup(), [good, good, good], RunOptions())
    first, second = engine.run_batch(lookup(), [good, bad])
    assert first.outputs["y"].tolist() == [30]
    assert isinstance(second, IndexOutOfRange)


def test_keys_are_equal_where_requests_can_be_joined(engine):
    g = graph({"x": ["n", "m"]}, node("Neg", ["x"], "y"))
    assert engine.batch_key(g, ones(1, 3)) == engine.batch_key(g, ones(2, 3)) != engine.batch_key(g, ones(2, 4))
    assert engine.batch_key(plus(1), ones(0)) is None
