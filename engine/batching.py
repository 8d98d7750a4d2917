"""Proves that a graph treats the rows of its inputs independently, so that requests can share a run.

The rows lie along the inputs' first dimension. Each tensor whose shape has that dimension is split into rows too, and
its definition is rewritten in terms of the row that an element is in. The rows are independent if the only use of
that row's number, or of the number of rows, is to load from the same row of another tensor.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from engine.graph.model import Graph
from engine.ir.algorithms import Scan, Sort
from engine.ir.index import Index, Size, Symbol, Var, atoms, divide, leaves, substitute, variable
from engine.ir.program import Program
from engine.ir.scalar import Load, Loaded, Reduction, Scalar, walk
from engine.ir.tensor import Computed, Input, Tensor
from engine.lowering.graph import Lowered
from engine.passes.movement import inline_movement


@dataclass(frozen=True)
class _Rows:
    """Each row owns `width` positions of `axis`: adjacent ones, or if `interleaved` every so-manyth."""

    axis: int
    width: Size
    interleaved: bool


def row_axes(graph: Graph, lowered: Lowered) -> dict[str, int | None] | str:
    """The axis that each output's rows lie along, or the reason why the rows are not independent.

    An output that is the same for all rows has None.
    """
    count, *others = {shape[0] for shape in lowered.signature.values()}
    if others:
        return "the inputs don't all start with the same dimension"
    if not isinstance(count, Symbol):
        return "the graph depends on the exact size of the first dimension"

    if isinstance(axes := _prove(graph, lowered.program, count), str):
        # Inlining proves what computed ranges hide. It isn't tried first, since it blurs indices under a concat.
        with lowered.assumptions.active():
            again = _prove(graph, inline_movement(lowered.program), count)
        return axes if isinstance(again, str) else again
    return axes


def _prove(graph: Graph, program: Program, count: Symbol) -> dict[str, int | None] | str:
    prover = _Prover(count)
    for tensor in program.tensors:
        if not prover.accepts(tensor):
            nodes = [graph.nodes[position] for position in sorted(program.origins.get(tensor, ()))]
            subject = f"{nodes[0].op} '{nodes[0].label}'" if nodes else "an input"
            return f"{subject} is not independent along '{count}'"
    rows = {name: prover.rows.get(tensor) for name, tensor in program.outputs.items()}
    for name, split in rows.items():
        if split and split.interleaved:
            return f"output '{name}' interleaves the rows of '{count}'"
    return {name: split.axis if split else None for name, split in rows.items()}


class _Prover:
    def __init__(self, count: Symbol) -> None:
        self._count = count
        self._row = Var("row", count)
        self.rows: dict[Tensor, _Rows] = {}

    def accepts(self, tensor: Tensor) -> bool:
        """Call it on sources first."""
        axes = [axis for axis, size in enumerate(tensor.shape) if self._count in leaves(size)]
        if not axes:
            if isinstance(tensor, Computed):
                return self._is_local(tensor.body, {})
            return not any(source in self.rows for source in tensor.sources)
        width, rest = divide(tensor.shape[axes[0]], self._count)
        if len(axes) > 1 or rest != 0 or not self._is_free(width):
            return False
        split = next(self._splits(tensor, axes[0], width), None)
        if split:
            self.rows[tensor] = split
        return split is not None

    def _splits(self, tensor: Tensor, axis: int, width: Size) -> Iterator[_Rows]:
        """The ways to cut the axis into rows that keep them independent."""
        if isinstance(tensor, Input):
            yield _Rows(axis, width, False)
        elif isinstance(tensor, Scan | Sort):
            if tensor.axis != axis and tensor.operands[0] in self.rows:
                yield self.rows[tensor.operands[0]]
        elif isinstance(tensor, Computed) and isinstance(var := tensor.axes[axis], Var):
            within = variable("within", width)
            for interleaved, index in ((False, self._row * width + within), (True, within * self._count + self._row)):
                if self._is_local(tensor.body, {var: index}):
                    yield _Rows(axis, width, interleaved)

    def _is_local(self, body: Scalar, at: Mapping[Var, Index]) -> bool:
        for node in walk(body):
            indices = [substitute(index, at) for index in node.indices]
            if isinstance(node, Reduction):
                indices += [axis.extent for axis in node.axes]
            if isinstance(node, Load) and (split := self.rows.get(node.tensor)):
                index = indices[split.axis]
                if split.interleaved:
                    indices[split.axis], row = index // self._count, index % self._count
                else:
                    row, indices[split.axis] = index // split.width, index % split.width
                if row is not self._row:
                    return False
            if not all(map(self._is_free, indices)):
                return False
        return True

    def _is_free(self, index: Index) -> bool:
        """Whether it is the same in every row, and for any number of rows. Loaded values are checked on their own."""
        return not any(
            atom in (self._row, self._count) or (isinstance(atom, Loaded) and self._count in leaves(atom.extent))
            for atom in atoms(index)
        )
