"""Finds the products that are 3x3 convolutions, and decides whether Winograd's method pays for them."""

from dataclasses import dataclass
from itertools import permutations

from engine.codegen.cpu.transforms import F2, F4, Transform
from engine.codegen.cpu.vectors import native_width
from engine.dtypes import FLOAT32
from engine.ir.guards import estimate
from engine.ir.index import Size, Var, ceil_div, stride
from engine.passes.address import Fetch
from engine.passes.nest import trips
from engine.passes.product import Product
from engine.plan import Target

_MULTIPLIES_A_WEIGHT = 18
"""What a core could have computed in the time that one weight takes to come from memory."""
_MULTIPLIES_A_TRANSFORM = 6
"""The same, for transforming one number in or out."""


@dataclass(frozen=True)
class Convolution:
    """A product that slides a 3x3 window of constant weights over an image, one pixel at a time."""

    product: Product
    images: tuple[Var, ...]
    pixels: tuple[Var, Var]
    taps: tuple[Var, Var]
    channel: Var

    def patches(self, transform: Transform) -> list[Size]:
        return [trips(self.images), *[ceil_div(var.extent, transform.outputs) for var in self.pixels]]


def as_convolution(product: Product, target: Target) -> Convolution | None:
    image, weights = product.left, product.right
    if product.reduction.op != "dot" or product.batch or len(product.depth) != 3 or image.dtype is not FLOAT32:
        return None
    if not (isinstance(image, Fetch) and isinstance(weights, Fetch) and weights.memory.constant) or image.children:
        return None

    def slides(pixel: Var, tap: Var) -> bool:
        steps = [(stride(index, pixel), stride(index, tap)) for index in image.indices]
        return tap.extent == 3 and all(a == b and a is not None for a, b in steps)

    width = native_width(target)
    for channel, *taps in permutations(product.depth):
        is_whole = [n % width == 0 and isinstance(n, int) for n in (channel.extent, trips(product.columns))]
        for y, x in permutations(product.rows, 2) if all(is_whole) and stride(image.offset, channel) == 1 else ():
            is_ordered = estimate(stride(image.offset, y) or 0) > estimate(stride(image.offset, x) or 0)
            if is_ordered and slides(y, taps[0]) and slides(x, taps[1]):
                images = tuple(var for var in product.rows if var not in (y, x))
                return Convolution(product, images, (y, x), (taps[0], taps[1]), channel)
    return None


def choose_transform(convolution: Convolution) -> Transform | None:
    """Larger patches multiply less, but have more weights to load, which one small image can't pay for."""
    inputs, outputs = estimate(convolution.channel.extent), estimate(trips(convolution.product.columns))
    height, width = (estimate(var.extent) for var in convolution.pixels)
    images = estimate(trips(convolution.images), typical=1)

    def time(transform: Transform | None) -> float:
        if transform is None:
            return 0.9 * 9 * inputs * outputs * max(images * height * width, _MULTIPLIES_A_WEIGHT)
        count = images * -(-height // transform.outputs) * -(-width // transform.outputs)
        multiplying = inputs * outputs * max(count, _MULTIPLIES_A_WEIGHT)
        return transform.size**2 * (multiplying + count * (inputs + outputs) * _MULTIPLIES_A_TRANSFORM)

    return min((None, F2, F4), key=time)
