"""The geometry of a window that slides over the axes after batch and channel."""

import reprlib
from collections.abc import Sequence
from dataclasses import dataclass

from engine.ir.guards import holds, require
from engine.ir.index import Index, Size, ceil_div, maximum
from engine.ir.tensor import Indices
from engine.ops.rules import require_choice, require_sizes

AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


@dataclass(frozen=True)
class Slide:
    """A window's motion along one axis."""

    taps: Size
    stride: int
    dilation: int
    before: Size
    after: Size
    count: Size
    """How many places the window takes."""

    def source(self, place: Index, tap: Index) -> Index:
        return place * self.stride + tap * self.dilation - self.before


def sources(slides: Sequence[Slide], places: Sequence[Index], taps: Sequence[Index]) -> Indices:
    return tuple(slide.source(place, tap) for slide, place, tap in zip(slides, places, taps, strict=True))


def per_axis(name: str, values: Sequence[int] | None, count: int, least: int) -> list[int]:
    """An attribute with `count` values, each of which is `least` by default."""
    if not values:
        return [least] * count
    require(len(values) == count, f"{name} needs {count} values, and is {reprlib.repr(values)}")
    require_sizes(name, values, least)
    return list(values)


def pad_pairs(pads: Sequence[int] | None, auto_pad: str, rank: int) -> list[tuple[Size, Size]]:
    """The explicit padding before and after each axis."""
    widths = per_axis("pads", pads, 2 * rank, 0)
    explicit = require_choice("auto_pad", auto_pad, AUTO_PADS) == "NOTSET"
    require(explicit or not any(widths), f"takes pads or auto_pad, not both: {widths} and '{auto_pad}'")
    return list(zip(widths, widths[rank:]))


def shared(padding: Size, auto_pad: str) -> tuple[Size, Size]:
    """Divides padding between the two ends. Only SAME_UPPER puts an odd one at the far end."""
    half = padding // 2
    return (half, padding - half) if auto_pad == "SAME_UPPER" else (padding - half, half)


def sliding(
    sizes: Sequence[Size],
    kernel: Sequence[Size],
    *,
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> list[Slide]:
    """A window's motion over spatial `sizes`, from ONNX's attributes."""
    rank = len(sizes)
    require(len(kernel) == rank, f"the window {reprlib.repr(list(kernel))} needs a size for each of {list(sizes)}")
    require_sizes("the window's sizes", kernel, 1)
    steps = zip(per_axis("strides", strides, rank, 1), per_axis("dilations", dilations, rank, 1))
    slides = []
    for size, taps, (stride, dilation), (before, after) in zip(sizes, kernel, steps, pad_pairs(pads, auto_pad, rank)):
        span = (taps - 1) * dilation + 1
        if auto_pad.startswith("SAME"):
            count = ceil_div(size, stride)
            before, after = shared(maximum((count - 1) * stride + span - size, 0), auto_pad)
        else:
            overhang = stride - 1 if ceil_mode and auto_pad == "NOTSET" else 0
            room = before + size + after + overhang - span
            require(room >= 0, f"a window that spans {span} doesn't fit a size of {size} padded by {[before, after]}")
            count = room // stride + 1
            if ceil_mode and not holds((count - 1) * stride < before + size):
                count -= 1  # the last window may not start in the padding
        require(span * stride < 2**62, f"a window that spans {span} in strides of {stride} is too large")
        slides.append(Slide(taps, stride, dilation, before, after, count))
    return slides
