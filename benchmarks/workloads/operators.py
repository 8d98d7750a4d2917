"""Each operator family alone, at a small, a large and an odd size."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.workloads.text import written
from benchmarks.workloads.workload import Data, Workload, flags, indices, normal, pixels, positive

MATRICES = {"small": (16, 64), "large": (1024, 2048), "odd": (1021, 771)}
IMAGES = {"small": (1, 8, 16, 16), "large": (2, 64, 112, 112), "odd": (3, 19, 75, 101)}

Case = tuple[str, dict[str, Any]]
"""Nodes, and their operands: `Data` is an input, unless its name starts with `w`; anything else is a literal."""


def elementwise(rows: int, columns: int) -> dict[str, Case]:
    x = normal(rows, columns)
    unary = ["Relu", "Exp", "Tanh", "Sigmoid", "Erf", "Gelu", "Softplus", "Sin", "Round"]
    return {
        **{op.lower(): (f"y = {op}(x)", {"x": x}) for op in unary},
        **{op.lower(): (f"y = {op}(x)", {"x": positive(rows, columns)}) for op in ["Log", "Sqrt"]},
        **{op.lower(): (f"y = {op}(x, z)", {"x": x, "z": x}) for op in ["Add", "Div", "Max", "Less"]},
        "pow": ("y = Pow(x, z)", {"x": positive(rows, columns), "z": x}),
        "add-row": ("y = Add(x, z)", {"x": x, "z": normal(columns)}),
        "mul-column": ("y = Mul(x, z)", {"x": x, "z": normal(rows, 1)}),
        "mod": ("y = Mod(x, divisor)", {"x": indices(rows, columns, below=10**6), "divisor": 97}),
        "where": ("y = Where(c, x, z)", {"c": flags(rows, columns), "x": x, "z": x}),
        "cast-uint8": ("y = Cast<to = 1>(x)", {"x": pixels(rows, columns)}),
        "cast-float16": ("y = Cast<to = 10>(x)", {"x": x}),
        "quantize": ("y = QuantizeLinear(x, step, zero)", {"x": x, "step": 2**-5, "zero": np.uint8(128)}),
        "dequantize": ("y = DequantizeLinear(x, step)", {"x": pixels(rows, columns), "step": 0.03}),
    }


def reductions(rows: int, columns: int) -> dict[str, Case]:
    x, gain = normal(rows, columns), positive(columns)
    return {
        "sum-rows": ("y = ReduceSum(x, axes)", {"x": x, "axes": [1]}),
        "sum-columns": ("y = ReduceSum(x, axes)", {"x": x, "axes": [0]}),
        "mean-all": ("y = ReduceMean(x)", {"x": positive(rows, columns)}),
        "max-rows": ("y = ReduceMax(x, axes)", {"x": x, "axes": [1]}),
        "logsumexp": ("y = ReduceLogSumExp(x, axes)", {"x": x, "axes": [1]}),
        "argmax-rows": ("y = ArgMax<axis = 1>(x)", {"x": x}),
        "argmax-columns": ("y = ArgMax<axis = 0>(x)", {"x": x}),
        "softmax-rows": ("y = Softmax(x)", {"x": x}),
        "softmax-columns": ("y = Softmax<axis = 0>(x)", {"x": x}),
        "layer-norm": ("y = LayerNormalization(x, w, wb)", {"x": x, "w": gain, "wb": gain}),
        "cumsum-rows": ("y = CumSum(x, axis)", {"x": x, "axis": 1}),
        "cumsum-columns": ("y = CumSum(x, axis)", {"x": x, "axis": 0}),
        "topk": ("top, at = TopK(x, k)", {"x": x, "k": [10]}),
        "sort": ("top, at = TopK(x, k)  y = Identity(top)", {"x": x, "k": [columns]}),
        "dft": ("y = DFT(x)", {"x": normal(rows // 8, columns, 1)}),
    }


def movement(rows: int, columns: int) -> dict[str, Case]:
    x = normal(rows, columns)
    some_rows, some_columns = indices(rows, below=rows), indices(columns, below=columns)
    scattered = {"x": x, "at": indices(rows, columns // 4, below=columns), "z": normal(rows, columns // 4)}
    every_other = {"x": x, "starts": [1], "ends": [columns], "axes": [1], "steps": [2]}
    return {
        "transpose": ("y = Transpose(x)", {"x": x}),
        "concat": ("y = Concat<axis = 1>(x, z)", {"x": x, "z": x}),
        "split": ("a, b, c = Split<axis = 1, num_outputs = 3>(x)", {"x": x}),
        "slice": ("y = Slice(x, starts, ends, axes, steps)", every_other),
        "tile": ("y = Tile(x, repeats)", {"x": normal(rows // 4, columns // 4), "repeats": [4, 4]}),
        "expand": ("y = Expand(x, shape)", {"x": normal(rows, 1), "shape": [rows, columns]}),
        "pad": ("y = Pad(x, pads)", {"x": x, "pads": [1, 2, 3, 4]}),
        "pad-reflect": ('y = Pad<mode = "reflect">(x, pads)', {"x": x, "pads": [1, 2, 3, 4]}),
        "trilu": ("y = Trilu(x)", {"x": x}),
        "gather-rows": ("y = Gather(x, at)", {"x": x, "at": some_rows}),
        "gather-columns": ("y = Gather<axis = 1>(x, at)", {"x": x, "at": some_columns}),
        "gather-elements": ("y = GatherElements(x, at)", {"x": x, "at": indices(rows, columns, below=rows)}),
        "scatter-add": ('y = ScatterElements<axis = 1, reduction = "add">(x, at, z)', scattered),
        "one-hot": ("y = OneHot(x, depth, values)", {"x": some_rows, "depth": columns, "values": [0.0, 1.0]}),
        "nonzero": ("y = NonZero(x)", {"x": flags(rows, columns)}),
    }


def products(rows: int, columns: int) -> dict[str, Case]:
    x, w = normal(rows, columns), normal(columns, rows)
    heads, hidden = normal(8, rows // 4, columns // 16), rows // 8
    codes = {"x": pixels(rows, columns), "w": Data((columns, rows), "int8", (-63, 63))}
    cell = {"w": normal(1, 4 * hidden, hidden, deviation=0.1), "wr": normal(1, 4 * hidden, hidden, deviation=0.05)}
    return {
        "matmul": ("y = MatMul(x, w)", {"x": x, "w": w}),
        "matmul-inputs": ("y = MatMul(x, z)", {"x": x, "z": w}),
        "matvec": ("y = MatMul(x, w)", {"x": normal(1, columns), "w": w}),
        "gemm": ("y = Gemm<transB = 1>(x, w, wb)", {"x": x, "w": x, "wb": normal(rows)}),
        "einsum": ('y = Einsum<equation = "bik,bjk->bij">(x, z)', {"x": heads, "z": heads}),
        "matmul-integer": ("y = MatMulInteger(x, w)", codes),
        "lstm": (f"y = LSTM<hidden_size = {hidden}>(x, w, wr)", {"x": normal(32, 4, hidden), **cell}),
    }


def images(batch: int, channels: int, height: int, width: int) -> dict[str, Case]:
    x, each = normal(batch, channels, height, width), positive(channels)
    window, same = "kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]", "pads = [1, 1, 1, 1]"
    double = {"x": x, "scales": [1.0, 1.0, 2.0, 2.0]}
    grid = Data((batch, height, width, 2), span=(-1, 1))
    return {
        "conv-1x1": ("y = Conv(x, w)", {"x": x, "w": normal(channels, channels, 1, 1)}),
        "conv-3x3": (f"y = Conv<{same}>(x, w)", {"x": x, "w": normal(channels, channels, 3, 3)}),
        "conv-depthwise": (f"y = Conv<group = {channels}, {same}>(x, w)", {"x": x, "w": normal(channels, 1, 3, 3)}),
        "conv-transpose": ("y = ConvTranspose<strides = [2, 2]>(x, w)", {"x": x, "w": normal(channels, 16, 4, 4)}),
        "max-pool": (f"y = MaxPool<{window}>(x)", {"x": x}),
        "average-pool": (f"y = AveragePool<{window}>(x)", {"x": x}),
        "global-pool": ("y = GlobalAveragePool(x)", {"x": x}),
        "batch-norm": ("y = BatchNormalization(x, w, w, w, w)", {"x": x, "w": each}),
        "instance-norm": ("y = InstanceNormalization(x, w, w)", {"x": x, "w": each}),
        "resize-nearest": ('y = Resize(x, "", scales)', double),
        "resize-linear": ('y = Resize<mode = "linear">(x, "", scales)', double),
        "resize-cubic": ('y = Resize<mode = "cubic">(x, "", scales)', double),
        "grid-sample": ("y = GridSample(x, grid)", {"x": x, "grid": grid}),
        "channels-last": ("y = Transpose<perm = [0, 2, 3, 1]>(x)", {"x": x}),
    }


def workloads() -> Iterator[Workload]:
    families = {elementwise: MATRICES, reductions: MATRICES, movement: MATRICES, products: MATRICES, images: IMAGES}
    for family, sizes in families.items():
        for size, shape in sizes.items():
            for name, (nodes, operands) in family(*shape).items():
                yield _workload(f"operators/{name}-{size}", nodes, operands)


def _workload(name: str, nodes: str, operands: dict[str, Any]) -> Workload:
    drawn = {key: value for key, value in operands.items() if isinstance(value, Data)}
    literals = {key: value for key, value in operands.items() if key not in drawn}
    weights = {key: data for key, data in drawn.items() if key.startswith("w")}
    inputs = {key: data for key, data in drawn.items() if key not in weights}
    return written(name, nodes, inputs, weights, literals)
