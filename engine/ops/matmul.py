"""Matrix products."""

from typing import Any

from engine.ir.guards import require, same
from engine.ir.index import Index
from engine.ir.scalar import Scalar
from engine.ir.tensor import Indices, Tensor, broadcast_shapes, contract
from engine.ops.elementwise import sum_of
from engine.ops.operands import as_real, broadcast_to
from engine.ops.registry import operator
from engine.ops.rules import require_rank, require_shape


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


@operator("Gemm")
def gemm_of_matrices(a: Tensor, b: Tensor, c: Tensor | None, **attributes: Any) -> Tensor:
    require_rank("A", a, 2)
    return gemm(a, b, c, **attributes)


@operator("Gemm", since=29)
def gemm(a: Tensor, b: Tensor, c: Tensor | None, *, alpha: float, beta: float, transA: int, transB: int) -> Tensor:
    require_rank("B", b, 2)
    if transA and a.rank > 1:
        a = a.transpose([*range(a.rank - 2), a.rank - 1, a.rank - 2])
    y = matmul(a, b.transpose([1, 0]) if transB else b)
    terms = [(alpha, y)]
    if c is not None and beta != 0:
        terms.append((beta, broadcast_to("C", c, y.shape)))
    if all(factor == 1 for factor, _ in terms):
        return sum_of(*[term for _, term in terms])
    return sum_of(*[as_real(term) * factor for factor, term in terms]).cast(y.dtype)


@operator("GroupedMatMul")
def grouped_matmul(x: Tensor, weights: Tensor, groups: Tensor, bias: Tensor | None, *, transB: int) -> Tensor:
    operands = f"input is {list(x.shape)}, weights is {list(weights.shape)}, group_indices is {list(groups.shape)}"
    require((x.rank, weights.rank, groups.rank) == (2, 3, 2), f"ranks must be 2, 3 and 2: {operands}")
    weights = weights.transpose([0, 2, 1]) if transB else weights
    count, depth, width = weights.shape
    require(same(x.shape[1], depth), f"inner sizes differ: {operands}")
    require(same(x.shape[0], groups.shape[0]), f"the numbers of rows differ: {operands}")
    require(count != 0 or groups.size == 0, f"there is no group to choose: {operands}")

    def group(index: Indices) -> Index:
        return groups[index[:2]].as_index(count, checked=True)

    y = contract([*groups.shape, width], [depth], lambda i, k: (x[i[0], k[0]], weights[group(i), k[0], i[2]]))
    if bias is None:
        return y
    require_shape("bias", bias, [count, width])
    return y + bias.reindex(y.shape, lambda index: [group(index), index[2]])
