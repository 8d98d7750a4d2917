import pickle
import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from engine.errors import CorruptGraph
from engine.graph.storage import ALIGNMENT, load, save
from engine.lowering.graph import infer
from tests.graph.documents import declared, graph, node

CALLEE = graph(node("Add", ["x", [1, "-Infinity", 3]], "y"), inputs={"x": declared([2, 3], "uint8", scale=0.5)})
GRAPH = graph(
    node("fusewire.Call", {"x": "x"}, {"y": "t"}, graph="callee"),
    node("MatMul", ["t", "w"], "y", name="层", backend="host", quantization={"dtype": "int8", "scale": 0.1}),
    node("ConstantOfShape", [[2]], "z", value=np.int32([7])),
    inputs={"x": declared([2, 3], "uint8", scale=0.5)},
    constants={
        "w": {"dtype": "int8", "data": np.arange(300).reshape(3, 100) % 99, "quantization": {"scale": 2}},
        "empty": np.zeros((0, 3), np.float32),
        "half": np.array(1.5, ml_dtypes.bfloat16),
    },
    outputs=["y", "z", "empty", "half"],
    resolve=lambda _: CALLEE,
)


@pytest.fixture
def path(tmp_path):
    save(GRAPH, tmp_path / "graph")
    return tmp_path / "graph"


def test_a_graph_comes_back_as_it_was(path):
    loaded = load(path)
    path.unlink()
    for copy in (loaded, pickle.loads(pickle.dumps(loaded))):
        assert (copy.id, copy.inputs, copy.outputs) == (GRAPH.id, GRAPH.inputs, GRAPH.outputs)
        assert repr(copy.nodes) == repr(GRAPH.nodes)
        assert infer(copy) == infer(GRAPH)
    for digest, constant in GRAPH.weights.items():
        array = loaded.weights[digest].array
        assert (array.dtype, array.shape, array.tobytes()) == (
            constant.dtype.numpy,
            constant.shape,
            constant.array.tobytes(),
        )
        assert not array.flags.writeable
        assert not array.size or array.ctypes.data % ALIGNMENT == 0


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "not a Fusewire graph"),
        (lambda data: data[:-1], "cut short"),
        (lambda data: data.replace(b"MatMul", b"MatMuL"), "damaged"),
        (lambda data: data[:8] + b"\x09" + data[9:], "has format 9"),
    ],
)
def test_a_damaged_file_is_refused(path, damage, message):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(CorruptGraph, match=message):
        load(path)


def test_raw_weights_leave_memory_once_they_are_packed(engine, tmp_path):
    weights, x = np.ones((512, 512), np.float32), np.ones((64, 512), np.float32)
    product = graph(node("MatMul", ["x", "w"], "y"), inputs={"x": declared([64, 512])}, constants={"w": weights})
    save(product, tmp_path / "product")
    stored = load(tmp_path / "product")
    engine.prepare(stored, {"x": x})
    mapping = Path("/proc/self/smaps").read_text().partition(str(tmp_path / "product"))[2]
    assert int(re.search(r"Rss: *(\d+)", mapping)[1]) == 0
    assert (engine.run(stored, {"x": x}).outputs["y"] == 512).all()
    np.testing.assert_equal(stored.constants["w"].array, weights)
