"""The steps that a random graph grows by. Each adds a node or a few."""

from contextlib import suppress

import numpy as np
from onnx.helper import np_dtype_to_tensor_dtype

from tests.engine.random_graph import LARGEST, RandomGraph, Unsuitable, fixed, is_fixed

DTYPES = ["float32"] * 9 + ["float16", "float64", "int32", "int64", "int8", "uint8", "int16", "bool"]


def grown(seed):
    g = RandomGraph(seed)
    length = g.randint(2, 12)
    while len(g.nodes) < length:
        with suppress(Unsuitable):
            (g.choice(STEPS) if g.results and g.random() < 0.98 else source)(g)
    return g


def source(g):
    g.results.append(g.input([g.dimension() for _ in range(g.choice([0, 1, 2, 2, 3, 3, 4, 4, 4]))], g.choice(DTYPES)))


def partner(g, x, dtype=None, *, exact=False):
    """A value that broadcasts with `x`."""
    dtype = dtype or x.dtype
    twins = [y for y in g.results if y.dtype == dtype and y.shape == x.shape and (y.exact or not exact)]
    if twins and g.random() < 0.4:
        return g.choice(twins)
    shape = [fixed(1) if g.random() < 0.3 else size for size in x.shape[g.randint(0, x.rank) :]]
    grows = np.prod([max(size) for size in x.shape]) * 67 < LARGEST and g.random() < 0.2
    return g.operand([g.dimension(), *x.shape] if grows else shape, dtype)


def filled(g, kinds="biuf", **rules):
    """A value with elements in every run, for operators whose meaning ONNX Runtime leaves open without any."""
    x = g.pick(kinds, **rules)
    if not all(array.size for array in x.arrays):
        raise Unsuitable
    return x


def axis_of(g, x):
    return g.randrange(-x.rank, x.rank)


def unary(g):
    if g.random() < 0.5:
        g.node(g.choice(["Relu", "Neg", "Abs"]), g.pick("iuf", ranks=range(6)))
    else:
        op = g.choice(["Sigmoid", "Tanh", "Erf", "Exp", "Sin", "Softplus", "Gelu", "HardSwish", "Elu"])
        g.node(op, g.pick("f", ranks=range(6)), rounds=True)


def binary(g):
    x = g.pick("iuf", ranks=range(6))
    g.node(g.choice(["Add", "Add", "Sub", "Mul", "Max", "Min"]), *g.sample([x, partner(g, x)], 2))


def division(g):
    x = g.pick("iuf")
    divisor = g.constant(np.array(g.choice([2, 3, 5]), x.dtype))
    g.node("Div" if x.dtype.kind == "f" else g.choice(["Div", "Mod"]), x, divisor, rounds=x.dtype.kind == "f")


def selection(g):
    x = g.pick("iuf", exact=True)
    mask = g.node(g.choice(["Less", "Equal", "GreaterOrEqual"]), x, partner(g, x, exact=True))
    if g.random() < 0.3:
        mask = g.node(g.choice(["And", "Or", "Xor"]), mask, partner(g, mask))
    g.node("Where", mask, x, partner(g, x))


def conversion(g):
    x, to = g.pick(exact=True), np.dtype(g.choice(DTYPES))
    if x.dtype.kind == "f" and to.kind == "u":
        x = g.node("Abs", x)
    g.node("Cast", x, to=np_dtype_to_tensor_dtype(to))


def rounding(g):
    g.node(g.choice(["Floor", "Ceil", "Round", "Sign"]), g.pick("f", exact=True))


def transpose(g):
    x = g.pick(ranks=range(2, 6))
    g.node("Transpose", x, perm=g.sample(range(x.rank), x.rank))


def reshape(g):
    x = filled(g)
    kept = [0] * g.randrange(x.rank)
    sizes = [-1, *g.choices([1, 2, 3, 4], k=g.randint(0, 2))]
    g.node("Reshape", x, kept + g.sample(sizes, len(sizes)))


def flatten(g):
    x = g.pick()
    g.node("Flatten", x, axis=axis_of(g, x))


def slicing(g):
    x = g.pick()
    step = g.choice([1, 1, 1, 2, 3, -1, -2])
    start, end = g.choice([0, 0, 1, 2, -3]), g.choice([2**62, 2**62, -1, 3, 16])
    start, end = (start, end) if step > 0 else (g.choice([-1, -2, 4]), g.choice([-(2**62), 0]))
    g.node("Slice", x, [start], [end], [axis_of(g, x)], [step])


def pad(g):
    x, mode = filled(g), g.choice(["constant", "constant", "constant", "edge", "reflect", "wrap"])
    room = [3 if mode in ("constant", "edge") else min(min(size) - 1, 3) for size in x.shape]
    value = g.operand([], x.dtype) if mode == "constant" and g.random() < 0.5 else None
    g.node("Pad", x, [g.randint(0, most) * g.randint(0, 1) for most in room * 2], value, mode=mode)


def concat(g):
    x = g.pick()
    axis = g.randrange(x.rank)
    shapes = [[*x.shape[:axis], g.dimension(), *x.shape[axis + 1 :]] for _ in range(g.randint(1, 3))]
    parts = [x, *[x if g.random() < 0.2 else g.operand(shape, x.dtype) for shape in shapes]]
    g.node("Concat", *g.sample(parts, len(parts)), axis=axis)


def split(g):
    x, count = g.pick(), g.randint(2, 3)
    g.node("Split", x, axis=axis_of(g, x), num_outputs=count, outputs=count)


def repeat(g):
    x = g.pick(ranks=range(1, 5))
    if g.random() < 0.5:
        g.node("Tile", x, g.choices([1, 1, 2, 3], k=x.rank))
    else:
        axis = g.randint(0, x.rank)
        g.node("Expand", g.node("Unsqueeze", x, [axis]), [g.choice([2, 5, 16])] + [1] * (x.rank - axis))


def gather(g):
    x = filled(g, ranks=range(1, 5))
    axis = axis_of(g, x)
    size = min(x.shape[axis])
    indices = g.input([g.dimension() for _ in range(g.randint(0, 2))], g.choice(["int32", "int64"]))
    indices = g.node("Mod", indices, g.constant(np.array(size, indices.dtype)), fmod=1)
    g.node("Gather", x, indices, axis=axis)


def triangle(g):
    g.node("Trilu", g.pick(ranks=range(2, 6)), g.constant(np.int64(g.randint(-2, 2))), upper=g.randint(0, 1))


def reduction(g):
    op = g.choice(["ReduceSum", "ReduceSum", "ReduceMax", "ReduceMin", "ReduceMean", "ReduceL2", "ReduceLogSumExp"])
    rounds = op not in ("ReduceSum", "ReduceMax", "ReduceMin")
    x = filled(g, "f" if rounds else "iuf")
    axes = g.sample(range(x.rank), g.randint(1, x.rank)) if g.random() < 0.6 else [-1]
    reduced = g.node(op, x, axes, keepdims=(keep := g.randint(0, 1)), rounds=rounds)
    if keep and reduced in g.results and g.random() < 0.6:
        g.node(g.choice(["Sub", "Max"]), x, reduced)


def position(g):
    x = filled(g, "iuf", exact=True)
    options = {"axis": axis_of(g, x), "keepdims": g.randint(0, 1), "select_last_index": g.randint(0, 1)}
    g.node(g.choice(["ArgMax", "ArgMin"]), x, **options)


def softmax(g):
    x = g.pick("f")
    g.node(g.choice(["Softmax", "Softmax", "LogSoftmax"]), x, axis=g.choice([-1, axis_of(g, x)]), rounds=True)


def normalization(g):
    x = filled(g, "f")
    if x.rank < 3 or g.random() < 0.5:
        axis = g.choice([-1, axis_of(g, x)])
        weights = [g.operand(x.shape[axis:], x.dtype) for _ in range(2)]
        g.node("LayerNormalization", x, *weights, axis=axis, epsilon=0.125, rounds=True)
        return
    weights = [g.operand(x.shape[1:2], x.dtype) for _ in range(4)]
    if g.random() < 0.5:
        g.node("InstanceNormalization", x, *weights[:2], epsilon=0.125, rounds=True)
    else:
        g.node("BatchNormalization", x, *weights, epsilon=2.0, rounds=True)


def matmul(g):
    x = filled(g, "if")
    batch = [g.choice([size, fixed(1)]) for size in x.shape[:-2]] if g.random() < 0.4 else []
    if x.rank > 1 and g.random() < 0.25:
        g.node("MatMul", g.operand([*batch, g.dimension(), x.shape[-2]], x.dtype), x)
    elif x.rank > 1 and g.random() < 0.2:
        g.node("MatMul", x, g.node("Transpose", x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2]))
    else:
        g.node("MatMul", x, g.operand([*batch, x.shape[-1], g.dimension()], x.dtype))


def attention(g):
    q = filled(g, "f", ranks=(3, 4))
    keys = g.dimension()
    if 0 in keys or q.dtype == np.float16:
        raise Unsuitable
    scores = g.node("MatMul", q, g.input([*q.shape[:-2], q.shape[-1], keys], q.dtype))
    scores = g.node(g.choice(["Add", "Mul"]), scores, partner(g, scores))
    weights = g.node("Softmax", scores, axis=-1, rounds=True)
    g.node("MatMul", weights, g.input([*q.shape[:-2], keys, g.dimension()], q.dtype))


def window(g, x):
    """A window that fits `x`, whose pads are narrower than it."""
    kernel = g.choices([1, 2, 3, 3, 5], k=x.rank - 2) if g.random() < 0.5 else [g.choice([1, 3])] * (x.rank - 2)
    strides, dilations = (g.choices([1, 1, 1, 2, most], k=len(kernel)) for most in (3, 1))
    pads = [g.choice([taps // 2, g.randrange(taps)]) for taps in kernel * 2]
    if any(min(size) < (taps - 1) * step + 1 for size, taps, step in zip(x.shape[2:], kernel, dilations)):
        raise Unsuitable
    return {"kernel_shape": kernel, "strides": strides, "dilations": dilations, "pads": pads}


def convolution(g):
    x = filled(g, "f", ranks=(3, 4, 5))
    if not is_fixed(x.shape[1]):
        raise Unsuitable
    channels, geometry = x.shape[1][0], window(g, x)
    group = g.choice([1, channels, g.choice([n for n in range(1, channels + 1) if channels % n == 0])])
    filters = g.choice([1, 2, 3, 8, 16, 19, 32] if group < 4 else [1, 1, 2])
    op = g.choice(["Conv", "Conv", "Conv", "ConvTranspose"])
    leading = [filters * group, channels // group] if op == "Conv" else [channels, filters]
    weights = g.operand(list(map(fixed, leading + geometry["kernel_shape"])), x.dtype)
    bias = [g.operand([fixed(filters * group)], x.dtype)] * g.randint(0, 1)
    g.node(op, x, weights, *bias, group=group, rounds=True, **geometry)


def pool(g):
    x, op = filled(g, "f", ranks=(3, 4, 5)), g.choice(["MaxPool", "AveragePool", "GlobalAveragePool"])
    options = {} if op.startswith("Global") else {**window(g, x), "ceil_mode": g.randint(0, 1)}
    options |= {"count_include_pad": g.randint(0, 1)} if op == "AveragePool" else {}
    g.node(op, x, rounds=op != "MaxPool", **options)


def resize(g):
    x, mode = filled(g, "f", ranks=(4,)), g.choice(["nearest", "linear"])
    if min(x.shape[2] + x.shape[3]) < 3:
        raise Unsuitable
    scales = g.constant(np.float32([1, 1, *g.choices([0.5, 1, 2, 2, 4], k=2)]))
    g.node("Resize", x, None, scales, mode=mode, rounds=mode == "linear")


ELEMENTWISE = [unary, unary, binary, binary, binary, division, selection, conversion, rounding]
MOVEMENT = [transpose, transpose, reshape, flatten, slicing, pad, concat, split, repeat, gather, triangle, resize]
REDUCING = [reduction, reduction, position, softmax, normalization, pool, pool]
STEPS = ELEMENTWISE + MOVEMENT + REDUCING + [matmul, matmul, matmul, attention] + [convolution] * 5
