"""NonMaxSuppression in NumPy. It is the greedy algorithm exactly, taken a block of candidates at a time."""

import numpy as np

from engine.dtypes import Array
from engine.errors import InvalidTensor
from engine.flow.selection import Charge

BLOCK = 128
"""Candidates that are compared with each other. Fewer mean more calls to NumPy, and more mean wasted pairs."""
PAIRS = 1 << 15
"""Overlaps that are computed at once, which is what fits in a core's cache."""
_CALL_ELEMENTS = 10_000
"""What one round of calls to NumPy costs, in elements."""


def non_max_suppression(
    charge: Charge,
    boxes: Array,
    scores: Array,
    max_output_boxes_per_class: Array | None = None,
    iou_threshold: Array | None = None,
    score_threshold: Array | None = None,
    *,
    center_point_box: int = 0,
) -> list[Array]:
    most = 0 if max_output_boxes_per_class is None else max_output_boxes_per_class.item()
    overlap = 0.0 if iou_threshold is None else iou_threshold.item()
    if not 0 <= overlap <= 1:
        raise InvalidTensor(f"iou_threshold must be from 0 to 1, and is {overlap}")
    selected = [np.zeros((0, 3), np.int64)]
    if most <= 0 or not scores.size:
        return selected
    charge(scores.size + boxes.size, 50 * scores.size)
    eligible = np.ones(scores.shape, bool) if score_threshold is None else scores > score_threshold.item()
    for batch in np.flatnonzero(eligible.any(axis=(1, 2))):
        corners = _corners(boxes[batch], center_point_box)
        for kind in np.flatnonzero(eligible[batch].any(axis=1)):
            candidates = _by_score(scores[batch, kind], eligible[batch, kind].nonzero()[0])
            winners = _winners(charge, corners, candidates, overlap, most)
            rows = np.empty((len(winners), 3), np.int64)
            rows[:, 0], rows[:, 1], rows[:, 2] = batch, kind, winners
            selected.append(rows)
    return [np.concatenate(selected)]


def _by_score(scores: Array, candidates: Array) -> Array:
    """Best first, ties in order and NaN last. Sorting integers that hold both keys is ten times as fast as argsort."""
    bits = np.fmin(0 - scores.take(candidates), np.inf).view(np.int32)
    ranks = bits ^ (bits >> 31 & 0x7FFFFFFF)  # negative floats' bits are in reverse order
    keys: Array = np.sort(ranks.astype(np.int64) << 32 | candidates)
    return keys & 0xFFFFFFFF


def _corners(boxes: Array, centred: int) -> Array:
    """Five rows: the two low coordinates, the two high ones, and the area."""
    a, b = np.ascontiguousarray(boxes.T).reshape(2, 2, -1)
    if centred:
        a, b = a - b / 2, a + b / 2
    corners = np.empty((5, len(boxes)), boxes.dtype)
    low, high = np.minimum(a, b, out=corners[:2]), np.maximum(a, b, out=corners[2:4])
    np.prod(high - low, axis=0, out=corners[4])
    return corners


def _clashes(a: Array, b: Array, overlap: float) -> Array:
    """Whether each box of `a` overlaps each of `b` by too much."""
    sides = np.minimum(a[2:4, :, None], b[2:4, None])
    sides -= np.maximum(a[:2, :, None], b[:2, None])
    np.maximum(sides, 0, out=sides)
    shared = sides[0] * sides[1]
    union = a[4, :, None] + b[4]
    union -= shared
    shared /= union
    return np.asarray(shared > overlap)


def _winners(charge: Charge, corners: Array, candidates: Array, overlap: float, most: int) -> Array:
    """The candidates that survive. They come best first, and ever more are looked at, only until there are enough."""
    winners = np.zeros(0, np.int64)
    waiting = np.zeros(0, np.int64)  # candidates that no winner suppresses
    seen, count = 0, len(candidates)
    while len(winners) < most and (seen < count or len(waiting)):
        if not len(waiting):
            waiting = candidates[seen : (seen := max(BLOCK, 2 * seen))]
            waiting = _clear_of(charge, corners, winners, waiting, overlap)
        block, waiting = waiting[:BLOCK], waiting[BLOCK:]
        charge(_CALL_ELEMENTS + len(block) ** 2)
        boxes = corners.take(block, axis=1)
        fresh = block[_greedy(_clashes(boxes, boxes, overlap))]
        winners = np.concatenate([winners, fresh])
        if len(winners) < most:
            waiting = _clear_of(charge, corners, fresh, waiting, overlap)
    return winners[:most]


def _clear_of(charge: Charge, corners: Array, winners: Array, candidates: Array, overlap: float) -> Array:
    """The candidates that none of these winners suppresses. Each is dropped as soon as one does."""
    done = 0
    while done < len(winners) and len(candidates):
        some = winners[done : (done := done + max(8, PAIRS // len(candidates)))]
        charge(_CALL_ELEMENTS + len(some) * len(candidates))
        clashes = _clashes(corners.take(some, axis=1), corners.take(candidates, axis=1), overlap)
        candidates = candidates[~clashes.any(axis=0)]
    return candidates


def _greedy(clashes: Array) -> list[int]:
    """Takes each box in turn unless one that was taken clashes with it. A row is one integer's bits."""
    rows = np.packbits(clashes, axis=1, bitorder="little")
    data, width = rows.tobytes(), rows.shape[1]
    taken, suppressed = [], 0
    for place in range(len(rows)):
        if not suppressed >> place & 1:
            taken.append(place)
            suppressed |= int.from_bytes(data[place * width : (place + 1) * width], "little")
    return taken
