"""Layouts: the order of each stored tensor's axes in memory.

A convolution wants its input's channels last, a contraction leaves its columns last, and other results follow their
largest operand. Inputs, outputs and constants are row-major.
"""

from collections.abc import Callable, Mapping, Set
from typing import TypeAlias

from engine.ir.guards import estimate
from engine.ir.index import Atom, Var, bounds, leaves
from engine.ir.program import Program, with_body
from engine.ir.rewrite import Rewriter
from engine.ir.scalar import Load, Scalar, loads, variables
from engine.ir.tensor import Computed, Contract, Indices, Map, Opaque, Tensor, axes_of
from engine.passes.attention import attention_of
from engine.passes.fuse import Fused
from engine.passes.loops import split_loops
from engine.passes.nest import Nest
from engine.passes.product import Product, choose_columns, nest_of, product_of

Layouts: TypeAlias = Mapping[Tensor, tuple[int, ...]]
"""Axes from the slowest to the fastest, for the tensors whose layout was chosen; the rest are row-major."""

_FEW_CHANNELS = 8
WORTH_A_COPY = 1 << 23


def _channel_axis(load: Load, product: Product) -> int | None:
    """For a load through a sliding window, the axis that is summed over without sliding."""
    depth = set(product.depth)
    summed = [axis for axis, i in enumerate(load.index) if not depth.isdisjoint(leaves(i))]
    plain = [axis for axis in summed if leaves(load.index[axis]).isdisjoint(product.rows)]
    return plain[0] if len(plain) == 1 < len(summed) else None


def window_copy(window: Load, element: Callable[[Indices], Scalar]) -> Scalar:
    """The same load from a new tensor, which holds `element` at every index that the load reaches."""
    starts, ends = zip(*map(bounds, window.index))
    shape = tuple(end - start + 1 for start, end in zip(starts, ends))
    copy = Map(shape, window.tensor.dtype, element(tuple(i + start for i, start in zip(axes_of(shape), starts))))
    return copy[[i - start for i, start in zip(window.index, starts)]]


def stage_windows(program: Program) -> Program:
    """Gives a convolution a padded copy of an input whose layout is not ours to choose, or whose channels are few."""
    outputs = set(program.outputs.values())

    def rule(tensor: Tensor, _: Set[Tensor]) -> Tensor:
        if not isinstance(tensor, Contract):
            return tensor
        nest = choose_columns(split_loops(nest_of(tensor)), program.constants)
        if not nest.columns or len(windows := loads((product := product_of(nest)).left)) != 1:
            return tensor
        (window,) = windows
        source, axis = window.tensor, _channel_axis(window, product)
        if axis is None or window.children or estimate(nest.operations, typical=1) < WORTH_A_COPY:
            return tensor
        if isinstance(source, Computed) and source not in outputs and estimate(source.shape[axis]) >= _FEW_CHANNELS:
            return tensor
        copying = Rewriter()
        for load in loads(tensor.body):
            if load.tensor is source:
                copying.replace(load, window_copy(load, source.__getitem__))
        return with_body(tensor, copying(tensor.body))

    return program.rewrite(rule)


def choose_layouts(kernels: list[Fused], row_major: Set[Tensor]) -> Layouts:
    nests = [kernel.work for kernel in kernels if isinstance(kernel.work, Nest)]
    fixed = {*row_major, *[x for kernel in kernels if isinstance(kernel.work, Opaque) for x in kernel.work.operands]}
    layouts: dict[Tensor, tuple[int, ...]] = {}

    def put_last(load: Scalar, loops: Set[Atom]) -> None:
        """Unless the tensor has its layout already, or no axis of it moves with `loops`."""
        if isinstance(load, Load) and isinstance(load.tensor, Computed) and load.tensor not in fixed:
            axes = [axis for axis, i in enumerate(load.index) if not loops.isdisjoint(leaves(i))]
            order = (*[axis for axis in range(load.tensor.rank) if axis not in axes], *axes)
            if axes:
                layouts.setdefault(load.tensor, order)

    attentions = {nest: view for nest in nests if (view := attention_of(nest))}
    attended = {load.tensor for nest in attentions for load in loads(*[store.target for store in nest.stores])}
    for product in [product_of(nest) for nest in nests if nest.columns]:
        for load in loads(product.left):
            if (axis := _channel_axis(load, product)) is not None:
                put_last(load, leaves(load.index[axis]))
            elif load.tensor in attended:
                put_last(load, set(product.depth))
    keys = {load.tensor for view in attentions.values() if view.product for load in loads(view.factors[1])}
    for nest in nests:
        for target in loads(*[store.target for store in nest.stores]):
            put_last(target, set(nest.columns) or _inherited(nest, layouts, freely=target.tensor in keys))
    return layouts


def _inherited(nest: Nest, layouts: Layouts, *, freely: bool) -> set[Var]:
    """The loops that run along the fastest axis of the largest operand.

    A row-major operand is followed only `freely`, for a result that is read as well in any layout.
    """

    def fastest(tensor: Tensor) -> int:
        return layouts[tensor][-1] if tensor in layouts else tensor.rank - 1

    def is_turned(tensor: Tensor) -> bool:
        return fastest(tensor) != tensor.rank - 1

    operands = [load for load in loads(*[store.value for store in nest.stores]) if load.index]
    largest = max(operands, key=lambda load: (estimate(load.tensor.size), is_turned(load.tensor)), default=None)
    if largest is None or not (freely or is_turned(largest.tensor)):
        return set()
    return set(variables(largest.index[fastest(largest.tensor)]))
