"""Graphs whose time is memory traffic unless they are fused. `scale` multiplies each one's outermost size.

Each is spelt twice, in ONNX and in PyTorch, so that neither side is handed the other's export.
"""

from collections.abc import Iterator

from benchmarks.workloads.text import written
from benchmarks.workloads.workload import Workload, flags, indices, normal, pixels, positive


def elementwise(name: str, scale: int = 1) -> Workload:
    nodes = """
        a = Add(x, y)  b = Mul(a, x)  c = Sigmoid(b)  d = Sub(c, y)
        e = Relu(d)  f = Mul(e, a)  g = Tanh(f)  out = Add(g, x)
    """

    def torch(x, y):
        total = x + y
        return (((total * x).sigmoid() - y).relu() * total).tanh() + x

    return written(name, nodes, {"x": normal(2048 * scale, 2048), "y": normal(2048 * scale, 2048)}, torch=torch)


def preprocess(name: str, scale: int = 1) -> Workload:
    nodes = """
        real = Cast<to = 1>(frame)
        planes = Transpose<perm = [0, 3, 1, 2]>(real)
        small = Resize<mode = "linear">(planes, "", scales)
        centred = Sub(small, mean)
        out = Div(centred, deviation)
    """

    def torch(frame, mean, deviation):
        from torch.nn.functional import interpolate

        planes = frame.to(mean.dtype).permute(0, 3, 1, 2)
        return ((interpolate(planes, scale_factor=0.5, mode="bilinear") - mean) / deviation).contiguous()

    weights = {"mean": positive(3, 1, 1), "deviation": positive(3, 1, 1)}
    return written(name, nodes, {"frame": pixels(scale, 1080, 1920, 3)}, weights, {"scales": [1, 1, 0.5, 0.5]}, torch)


def tile_sum(name: str, scale: int = 1) -> Workload:
    nodes = """
        tiled = Tile(pattern, repeats)  gap = Sub(x, tiled)  square = Mul(gap, gap)
        out = ReduceSum<keepdims = 0>(square, last)
    """

    def torch(x, pattern):
        return (x - pattern.repeat(8 * scale, 8)).square().sum(-1)

    inputs = {"x": normal(2048 * scale, 2048), "pattern": normal(256, 256)}
    return written(name, nodes, inputs, literals={"repeats": [8 * scale, 8], "last": [-1]}, torch=torch)


def masked_softmax(name: str, scale: int = 1) -> Workload:
    nodes = "scaled = Mul(x, factor)  masked = Add(scaled, mask)  out = Softmax(masked)"

    def torch(x, mask):
        return (x * 0.125 + mask).softmax(-1)

    inputs = {"x": normal(48 * scale, 256, 256), "mask": normal(256, 256)}
    return written(name, nodes, inputs, literals={"factor": 0.125}, torch=torch)


def pairwise_l1(name: str, scale: int = 1) -> Workload:
    nodes = """
        rows = Unsqueeze(x, second)  gap = Sub(rows, y)  distance = Abs(gap)
        out = ReduceSum<keepdims = 0>(distance, last)
    """

    def torch(x, y):
        return (x[:, None] - y).abs().sum(-1)

    inputs = {"x": normal(512 * scale, 64), "y": normal(512, 64)}
    return written(name, nodes, inputs, literals={"second": [1], "last": [-1]}, torch=torch)


def residual_layer_norm(name: str, scale: int = 1) -> Workload:
    nodes = """
        total = Add(x, skip)  mean = ReduceMean(total, last)  centred = Sub(total, mean)
        square = Pow(centred, two)  variance = ReduceMean(square, last)  padded = Add(variance, epsilon)
        deviation = Sqrt(padded)  unit = Div(centred, deviation)  scaled = Mul(unit, gain)  out = Add(scaled, bias)
    """

    def torch(x, skip, gain, bias):
        from torch.nn.functional import layer_norm

        return layer_norm(x + skip, gain.shape, gain, bias)

    inputs = {"x": normal(4096 * scale, 768), "skip": normal(4096 * scale, 768)}
    weights = {"gain": positive(768), "bias": normal(768)}
    return written(name, nodes, inputs, weights, {"last": [-1], "two": 2.0, "epsilon": 1e-5}, torch)


def rms_norm(name: str, scale: int = 1) -> Workload:
    nodes = """
        square = Mul(x, x)  power = ReduceMean(square, last)  padded = Add(power, epsilon)
        root = Sqrt(padded)  unit = Div(x, root)  out = Mul(unit, gain)
    """

    def torch(x, gain):
        return x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * gain

    literals = {"last": [-1], "epsilon": 1e-6}
    return written(name, nodes, {"x": normal(1024 * scale, 4096)}, {"gain": positive(4096)}, literals, torch)


def swiglu(name: str, scale: int = 1) -> Workload:
    nodes = """
        gate, value = Split<axis = -1, num_outputs = 2>(x)
        opening = Sigmoid(gate)  silu = Mul(gate, opening)  out = Mul(silu, value)
    """

    def torch(x):
        gate, value = x.chunk(2, -1)
        return gate * gate.sigmoid() * value

    return written(name, nodes, {"x": normal(1024 * scale, 5504)}, torch=torch)


def rotary(name: str, scale: int = 1) -> Workload:
    nodes = """
        heads = Transpose<perm = [0, 2, 1, 3]>(x)
        low, high = Split<axis = -1, num_outputs = 2>(heads)
        negated = Neg(high)  turned = Concat<axis = -1>(negated, low)
        along = Mul(heads, cos)  across = Mul(turned, sin)  out = Add(along, across)
    """

    def torch(x, cos, sin):
        from torch import cat

        heads = x.transpose(1, 2)
        low, high = heads.chunk(2, -1)
        return (heads * cos + cat([-high, low], -1) * sin).contiguous()

    weights = {"cos": normal(512, 128), "sin": normal(512, 128)}
    return written(name, nodes, {"x": normal(2 * scale, 512, 32, 128)}, weights, torch=torch)


def embedding_bag(name: str, scale: int = 1) -> Workload:
    nodes = """
        rows = Gather(table, ids)  weight = Cast<to = 1>(mask)  kept = Mul(rows, weight)
        total = ReduceSum<keepdims = 0>(kept, second)  length = ReduceL2(total, second)  out = Div(total, length)
    """

    def torch(ids, mask, table):
        total = (table[ids] * mask).sum(1)
        return total / total.norm(dim=1, keepdim=True)

    inputs = {"ids": indices(128 * scale, 100, below=10_000), "mask": flags(128 * scale, 100, 1)}
    return written(name, nodes, inputs, {"table": normal(10_000, 384)}, {"second": [1]}, torch)


def cross_entropy(name: str, scale: int = 1) -> Workload:
    nodes = """
        cooled = Div(logits, temperature)  logs = LogSoftmax(cooled)
        picked = GatherElements<axis = 1>(logs, labels)  out = Neg(picked)
    """

    def torch(logits, labels):
        return -(logits / 0.7).log_softmax(-1).gather(1, labels)

    inputs = {"logits": normal(128 * scale, 32_003), "labels": indices(128 * scale, 1, below=32_003)}
    return written(name, nodes, inputs, literals={"temperature": 0.7}, torch=torch)


def standardise_columns(name: str, scale: int = 1) -> Workload:
    nodes = """
        mean = ReduceMean(x, first)  centred = Sub(x, mean)  square = Mul(centred, centred)
        variance = ReduceMean(square, first)  deviation = Sqrt(variance)
        unit = Div(centred, deviation)  out = Clip(unit, low, high)
    """

    def torch(x):
        return ((x - x.mean(0)) / x.std(0, correction=0)).clamp(-3, 3)

    literals = {"first": [0], "low": -3.0, "high": 3.0}
    return written(name, nodes, {"x": normal(10_000 * scale, 300)}, literals=literals, torch=torch)


def squeeze_gate(name: str, scale: int = 1) -> Workload:
    nodes = """
        scaled = Mul(x, gain)  shifted = Add(scaled, bias)  active = HardSwish(shifted)
        pooled = GlobalAveragePool(active)  gate = Sigmoid(pooled)  out = Mul(active, gate)
    """

    def torch(x, gain, bias):
        from torch.nn.functional import hardswish

        active = hardswish(x * gain + bias)
        return active * active.mean((2, 3), keepdim=True).sigmoid()

    weights = {"gain": positive(144, 1, 1), "bias": normal(144, 1, 1)}
    return written(name, nodes, {"x": normal(8 * scale, 144, 56, 56)}, weights, torch=torch)


def pixel_shuffle(name: str, scale: int = 1) -> Workload:
    nodes = """
        large = DepthToSpace<blocksize = 2, mode = "CRD">(x)  bounded = Clip(large, zero, one)
        levels = Mul(bounded, top)  out = Transpose<perm = [0, 2, 3, 1]>(levels)
    """

    def torch(x):
        from torch import pixel_shuffle

        return (pixel_shuffle(x, 2).clamp(0, 1) * 255).permute(0, 2, 3, 1).contiguous()

    literals = {"zero": 0.0, "one": 1.0, "top": 255.0}
    return written(name, nodes, {"x": normal(scale, 12, 360, 640)}, literals=literals, torch=torch)


def gradient_magnitude(name: str, scale: int = 1) -> Workload:
    nodes = """
        padded = Pad<mode = "edge">(x, pads)
        right = Slice(padded, right_start, right_end, axes)  below = Slice(padded, below_start, below_end, axes)
        dx = Sub(right, x)  dy = Sub(below, x)  xx = Mul(dx, dx)  yy = Mul(dy, dy)
        total = Add(xx, yy)  out = Sqrt(total)
    """

    def torch(x):
        from torch.nn.functional import pad

        padded = pad(x, (0, 1, 0, 1), mode="replicate")
        return ((padded[:, :-1, 1:] - x).square() + (padded[:, 1:, :-1] - x).square()).sqrt()

    literals = {"pads": [0, 0, 0, 0, 1, 1], "axes": [1, 2]}
    literals |= {"right_start": [0, 1], "right_end": [1080, 1921], "below_start": [1, 0], "below_end": [1081, 1920]}
    return written(name, nodes, {"x": normal(scale, 1080, 1920)}, literals=literals, torch=torch)


def box_overlap(name: str, scale: int = 1) -> Workload:
    nodes = """
        corner, size = Split<axis = -1, num_outputs = 2>(boxes)  far = Add(corner, size)
        other_corner, other_size = Split<axis = -1, num_outputs = 2>(others)  other_far = Add(other_corner, other_size)
        low = Max(corner, other_corner)  high = Min(far, other_far)  span = Sub(high, low)  sides = Relu(span)
        shared = ReduceProd<keepdims = 0>(sides, last)
        area = ReduceProd<keepdims = 0>(size, last)  other_area = ReduceProd<keepdims = 0>(other_size, last)
        both = Add(area, other_area)  either = Sub(both, shared)  out = Div(shared, either)
    """

    def torch(boxes, others):
        (corner, size), (other_corner, other_size) = boxes.chunk(2, -1), others.chunk(2, -1)
        span = (corner + size).minimum(other_corner + other_size) - corner.maximum(other_corner)
        shared = span.relu().prod(-1)
        return shared / (size.prod(-1) + other_size.prod(-1) - shared)

    inputs = {"boxes": positive(1000 * scale, 1, 4), "others": positive(1000, 4)}
    return written(name, nodes, inputs, literals={"last": [-1]}, torch=torch)


def nearest_centre(name: str, scale: int = 1) -> Workload:
    nodes = """
        gap = Sub(points, centres)  distance = ReduceSumSquare<keepdims = 0>(gap, last)
        out = ReduceMin<keepdims = 0>(distance, last)
    """

    def torch(points, centres):
        return (points - centres).square().sum(-1).amin(-1)

    inputs = {"points": normal(50_000 * scale, 1, 3)}
    return written(name, nodes, inputs, {"centres": normal(32, 3)}, {"last": [-1]}, torch)


def blend_images(name: str, scale: int = 1) -> Workload:
    nodes = """
        a = Cast<to = 1>(x)  b = Cast<to = 1>(y)  near = Mul(a, quarter)  far = Mul(b, rest)
        blend = Add(near, far)  rounded = Round(blend)  out = Cast<to = 2>(rounded)
    """

    def torch(x, y):
        return (x * 0.25 + y * 0.75).round().byte()

    inputs = {"x": pixels(scale, 1080, 1920, 3), "y": pixels(scale, 1080, 1920, 3)}
    return written(name, nodes, inputs, literals={"quarter": 0.25, "rest": 0.75}, torch=torch)


def copy(name: str) -> Workload:
    """A copy kernel, whose bandwidth is the bar for the other graphs of its size."""
    return written(name, "out = Neg(x)", {"x": normal(1 << 27)}, torch=lambda x: -x)


SAMPLES = [elementwise, preprocess, tile_sum, masked_softmax, pairwise_l1]
VARIED = [
    residual_layer_norm,
    rms_norm,
    swiglu,
    rotary,
    embedding_bag,
    cross_entropy,
    standardise_columns,
    squeeze_gate,
    pixel_shuffle,
    gradient_magnitude,
    box_overlap,
    nearest_centre,
    blend_images,
]
GIGABYTE_SCALES = {
    elementwise: 20,
    preprocess: 80,
    tile_sum: 60,
    masked_softmax: 40,
    residual_layer_norm: 27,
    swiglu: 30,
    rotary: 30,
}
"""The scales at which inputs and outputs come to about 1 GB."""


def workloads() -> Iterator[Workload]:
    for build in SAMPLES + VARIED:
        yield build(f"fusion/{build.__name__.replace('_', '-')}")
    yield copy("gigabyte/copy")
    for build, scale in GIGABYTE_SCALES.items():
        yield build(f"gigabyte/{build.__name__.replace('_', '-')}", scale)
