"""The order of a row's work, and the arithmetic of its reductions. Both families of skeleton share these."""

from collections.abc import Iterable, Mapping, Sequence

from engine.codegen.functions import multiply_add
from engine.codegen.lanes import Register
from engine.codegen.printer import Printer
from engine.ir.functions import identity
from engine.ir.guards import estimate
from engine.ir.index import Index, Var, stride, unflatten
from engine.ir.rewrite import binding
from engine.ir.scalar import Operand, Reduction, Scalar, all_of, apply, const, walk, where
from engine.passes.address import Fetch, Placement
from engine.passes.loops import without_loaded
from engine.passes.nest import Nest, Store

_FAR = 1 << 40


def next_reductions(stores: Sequence[Store]) -> list[Reduction]:
    """Reductions that can run now, in one loop."""
    found = [node for node in walk(*[store.value for store in stores]) if isinstance(node, Reduction)]
    ready = [node for node in found if not any(isinstance(inner, Reduction) for inner in walk(*node.arguments))]
    return [node for node in ready if node.axes == ready[0].axes]


def placed(stores: Iterable[Store], placement: Placement) -> list[Store]:
    return [Store(placement(store.target), placement(store.value)) for store in stores]


def replaced(stores: Iterable[Store], values: Mapping[Scalar, Scalar]) -> list[Store]:
    placement = Placement()
    for old, new in values.items():
        placement.replace(old, new)
    return placed(stores, placement)


def neutral(reduction: Reduction) -> Scalar:
    return const(identity(reduction.op, reduction.dtype), reduction.dtype)


def combine(reduction: Reduction, a: Scalar, b: Scalar) -> Scalar:
    return apply("add" if reduction.op == "dot" or reduction.attends else reduction.op, a, b)


def accumulate(
    printer: Printer, reduction: Reduction, total: Register, terms: Sequence[Scalar], counts: Iterable[Operand] = ()
) -> None:
    """Folds one step's arguments into `total`, in the lanes where all of `counts` hold."""
    counted = all_of(counts)
    terms = [where(counted, term, neutral(reduction)) for term in terms]
    before = printer.current(total)
    after = multiply_add(terms[0], terms[1], before) if reduction.op == "dot" else combine(reduction, before, terms[0])
    printer.assign(total, after)


def across_lanes(printer: Printer, reduction: Reduction, total: Scalar, width: int) -> Scalar:
    """Folds a vector's lanes into one value, always in the same order."""
    while width > 1:
        whole, width = printer.value(total, width), width // 2
        halves = [Register(f"{whole.text}.{half}", total.dtype, width, whole.depth) for half in ("lo", "hi")]
        total = combine(reduction, *halves)
    return total


def fetches(*roots: Scalar) -> list[Fetch]:
    return [node for node in walk(*roots) if isinstance(node, Fetch)]


def slowest_first(loops: Iterable[Var], accesses: Sequence[Fetch]) -> list[Var]:
    """Orders loops so that those that move least through the larger buffers are innermost."""
    largest = max((estimate(fetch.memory.size) for fetch in accesses), default=0)
    offsets = [without_loaded(fetch.offset) for fetch in accesses if 8 * estimate(fetch.memory.size) >= largest]

    def reach(var: Var) -> list[int]:
        steps = [abs(estimate(step)) for offset in offsets if (step := stride(offset, var))]
        return sorted(steps) or [_FAR]

    return sorted(loops, key=reach, reverse=True)


def in_store_order(nest: Nest, loops: Iterable[Var]) -> list[Var]:
    return slowest_first(loops, fetches(nest.stores[0].target)[-1:])


def spread(loops: Sequence[Var], position: Index) -> dict[Var, Index]:
    """The values of some loops at one position of them all, flattened."""
    return binding(loops, unflatten(position, [var.extent for var in loops]))
