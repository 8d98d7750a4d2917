"""Operators that read at positions that another tensor holds."""

from engine.dtypes import INT64
from engine.ir.guards import holds, pin, require
from engine.ir.index import Index, Size
from engine.ir.scalar import Scalar, where
from engine.ir.tensor import Indices, Tensor
from engine.ops.operands import constant_of
from engine.ops.registry import Moved, normal_axis, operator
from engine.ops.rules import replaced, require_min_rank, same_shape


def position(value: Scalar, size: Size) -> Index:
    """A loaded index, which counts from the end if it is negative. One out of range fails the run."""
    value = value.cast(INT64)
    return where(value < 0, value + size, value).as_index(size, checked=True)


def _require_elements(data: Tensor, axis: int, indices: Tensor) -> None:
    require(data.shape[axis] != 0 or indices.size == 0, f"can't index the empty axis {axis} of {list(data.shape)}")


@operator("Gather")
def gather(data: Moved, indices: Tensor, *, axis: int) -> Tensor:
    axis = normal_axis(axis, data.rank)
    _require_elements(data, axis, indices)
    size, end = data.shape[axis], axis + indices.rank
    known = constant_of(indices)

    def source(index: Indices) -> Indices:
        if known is not None and holds(known < size if known >= 0 else -known <= size):
            return (*index[:axis], known if known >= 0 else known + size, *index[end:])
        return (*index[:axis], position(indices[index[axis:end]], size), *index[end:])

    return data.reindex(replaced(data.shape, axis, *indices.shape), source)


@operator("GatherElements")
def gather_elements(data: Moved, indices: Tensor, *, axis: int) -> Tensor:
    axis = normal_axis(axis, data.rank)
    operands = f"data is {list(data.shape)}, indices is {list(indices.shape)}"
    require(indices.rank == data.rank, f"ranks differ: {operands}")
    for wanted, size in zip(replaced(indices.shape, axis), replaced(data.shape, axis)):
        require(wanted <= size, f"indices may be larger than data only on axis {axis}: {operands}")
    _require_elements(data, axis, indices)
    return data.reindex(indices.shape, lambda index: replaced(index, axis, position(indices[index], data.shape[axis])))


@operator("GatherND")
def gather_nd(data: Moved, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    require_min_rank("indices", indices, 1)
    operands = f"data is {list(data.shape)}, indices is {list(indices.shape)}, batch_dims is {batch_dims}"
    require(0 <= batch_dims < min(data.rank, indices.rank), f"batch_dims must be below both ranks: {operands}")
    require(same_shape(data.shape[:batch_dims], indices.shape[:batch_dims]), f"batch sizes differ: {operands}")
    end = batch_dims + pin(indices.shape[-1])
    require(batch_dims < end <= data.rank, f"an index must name from one to all of data's other axes: {operands}")
    for axis in range(batch_dims, end):
        _require_elements(data, axis, indices)

    def source(index: Indices) -> Indices:
        outer, inner = index[: indices.rank - 1], index[indices.rank - 1 :]
        chosen = [position(indices[*outer, k], size) for k, size in enumerate(data.shape[batch_dims:end])]
        return (*outer[:batch_dims], *chosen, *inner)

    return data.reindex(indices.shape[:-1] + data.shape[end:], source)
