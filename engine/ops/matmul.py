"""Matrix products."""

from engine.ir.guards import require, same
from engine.ir.scalar import Scalar
from engine.ir.tensor import Indices, Tensor, broadcast_shapes, contract
from engine.ops.registry import operator


@operator("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    operands = f"a is {list(a.shape)}, b is {list(b.shape)}"
    require(a.rank > 0 and b.rank > 0, f"needs operands of rank 1 or more: {operands}")
    require(same(a.shape[-1], b.shape[-min(b.rank, 2)]), f"inner sizes differ: {operands}")
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.rank > 1 else ()

    def factors(index: Indices, inner: Indices) -> tuple[Scalar, Scalar]:
        left, column = index[: len(batch) + len(rows)], index[len(batch) + len(rows) :]
        return a.broadcast_at(left + inner), b.broadcast_at(index[: len(batch)] + inner + column)

    return contract(batch + rows + columns, a.shape[-1:], factors)
