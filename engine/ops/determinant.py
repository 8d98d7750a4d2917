"""Determinants, by Gaussian elimination with partial pivoting."""

from collections.abc import Sequence

from engine.ir.guards import require, same
from engine.ir.index import Index, product
from engine.ir.nested import recur
from engine.ir.scalar import Scalar, scalar, where
from engine.ir.tensor import Indices, Tensor, fold, tabulate
from engine.ops.registry import operator


@operator("Det")
def determinant(x: Tensor) -> Tensor:
    require(x.rank >= 2 and same(x.shape[-1], x.shape[-2]), f"needs square matrices, and X is {list(x.shape)}")
    n, dtype = x.shape[-1], x.dtype.compute
    lanes = (product(x.shape[:-2]), 1)

    def eliminate(column: Index, states: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        matrix, result = states

        def magnitude(lane: Indices, row: Indices) -> Scalar:
            return where(row[0] >= column, abs(matrix[(*lane, *row, column)]), -1)

        peak = fold("max", lanes, [n], magnitude)
        chosen = fold(
            "min",
            lanes,
            [n],
            lambda lane, row: where(magnitude(lane, row).eq(peak[lane]), scalar(row[0]), scalar(n)),
        )

        def pivot_row(lane: Indices, j: Index) -> Scalar:
            return matrix[(*lane, chosen[lane].as_index(n, checked=False), j)]

        def reduced(index: Indices) -> Scalar:
            lane, (i, j) = index[:2], index[2:]
            row = where(chosen[lane].eq(i), scalar(column), scalar(i)).as_index(n, checked=False)
            factor = where(peak[lane].eq(0), 0, matrix[(*lane, row, column)] / pivot_row(lane, column))
            return matrix[(*lane, row, j)] - factor * pivot_row(lane, j)

        def multiplied(lane: Indices) -> Scalar:
            flips = (pivot_row(lane, column) < 0).ne(chosen[lane].ne(column))
            return result[lane] * where(flips, -peak[lane], peak[lane])

        return [tabulate(matrix.shape, reduced), tabulate(lanes, multiplied)], []

    (_, result), _ = recur(n, [x.cast(dtype).reshape((*lanes, n, n)), tabulate(lanes, lambda _: 1, dtype)], eliminate)
    return result.reshape(x.shape[:-2])
