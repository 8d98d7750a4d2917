import numpy as np
import pytest

from engine.api import Ref, RunOptions
from engine.errors import IndexOutOfRange, InvalidTensor, LimitExceeded
from engine.flow.control import TRIP_OPERATIONS
from engine.graph.parse import parse_graph
from tests.flow.graphs import BOOL, INT, body, choice, counting, doubling, floats, kinds
from tests.runtime.graphs import graph, node

YES, NO = np.array(True), np.array(False)


@pytest.mark.parametrize("n", [-1, 0, 1, 5])
def test_a_counted_loop(run, n):
    x = floats(1, 2)
    y = run(counting(), n=np.array(n), x=x)
    assert y.tolist() == (x + max(n, 0)).tolist()
    assert y.flags.writeable and not np.shares_memory(x, y)


def test_a_loop_that_ends_on_its_data_or_never_starts(run):
    y, sums = run(doubling(), start=YES, most=floats(80)[0], x=floats(1, 2))
    assert (y.tolist(), sums.tolist()) == ([32, 64], [6, 12, 24, 48, 96])
    y, sums = run(doubling(), start=NO, most=floats(80)[0], x=floats(1, 2))
    assert (y.tolist(), sums.shape, sums.dtype) == ([1, 2], (0,), np.float32)


def test_without_a_condition_the_bodys_is_ignored(run):
    step = body("i go v", node("Add", ["v", "i"], "next"), node("Not", ["go"], "stop"), outputs="stop next")
    assert run(graph({"n": INT}, node("Loop", ["n", None, 0], "y", body=step)), n=np.array(5)) == 10


def rows():
    """Appends each row of x, times a weight, to a carried value that starts empty. It stacks the rows too."""
    step = body(
        "i go seen",
        node("Gather", ["x", "i"], "row"),
        node("MatMul", ["row", "w"], "product"),
        node("Concat", ["seen", "product"], "more", axis=0),
        outputs="go more row",
    )
    nodes = [node("Shape", ["x"], "n", end=1), node("Loop", ["n", True, "none"], ["y", "rows"], body=step)]
    return graph({"x": ["n", 20]}, *nodes, outputs=["y", "rows"], none=floats(), w=np.eye(20, dtype=np.float32) * 2)


@pytest.mark.parametrize("n", [0, 1, 4])
def test_a_carried_value_may_grow(run, n):
    x = np.arange(20 * n, dtype=np.float32).reshape(n, 20)
    y, stacked = run(rows(), x=x)
    np.testing.assert_array_equal(y, 2 * x.ravel(), strict=True)
    np.testing.assert_array_equal(stacked, x, strict=True)


def test_more_trips_and_other_sizes_build_nothing(new_engine):
    engine = new_engine()
    first = engine.run(rows(), {"x": np.ones((3, 20), np.float32)}).stats
    assert (first.cache, first.builds > 0) == ("miss", True)
    later = engine.run(rows(), {"x": np.ones((40, 20), np.float32)}).stats
    assert (later.cache, later.builds) == ("memory", 0)


def test_carried_values_may_swap_or_change_rank(run):
    step = body("i go a b c", node("Unsqueeze", ["c", [0]], "deeper"), outputs="go b a deeper")
    g = graph({"x": [1], "z": [2]}, node("Loop", [3, True, "x", "z", "x"], ["a", "b", "c"], body=step), outputs="abc")
    assert [y.tolist() for y in run(g, x=floats(1), z=floats(2, 3))] == [[2, 3], [1], [[[[1]]]]]


def test_nested_loops_and_branches_see_every_outer_value(run):
    inner = body(
        "j go v",
        node("Less", ["j", "half"], "low"),
        choice("low", "next", node("Add", ["v", "x"], "a"), node("Mul", ["v", "scale"], "a")),
        outputs="go next",
    )
    outer = body(
        "i go v", node("Div", ["i", 2], "half"), node("Loop", ["i", True, "v"], "u", body=inner), outputs="go u u"
    )
    nodes = [node("Neg", ["k"], "scale"), node("Loop", [5, True, "x"], [None, "y"], body=outer)]
    x = v = floats(1, 2)
    expected = []
    for i in range(5):
        for j in range(i):
            v = v + x if j < i // 2 else v * -2
        expected.append(v.tolist())
    assert run(graph({"x": [2]}, *nodes, k=floats(2)), x=x).tolist() == expected


@pytest.mark.parametrize("length", [0, 1, 4])
def test_scan_takes_any_axes_and_directions(run, length):
    step = body("s a b", node("Sum", ["s", "a", "b"], "t"), outputs="t t a")
    attributes = {"scan_input_axes": [-1, 0], "scan_input_directions": [0, 1], "scan_output_axes": [1, 0]}
    scan = node("Scan", ["s", "a", "b"], list("xyz"), body=step, num_scan_inputs=2, **attributes)
    scan["attributes"]["scan_output_directions"] = [0, 1]
    g = graph({"s": ["m"], "a": ["m", "n"], "b": ["n", "m"]}, scan, outputs="xyz")
    a, b = np.arange(6 * length, dtype=np.float32).reshape(2, -1)
    s, a, b = floats(1, 2, 3), a.reshape(3, length), b.reshape(length, 3)
    sums = s[:, None] + np.cumsum(a + b[::-1].T, axis=1)
    for actual, expected in zip(run(g, s=s, a=a, b=b), [s + a.sum(1) + b.sum(0), sums, a.T[::-1]]):
        np.testing.assert_array_equal(actual, expected, strict=True)


def test_opset_8_scans_each_member_of_a_batch_for_its_own_length(run):
    step = body("s e", node("Add", ["s", "e"], "t"), node("Mul", ["t", "k"], "u"), outputs="t u")
    scan = node("Scan", ["lengths", "s", "x"], ["last", "all"], body=step, num_scan_inputs=1, directions=[1])
    inputs = {"lengths": {"dtype": "int64", "shape": [3]}, "s": {"dtype": "float32"}, "x": {"dtype": "float32"}}
    document = {"opset": 8, "inputs": inputs, "constants": {"k": floats(10)}, "nodes": [scan]}
    x = np.tile(floats(1, 2, 3).reshape(1, 3, 1), (3, 1, 1))
    g = parse_graph(document | {"outputs": ["last", "all"]})
    last, every = run(g, lengths=np.array([3, 2, 0]), s=np.zeros((3, 1), np.float32), x=x)
    assert last.tolist() == [[6], [3], [0]]
    assert every[..., 0].tolist() == [[30, 50, 60], [20, 30, 0], [0, 0, 0]]


def test_quantization_is_carried_and_stacked(run, engine):
    quantization = {"scale": 0.5, "zero_point": 10}
    add = node("Add", ["v", 1.0], "next") | {"quantization": {"dtype": "uint8", **quantization}}
    loop = node("Loop", [2, True, "x"], ["y", "all"], body=body("i go v", add, outputs="go next next"))
    inputs = {"x": {"dtype": "uint8", "shape": [1], "quantization": quantization}}
    g = parse_graph({"inputs": inputs, "nodes": [loop, node("Neg", ["y"], "real")], "outputs": ["real", "all"]})
    assert [y.tolist() for y in run(g, x=np.array([12], np.uint8))] == [[-3], [[14], [16]]]
    assert engine.validate(g).outputs["all"].quantization.document() == quantization


def test_what_only_a_run_can_find_wrong_names_the_node(run):
    step = body("i go", node("Range", [0, "i", 1], "r"), outputs="go r")
    with pytest.raises(InvalidTensor, match=r"Loop 'y': a scan output is int64\[0\] in the first trip") as caught:
        run(graph({"n": INT}, node("Loop", ["n"], "y", body=step)), n=np.array(2))
    assert caught.value.problems[0].pointer == "/nodes/0"
    scan = node("Scan", ["a", "b"], "y", body=body("p q", outputs="p"), num_scan_inputs=2)
    with pytest.raises(InvalidTensor, match=r"lengths differ: \[1, 2\]"):
        run(graph({"a": ["m"], "b": ["n"]}, scan), a=floats(1), b=floats(1, 2))
    reader = node("Loop", ["n"], "y", body=body("i go", node("Gather", ["x", "i"], "e"), outputs="go e"))
    with pytest.raises(IndexOutOfRange):
        run(graph({"n": INT, "x": [2]}, reader), n=np.array(3), x=floats(1, 2))


def test_stats_sum_over_trips_and_the_plan_holds_the_body(engine):
    inputs = {"n": np.array(7), "x": floats(1)}
    stats = engine.run(counting(), inputs, RunOptions(profile=True)).stats
    plan = engine.plan(counting(), {"x": [5]})
    assert (kinds(plan), plan["steps"][0]["nodes"]) == (["loop"], ["y"])
    assert [step.nodes for step in stats.profile] == [["next"]] and stats.profile[0].ms > 0
    if engine.default_device.kind != "reference":
        (kernel,) = plan["steps"][0]["body"]["steps"]
        assert (stats.kernels, kernel["nodes"], plan["bytes_moved"]) == (7, ["next"], 40)
        assert "kernel" in kernel["source"]


def test_a_condition_that_stays_true_is_never_computed(engine):
    step = body("i go v", node("Cast", [1], "on", to="bool"), node("Neg", ["v"], "next"), outputs="on next")
    g = graph({"n": INT, "x": [2]}, node("Loop", ["n", True, "x"], "y", body=step))
    assert [step["nodes"] for step in engine.plan(g, {})["steps"][0]["body"]["steps"]] == [["next"]]
    assert engine.run(g, {"n": np.array(3), "x": floats(1, 2)}).outputs["y"].tolist() == [-1, -2]


def test_trips_count_against_the_limit_on_operations(new_engine):
    engine, trips = new_engine(run_operations=100 * TRIP_OPERATIONS), []
    with pytest.raises(LimitExceeded, match="FUSEWIRE_RUN_OPERATIONS"):
        engine.run(counting(), {"n": np.array(2**62), "x": floats(1)}, interrupt=lambda: trips.append(1))
    assert not trips
    with pytest.raises(LimitExceeded, match="FUSEWIRE_RUN_OPERATIONS"):
        engine.run(doubling(), {"start": YES, "most": floats(1)[0], "x": floats(0)})
    assert engine.run(counting(), {"n": np.array(90), "x": floats(1)}).outputs["y"] == 91


def test_scan_outputs_count_against_the_limit_on_bytes(new_engine):
    g = graph({"go": BOOL, "x": [1000]}, node("Loop", [None, "go"], "y", body=body("i on", outputs="go x")))
    with pytest.raises(LimitExceeded, match="FUSEWIRE_RUN_BYTES"):
        new_engine(run_bytes=1 << 20).run(g, {"go": YES, "x": np.ones(1000, np.float32)})


def test_an_interrupt_stops_a_loop_and_leaves_its_context_alone(each_engine):
    context, calls = each_engine.contexts.create({"x": floats(1)}), iter(range(20))
    with pytest.raises(StopIteration):
        each_engine.run_in(context, counting(), {"n": np.array(10**6)}, keep={"y": "x"}, interrupt=calls.__next__)
    each_engine.run_in(context, counting(), {"n": np.array(3), "x": Ref("x")}, keep={"y": "x"})
    assert (context.version, context.read("x").tolist()) == (1, [4])


def test_warming_up_builds_the_body_and_runs_nothing(new_engine, tmp_path):
    engine, inputs = new_engine(tmp_path), {"start": YES, "most": floats(3)[0], "x": floats(1)}
    assert engine.warm(doubling(), {"x": [4]}).builds >= 1
    assert engine.run(doubling(), inputs).stats.cache == "memory"
    assert engine.run_if_quick(doubling(), inputs, within_s=1e9) is None
    stats = new_engine(tmp_path, workers=1).run(doubling(), inputs).stats
    assert (stats.cache, stats.builds) == ("disk", 0)


def test_stages_are_pinned_and_forgotten_with_their_graph(new_engine):
    engine, g, inputs = new_engine(cache_memory_bytes=1), rows(), {"x": np.ones((2, 20), np.float32)}
    engine.pin(g.id)
    engine.run(g, inputs)
    engine.run(counting(), {"n": np.array(1), "x": floats(1)})
    assert engine.run(g, inputs).stats.cache == "memory"
    engine.forget(g.id)
    assert not [place for place in engine.default_device.constants if place[0] in ("weight", "prepared")]
