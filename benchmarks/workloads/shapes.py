"""MatMul and Conv at seeded random shapes, to show that the schedules weren't fitted to the models."""

from collections.abc import Iterator
from random import Random

from benchmarks.workloads.text import written
from benchmarks.workloads.workload import Workload, normal

COUNT = 10


def matmul(rows: int, inner: int, columns: int) -> Workload:
    weights = {"w": normal(inner, columns, deviation=inner**-0.5)}
    name = f"shapes/matmul-{rows}x{inner}x{columns}"
    return written(name, "y = MatMul(x, w)", {"x": normal(rows, inner)}, weights, torch=lambda x, w: x @ w)


def conv(batch: int, channels: int, filters: int, side: int, window: int, stride: int) -> Workload:
    pad = window // 2

    def torch(x, w, b):
        from torch.nn.functional import conv2d

        return conv2d(x, w, b, stride, pad)

    name = f"shapes/conv-{batch}x{channels}x{side}x{side}-f{filters}-k{window}-s{stride}"
    nodes = f"y = Conv<pads = {[pad] * 4}, strides = {[stride] * 2}>(x, w, b)"
    weights = {"w": normal(filters, channels, window, window, deviation=channels**-0.5), "b": normal(filters)}
    return written(name, nodes, {"x": normal(batch, channels, side, side)}, weights, torch=torch)


def workloads(seed: int) -> Iterator[Workload]:
    random = Random(seed)

    def size(low: int, high: int) -> int:
        """Log-uniform, and half the time a multiple of 8."""
        drawn = round(low * (high / low) ** random.random())
        return drawn if drawn < 8 or random.random() < 0.5 else drawn // 8 * 8

    for _ in range(COUNT):
        yield matmul(size(1, 4096), size(64, 4096), size(64, 4096))
    for _ in range(COUNT):
        window, stride, side = random.choice([1, 3, 3, 5]), random.choice([1, 1, 2]), size(7, 112)
        widest = 8192 // side  # As in networks, larger images have fewer channels.
        yield conv(size(1, 8), size(8, widest), size(16, widest), side, window, stride)
