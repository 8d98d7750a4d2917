"""Strided loads, as picks from aligned vectors. A GPU moves 16 bytes in as few steps as it moves one."""

from engine.codegen.lanes import at_lane, lane, pattern, width_of
from engine.dtypes import BOOL
from engine.ir.index import terms
from engine.ir.scalar import Scalar
from engine.passes.address import Fetch


def aligned_picks(fetch: Fetch) -> list[tuple[Scalar, int]]:
    """For each lane, a vector and the lane of it to take; or nothing, if that would save no load."""
    width, memory = width_of(fetch), fetch.memory
    distances = pattern(fetch.offset, width) if width > 1 and not fetch.guards and fetch.dtype is not BOOL else None
    if distances is None or distances == tuple(range(width)):
        return []
    first = at_lane(fetch.offset, 0)
    shift = dict(terms(first)).get((), 0)
    for size in (16 // memory.dtype.itemsize, 8 // memory.dtype.itemsize, 4 // memory.dtype.itemsize):
        if size > 1 and (first - shift) % size == 0 and memory.size % size == 0:
            places = [divmod(shift + distance, size) for distance in distances]
            picks = [(memory.at(first - shift + number * size + lane(size)), position) for number, position in places]
            return picks if len(dict(picks)) < width else []
    return []
