"""Small codes packed into words, least significant bit first."""

from engine.dtypes import UINT8, UINT32, UINT64, DType
from engine.ir.guards import require
from engine.ir.index import Index, ceil_div
from engine.ir.scalar import Scalar, const, scalar, where
from engine.ir.tensor import Indices, Tensor, fold, tabulate
from engine.ops.registry import Sizes, normal_axis, operator
from engine.ops.rules import (
    replaced,
    require_choice,
    require_shape,
    single,
)


def _grouping(bits: int | None, radix: int | None, group_size: int | None) -> tuple[list[int], int, int]:
    """The place value of each code in a group, the radix, and the bits that a group takes."""
    if bits is not None:
        require(radix is None and group_size is None, "takes either bits, or radix and group_size")
        require(1 <= bits <= 8, f"bits is {bits}, and must be from 1 to 8")
        return [1], 2**bits, bits
    radix, group_size = radix or 0, group_size or 0
    require(
        2 <= radix <= 256 and 1 <= group_size < 63 and radix**group_size < 2**63,
        f"needs bits, or a radix from 2 to 256 whose power group_size is below 2^63: they are {radix} and {group_size}",
    )
    return [radix**place for place in range(group_size)], radix, (radix**group_size - 1).bit_length()


def _shifted(value: Scalar, left: Index) -> Scalar:
    """A 64-bit value shifted left, or right for a negative distance."""
    distance = abs(scalar(left)).cast(UINT64)
    return where(distance < 64, where(left >= 0, value.call("shl", distance), value.call("shr", distance)), 0)


@operator("Pack")
def pack(
    x: Tensor, *, axis: int, bits: int | None, radix: int | None, group_size: int | None, output_type: int
) -> Tensor:
    axis = normal_axis(axis, x.rank)
    places, _, width = _grouping(bits, radix, group_size)
    words: dict[int, DType] = {UINT8.onnx: UINT8, UINT32.onnx: UINT32}
    require_choice("output_type", output_type, words)
    word_bits, count = 8 * words[output_type].itemsize, ceil_div(x.shape[axis], len(places))

    def group(index: Indices) -> Scalar:
        codes = [x[replaced(index, axis, index[axis] * len(places) + k)] for k in range(len(places))]
        return sum((code.cast(UINT64) * place for code, place in zip(codes, places)), scalar(0, UINT64))

    groups = tabulate(replaced(x.shape, axis, count), group)

    def share(index: Indices, inner: Indices) -> Scalar:
        number = index[axis] * word_bits // width + inner[0]
        return _shifted(groups[replaced(index, axis, number)], number * width - index[axis] * word_bits)

    shape = replaced(x.shape, axis, ceil_div(count * width, word_bits))
    return fold("add", shape, [word_bits // width + 2], share).cast(words[output_type])


@operator("Unpack")
def unpack(
    x: Tensor, count: Sizes, *, axis: int, bits: int | None, radix: int | None, group_size: int | None
) -> Tensor:
    axis, length = normal_axis(axis, x.rank), single("count", count)
    places, radix, width = _grouping(bits, radix, group_size)
    word_bits = 8 * x.dtype.itemsize
    require(length >= 0, f"count can't be negative: {length}")
    require_shape("X", x, replaced(x.shape, axis, ceil_div(ceil_div(length, len(places)) * width, word_bits)))

    def code(index: Indices) -> Scalar:
        start = index[axis] // len(places) * width
        group: Scalar = const(0, UINT64)
        for word in range(width // word_bits + 2):
            number = start // word_bits + word
            group |= _shifted(x[replaced(index, axis, number)].cast(UINT64), word * word_bits - start % word_bits)
        place: Scalar = const(1, UINT64)
        for k in range(1, len(places)):
            place = where(index[axis] % len(places) >= k, places[k], place)
        digits: Scalar = (group & ((1 << width) - 1)) / place
        return digits.call("rem", radix).cast(UINT8)

    return tabulate(replaced(x.shape, axis, length), code)
