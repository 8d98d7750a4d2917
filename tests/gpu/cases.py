"""Small graphs that between them reach every part of the GPU's skeletons, and a check against the interpreter."""

from dataclasses import dataclass, field
from unittest import mock

import ml_dtypes
import numpy as np

from engine.api import RunOptions
from engine.codegen.gpu import core_schedules, tile_schedules
from engine.codegen.gpu.core_schedules import CoreTile
from engine.codegen.gpu.features import EMULATED, WIDE_MATRICES
from engine.graph.parse import parse_graph
from engine.plan import Target
from tests.runtime.graphs import node

PORTABLE = Target("gpu", cores=2, vector_bytes=16, local_bytes=48 * 1024, max_group_size=256)
TWINS = Target("gpu", 2, 16, 225 * 1024, 512, frozenset([EMULATED, WIDE_MATRICES]))
NARROW, WIDE = CoreTile(32, 16, 2, 1, 2, 2), CoreTile(64, 16, 4, 1, 1, 3, is_wide=True)
TOLERANCES = {"float32": 3e-6, "tf32": 1e-3, "float16": 2e-3}
HALF, BRAIN = np.float16, ml_dtypes.bfloat16


def random(*shape, dtype=np.float32):
    generator = np.random.default_rng(shape)
    if np.dtype(dtype).kind in "iu":
        return generator.integers(0, 256, shape).astype(dtype)
    return generator.standard_normal(shape).astype(dtype)


@dataclass
class Case:
    """Every input's first `open_axes` sizes are symbols. The last node gives the outputs."""

    nodes: list
    inputs: dict
    constants: dict = field(default_factory=dict)
    precision: str = "float32"
    open_axes: int = 0
    tolerance: float | None = None

    def graph(self):
        def declared(x):
            shape = [f"n{axis}_{size}" if axis < self.open_axes else size for axis, size in enumerate(x.shape)]
            return {"dtype": x.dtype.name, "shape": shape}

        inputs = {name: declared(x) for name, x in self.inputs.items()}
        document = {"inputs": inputs, "constants": self.constants, "nodes": self.nodes, "opset": 24}
        return parse_graph(document | {"outputs": self.nodes[-1]["outputs"]})

    def check(self, engine, tile=None):
        """Runs with the only contraction tile being `tile`, if that is given. Returns the plan's kernels."""
        graph, options = self.graph(), RunOptions(self.precision)
        engine.forget(graph.id)
        with (
            mock.patch.object(core_schedules, "CORE_TILES", [tile] if tile else core_schedules.CORE_TILES),
            mock.patch.object(tile_schedules, "TILES", [tile] if tile else tile_schedules.TILES),
        ):
            result = engine.run(graph, self.inputs, options)
        steps = engine.plan(graph, {name: x.shape for name, x in self.inputs.items()}, options)["steps"]
        assert result.stats.kernels == len(steps), "the run was redone the direct way"
        for name, wanted in engine.run(graph, self.inputs, RunOptions(device="reference")).outputs.items():
            got, wanted = result.outputs[name].astype(np.float64), wanted.astype(np.float64)
            tolerance = TOLERANCES[self.precision] if self.tolerance is None else self.tolerance
            error = np.linalg.norm(got - wanted) / np.linalg.norm(wanted)
            assert error <= tolerance, f"{name} is off by {error:.1e}"
        return [step["source"] for step in steps]


def matmul(rows, depth, columns, dtype=np.float32, *, constant=True, **settings):
    x, w = {"x": random(rows, depth, dtype=dtype)}, {"w": random(depth, columns, dtype=dtype)}
    nodes = [node("MatMul", ["x", "w"], "p"), node("Add", ["p", "b"], "y")]
    bias = {"b": random(columns, dtype=dtype)}
    return Case(nodes, x if constant else x | w, w | bias if constant else bias, **settings)


def convolutions(channels, **settings):
    """The first reads an input, and the second a tensor whose layout is ours."""
    nodes = [
        node("Conv", ["x", "v"], "h", pads=[1, 1, 1, 1]),
        node("Relu", ["h"], "r"),
        node("Conv", ["r", "w"], "y", pads=[1, 1, 1, 1], strides=[2, 1]),
    ]
    weights = {"v": random(channels, 3, 3, 3), "w": random(10, channels, 3, 3)}
    return Case(nodes, {"x": random(2, 3, 5, 4)}, weights, open_axes=1, **settings)


def attention(queries, keys, size, dtype=np.float32, *, heads=(2, 2), mask=None, causal=0, **settings):
    shapes = {"q": (heads[0], queries, size), "k": (heads[1], keys, size), "v": (heads[1], keys, size + 2)}
    inputs = {name: random(1, *shape, dtype=dtype) for name, shape in shapes.items()}
    inputs["k"] = inputs["k"][:, :, ::-1].copy()
    inputs |= {} if mask is None else {"mask": mask}
    return Case([node("Attention", list(inputs), "y", is_causal=causal)], inputs, **settings)


def one(op, *arrays, open_axes=0, tolerance=None, **attributes):
    inputs = {f"x{i}": x for i, x in enumerate(arrays) if isinstance(x, np.ndarray)}
    operands = [f"x{i}" if isinstance(x, np.ndarray) else x for i, x in enumerate(arrays)]
    return Case([node(op, operands, "y", **attributes)], inputs, open_axes=open_axes, tolerance=tolerance)


def integer_matmul(rows, depth, columns):
    constants = {"w": random(depth, columns, dtype=np.int8), "zero": np.array(7, np.uint8)}
    nodes = [node("MatMulInteger", ["x", "w", "zero"], "y")]
    return Case(nodes, {"x": random(rows, depth, dtype=np.uint8)}, constants, tolerance=0)


def distances():
    nodes = [node("Sub", ["a", "b"], "d"), node("Abs", ["d"], "e"), node("ReduceMin", ["e", [2]], "y")]
    return Case(nodes, {"a": random(19, 1, 21), "b": random(1, 18, 21)})


def depthwise():
    nodes = [node("Conv", ["x", "v"], "h"), node("Conv", ["h", "w"], "y", group=16, pads=[1, 1, 1, 1])]
    return Case(nodes, {"x": random(1, 8, 5, 6)}, {"v": random(16, 8, 1, 1), "w": random(16, 1, 3, 3)})


ROWS = {
    "map with a tail": one("Tanh", random(1027), open_axes=1),
    "map of halves": one("Neg", random(5, 64, dtype=HALF)),
    "broadcast": one("Add", random(9, 7), random(1, 7)),
    "transpose": one("Transpose", random(2, 37, 68), perm=[0, 2, 1]),
    "transpose in vectors": one("Transpose", random(68, 37)),
    "interleaved channels": one("Transpose", random(2, 16, 3, dtype=np.uint8), perm=[0, 2, 1], tolerance=0),
    "every other": one("Slice", random(3, 32), [1], [32], [1], [2]),
    "short rows": one("Softmax", random(37, 12)),
    "rows in registers": one("LayerNormalization", random(5, 384), random(384)),
    "rows of a few": one("Softmax", random(3, 101), open_axes=2),
    "rows of hundreds": one("Softmax", random(3, 700), open_axes=2),
    "rows in a loop": one("Softmax", random(2, 2100), open_axes=2),
    "columns": one("Softmax", random(150, 20), axis=0),
    "columns of integers": one("ReduceMax", random(70, 9, dtype=np.int64), [0], open_axes=2),
    "pool": one("MaxPool", random(1, 2, 9, 9), kernel_shape=[3, 3], pads=[1, 1, 1, 1]),
    "depthwise": depthwise(),
    "matrix by vector": matmul(1, 300, 40),
}
PRODUCTS = {
    "ragged": matmul(37, 75, 19, open_axes=1),
    "two inputs": matmul(20, 36, 24, constant=False),
    "convolutions": convolutions(8),
}
PORTABLE_PRODUCTS = PRODUCTS | {
    "float64": matmul(9, 20, 11, np.float64),
    "integers": integer_matmul(9, 20, 11),
    "distances": distances(),
}
CORE_PRODUCTS = PRODUCTS | {
    "tf32": matmul(20, 136, 24, precision="tf32"),
    "rounded to float16": convolutions(16, precision="float16"),
    "float16": matmul(20, 200, 24, HALF, tolerance=1e-3),
    "bfloat16 inputs": matmul(20, 33, 9, BRAIN, constant=False, tolerance=8e-3),
    "bytes": integer_matmul(20, 400, 24),
}
ATTENTIONS = {
    "ragged": attention(19, 70, 20, heads=(1, 1)),
    "causal, in groups": attention(150, 150, 8, heads=(2, 1), causal=1),
    "two warps a query": attention(100, 130, 8, heads=(1, 1)),
    "a padding mask": attention(3, 9, 8, mask=random(1, 9)),
    "a row with no key": attention(3, 9, 40, heads=(1, 1), mask=np.arange(27).reshape(3, 9) > 12),
    "tf32": attention(5, 9, 8, heads=(1, 1), precision="tf32"),
    "rounded to float16": attention(17, 66, 32, heads=(1, 1), precision="float16"),
    "float16": attention(5, 9, 72, HALF, heads=(1, 1), tolerance=3e-5),
}
