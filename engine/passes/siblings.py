"""Joins kernels that run over the same loops and share data, which gives a kernel several outputs."""

from dataclasses import replace

from engine.ir.rewrite import Rewriter
from engine.ir.scalar import Load, variables
from engine.ir.tensor import Opaque, Tensor
from engine.passes.fuse import MAX_BUFFERS, MAX_PHASES, Fused
from engine.passes.nest import Nest, Store

_MAX_SCALARS = 1024
_LOOK_BACK = 16


def written(work: Nest | Opaque) -> list[Tensor]:
    if isinstance(work, Opaque):
        return [work]
    return [store.target.tensor for store in work.stores if isinstance(store.target, Load)]


def touched(work: Nest | Opaque) -> list[Tensor]:
    """Every tensor that a kernel reads or writes."""
    if isinstance(work, Opaque):
        return list(dict.fromkeys([*work.operands, work]))
    return list(dict.fromkeys(node.tensor for node in work.scalars if isinstance(node, Load)))


def join_siblings(kernels: list[Fused], outputs: set[Tensor], constants: set[Tensor]) -> list[Fused]:
    joined: list[Fused] = []
    for kernel in kernels:
        needs = set(touched(kernel.work))
        for position in reversed(range(max(0, len(joined) - _LOOK_BACK), len(joined))):
            earlier = joined[position]
            is_related = not needs.isdisjoint(set(touched(earlier.work)) - constants)
            if is_related and (nest := _join(earlier, kernel)):
                joined[position] = Fused(nest, earlier.members + kernel.members, kernel.reason, earlier.tiled)
                break
            if not needs.isdisjoint(written(earlier.work)):
                joined.append(kernel)
                break
        else:
            joined.append(kernel)
    return _without_unread_stores(joined, outputs)


def _join(earlier: Fused, later: Fused) -> Nest | None:
    first, second = earlier.work, later.work
    if isinstance(first, Opaque) or isinstance(second, Opaque) or later.tiled:
        return None
    if (
        len(first.scalars) + len(second.scalars) > _MAX_SCALARS
        or len(first.reductions + second.reductions) > MAX_PHASES
    ):
        return None
    if len({*touched(first), *touched(second)}) > MAX_BUFFERS or (earlier.tiled and second.phases):
        return None
    if first.outer == second.outer or (not second.phases and second.outer in _full_loops(first)):
        outer = first.outer
    elif not first.phases and first.outer in _full_loops(second):
        outer = second.outer
    else:
        return None
    values = {store.target: store.value for store in first.stores}
    shared = [node for node in second.scalars if isinstance(node, Load) and node.tensor in written(first)]
    if not all(load in values for load in shared):
        return None
    forward = Rewriter()
    for load in shared:
        forward.replace(load, values[load])
    stores = tuple(Store(store.target, forward(store.value)) for store in second.stores)
    return Nest(outer, first.stores + stores)


def _full_loops(nest: Nest) -> list[tuple[object, ...]]:
    return [tuple(variables(*nest.outer, *axes)) for axes in nest.phases]


def _without_unread_stores(kernels: list[Fused], outputs: set[Tensor]) -> list[Fused]:
    wanted = set(outputs)
    kept = []
    for kernel in reversed(kernels):
        if isinstance(nest := kernel.work, Nest):
            stores = tuple(store for store, tensor in zip(nest.stores, written(nest)) if tensor in wanted)
            kernel = kernel if stores == nest.stores else replace(kernel, work=replace(nest, stores=stores))
        if not wanted.isdisjoint(written(kernel.work)):
            wanted.update(touched(kernel.work))
            kept.append(kernel)
    return kept[::-1]
