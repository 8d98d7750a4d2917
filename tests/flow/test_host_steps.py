import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper

from engine.api import RunOptions
from engine.errors import InvalidTensor, LimitExceeded
from engine.graph.onnx_import import import_onnx
from engine.graph.parse import parse_graph
from tests.flow.graphs import INT, body, floats, kinds
from tests.runtime.graphs import graph, node

REFERENCE = RunOptions(device="reference")


def on_host(document):
    return document | {"backend": "host"}


def test_a_tensor_goes_host_device_host(each_engine):
    nodes = [on_host(node("Neg", ["x"], "a")), node("Identity", ["a"], "b"), node("Neg", ["b"], "c")]
    g = graph({"x": [2, 3]}, *nodes, on_host(node("Identity", ["c"], "y")))
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    result = each_engine.run(g, {"x": x}, RunOptions(profile=True))
    np.testing.assert_array_equal(result.outputs["y"], x, strict=True)
    if each_engine.default_device.kind != "reference":
        assert kinds(each_engine.plan(g, {})) == ["copy", "host", "copy", "kernel", "copy", "host", "copy"]
        assert result.stats.kernels == 1
    assert [step.nodes for step in result.stats.profile] == [[], ["a"], [], ["c"], [], ["y"], []]


def test_a_loop_on_the_host_launches_nothing(engine):
    loop = node("Loop", ["n", True, "x"], "y", body=body("i go v", node("Add", ["v", 1], "w"), outputs="go w"))
    result = engine.run(graph({"n": INT, "x": [1]}, on_host(loop)), {"n": np.array(3), "x": floats(1)})
    assert (result.outputs["y"], result.stats.kernels, result.stats.builds) == (4, 0, 0)


def positives():
    nodes = [node("Greater", ["x", 0], "mask"), node("NonZero", ["mask"], "t"), node("Transpose", ["t"], "places")]
    return graph({"x": ["n", 4]}, *nodes, node("GatherND", ["x", "places"], "u"), node("Sqrt", ["u"], "y"))


@pytest.mark.parametrize("count", [0, 1, 7])
def test_kernels_follow_a_size_that_the_data_decides(run, count):
    x = (np.arange(12, dtype=np.float32) - 11 + count).reshape(3, 4)
    np.testing.assert_array_equal(run(positives(), x=x), np.sqrt(x[x > 0]), strict=True)


def test_a_new_count_builds_nothing(new_engine):
    engine = new_engine()
    assert kinds(engine.plan(positives(), {})) == ["kernel", "copy", "host", "copy", "kernel"]
    stats = [engine.run(positives(), {"x": np.eye(n, 4, dtype=np.float32)}).stats for n in (1, 2, 3, 50)]
    assert [(x.cache, x.builds, x.kernels) for x in stats] == [("miss", 2, 2), *[("memory", 0, 2)] * 3]


def select(engine, op, *arrays, outputs="y", **attributes):
    inputs = {f"x{place}": array for place, array in enumerate(arrays)}
    declared = {name: (array.dtype.name, [None] * array.ndim) for name, array in inputs.items()}
    g = graph(declared, node(op, list(inputs), list(outputs), **attributes), outputs=outputs)
    return list(engine.run(g, inputs, REFERENCE).outputs.values())


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int8])
@pytest.mark.parametrize("axis", [None, 0, -1])
def test_unique_agrees_with_numpy(engine, dtype, axis):
    x = np.random.default_rng(0).integers(-1, 2, (40, 2, 30))[..., [0, 1, 0, 2, 1]]
    x[:, 1, :3] = 0
    expected = np.unique(x, return_index=True, return_inverse=True, return_counts=True, axis=axis)
    actual = select(engine, "Unique", x.astype(dtype), outputs="abcd", axis=axis)
    assert actual[0].dtype == dtype
    assert [a.astype(int).ravel().tolist() for a in actual] == [e.ravel().tolist() for e in expected]


def test_the_edges_of_selection(engine):
    assert select(engine, "NonZero", floats(0, -0.0, np.nan, 2))[0].tolist() == [[2, 3]]
    assert select(engine, "NonZero", np.array(True))[0].shape == (0, 1)
    assert select(engine, "NonZero", np.zeros((2, 0), bool))[0].shape == (2, 0)
    assert select(engine, "Unique", np.zeros((3, 0), np.int32), axis=0)[0].shape == (1, 0)
    assert select(engine, "Unique", np.zeros((0, 3), np.int32), axis=0)[0].shape == (0, 3)
    assert select(engine, "Unique", floats(3, np.nan, 1, np.nan), outputs="abcd", sorted=0)[3].tolist() == [1, 2, 1]
    assert select(engine, "Compress", floats(1, 2), np.array([False, True, False]))[0].tolist() == [2]
    assert select(engine, "Compress", floats(), np.array([False]))[0].shape == (0,)
    with pytest.raises(InvalidTensor, match="Compress 'y': the condition is true past"):
        select(engine, "Compress", floats(1), np.array([False, True]))
    with pytest.raises(InvalidTensor, match=r"NonMaxSuppression 'y': boxes must be"):
        select(engine, "NonMaxSuppression", np.ones((1, 2, 4), np.float32), np.ones((1, 1, 3), np.float32))


def test_the_host_sees_real_values_and_moves_codes(run):
    inputs = {"x": {"dtype": "uint8", "shape": [3], "quantization": {"scale": 0.5, "zero_point": 10}}}
    nodes = [node("NonZero", ["x"], "y"), node("Compress", ["x", [False, True]], "t"), node("Neg", ["t"], "z")]
    g = parse_graph({"inputs": inputs, "nodes": nodes, "outputs": ["y", "z"]})
    assert [y.tolist() for y in run(g, x=np.array([10, 0, 11], np.uint8))] == [[[1, 2]], [5]]


@pytest.mark.parametrize(
    ("count", "most", "overlap", "centred"), [(3000, 5000, 0.3, 0), (700, 150, 0.6, 1), (90, 4, 0, 0)]
)
def test_suppression_agrees_with_onnx_runtime(engine, count, most, overlap, centred):
    rng = np.random.default_rng(count)
    first, sides = rng.random((2, 2, count, 2), np.float32) * floats(100, 12).reshape(2, 1, 1, 1)
    inputs = {
        "boxes": np.concatenate([first, sides if centred else first + sides - 2], -1),
        "scores": rng.integers(0, 1000, (2, 3, count)).astype(np.float32),
        "most": np.array([most]),
        "overlap": floats(overlap),
        "least": floats(100),
    }
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in inputs.items()
    ]
    nodes = [helper.make_node("NonMaxSuppression", list(inputs), ["y"], center_point_box=centred)]
    proto = helper.make_graph(nodes, "g", declared, [helper.make_tensor_value_info("y", TensorProto.INT64, None)])
    model = helper.make_model(proto, opset_imports=[helper.make_opsetid("", 17)], ir_version=9).SerializeToString()
    expected = onnxruntime.InferenceSession(model).run(None, inputs)[0]
    np.testing.assert_array_equal(engine.run(import_onnx(model), inputs).outputs["y"], expected, strict=True)


def test_host_steps_are_budgeted(new_engine):
    with pytest.raises(LimitExceeded, match="FUSEWIRE_RUN_BYTES"):
        select(new_engine(run_bytes=1 << 20), "NonZero", np.ones((10,) * 5, bool))
    apart = np.arange(5000, dtype=np.float32)[None, :, None] + floats(0, 0, 0.5, 0.5)
    with pytest.raises(LimitExceeded, match="FUSEWIRE_RUN_OPERATIONS"):
        select(new_engine(run_operations=10**8), "NonMaxSuppression", apart, apart[None, ..., 0], np.array(5000))
