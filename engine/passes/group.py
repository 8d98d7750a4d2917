"""A kernel in the making: it starts from one tensor, and takes in that tensor's producers one at a time."""

from dataclasses import dataclass, replace

from engine.ir.index import Index, Size, Var, flatten, unflatten
from engine.ir.rewrite import Rewriter, binding, inline
from engine.ir.scalar import Load, Reduction, Scalar, loads, variables
from engine.ir.tensor import Computed, Tensor
from engine.passes.nest import Nest, Store, trips


@dataclass(frozen=True)
class Read:
    """A load in a group, and the loops around it."""

    load: Load
    loops: tuple[Var, ...]
    masked: bool = False
    """Whether it may be evaluated at indices whose result a pad or a concat throws away."""
    operand: bool = False
    """Whether it feeds a tiled contraction, which reads it many times."""
    score: bool = False
    """Whether it is part of attention's scores."""


class Group:
    def __init__(self, seed: Computed, position: int, *, tiled: bool) -> None:
        self.position = position
        self.members: list[Tensor] = []
        self.reads: dict[Tensor, dict[Load, Read]] = {}
        self.domain = tuple(variables(*seed.axes))
        self.outer: tuple[Var, ...] | None = None
        """The loops that tell one row from another, once a member needs rows."""
        self.tiled = False
        self.keys: tuple[Var, ...] = ()
        """Attention's own loop, until the product of its scores has been taken in."""
        self._definitions: dict[Scalar, Scalar] = {}
        self._stored: list[Scalar] = []
        self._inner: tuple[Var, ...] = ()
        element = Load(seed, seed.axes)
        self.absorb(seed, [Read(element, self.domain)], store=True, tiled=tiled)

    def __len__(self) -> int:
        return len(self._definitions)

    @property
    def buffers(self) -> int:
        return len(self.reads) + len(self._stored)

    def evaluations(self, read: Read) -> Size:
        """How often a read runs, given that what is the same along a row is computed once for it."""
        once_a_row = self.outer is not None and set(variables(read.load)) <= set(self.outer)
        return trips(self.outer or () if once_a_row else read.loops)

    def set_rows(self, outer: tuple[Var, ...]) -> None:
        if self.outer is None:
            self.outer = outer
            self._inner = tuple(var for var in self.domain if var not in outer)

    def absorb(self, tensor: Computed, reads: list[Read], *, store: bool = False, tiled: bool = False) -> None:
        """Computes `tensor` in place of the loads in `reads`."""
        self.members.append(tensor)
        self.reads.pop(tensor, None)
        self.tiled |= tiled
        for read in reads:
            if isinstance(body := tensor.body, Reduction):
                self.set_rows(tuple(variables(read.load)))
                value = inline(tensor, read.load.index, self._loop_for(body, nested=read.score))
                self._read_reduction(value, read, tiled=tiled)
            else:
                value = inline(tensor, read.load.index)
                self._read(value, read)
            self._definitions[read.load] = value
        if store:
            self._stored.append(reads[0].load)

    def _read_reduction(self, value: Scalar, read: Read, *, tiled: bool) -> None:
        assert isinstance(value, Reduction)
        self.keys = value.axes if value.attends else ()
        for position, argument in enumerate(value.arguments):
            if value.attends and position == 0:
                self._read(argument, Read(read.load, tuple(variables(argument)), score=True))
            else:
                self._read(argument, Read(read.load, (*variables(read.load), *value.axes), operand=tiled))

    def _read(self, value: Scalar, setting: Read) -> None:
        for load in loads(value):
            self._add(replace(setting, load=load, masked=setting.masked or bool(load.guards)))

    def _add(self, read: Read) -> None:
        known = self.reads.setdefault(read.load.tensor, {})
        first = known.get(read.load, read)
        flags = {flag: getattr(first, flag) or getattr(read, flag) for flag in ("masked", "operand", "score")}
        known[read.load] = replace(first, **flags)

    def _loop_for(self, body: Reduction, *, nested: bool) -> dict[Var, Index]:
        """Runs a reduction over the row's own variables where it can, so that phases share their loads."""
        self._inner = self._inner or body.axes
        if nested or trips(self._inner) != trips(body.axes):
            return {axis: Var(f"{axis.name}r{len(self)}", axis.extent) for axis in body.axes}
        position = flatten(self._inner, [var.extent for var in self._inner])
        return binding(body.axes, unflatten(position, [axis.extent for axis in body.axes]))

    def split(self, digits: dict[Var, Index]) -> None:
        """Writes a loop variable as two, everywhere."""
        at = Rewriter(digits)

        def loops(old: tuple[Var, ...]) -> tuple[Var, ...]:
            return tuple(variables(*at.indices(old)))

        reads = [read for known in self.reads.values() for read in known.values()]
        self.reads = {}
        for read in reads:
            if isinstance(load := at(read.load), Load):
                self._add(replace(read, load=load, loops=loops(read.loops)))
        self._definitions = {at(load): at(value) for load, value in self._definitions.items()}
        self._stored = [at(load) for load in self._stored]
        self.domain, self._inner = loops(self.domain), loops(self._inner)
        self.outer = None if self.outer is None else loops(self.outer)

    def nest(self) -> Nest:
        expand = _Expansion(self._definitions)
        stores = tuple(Store(load, expand(load)) for load in self._stored)
        nest = Nest(self.domain if self.outer is None else self.outer, stores)
        is_plain = not nest.reductions and all(tuple(variables(store.target)) == self.domain for store in stores)
        return Nest(self.domain, stores) if is_plain else nest


class _Expansion(Rewriter):
    """Puts each load's definition in its place."""

    def __init__(self, definitions: dict[Scalar, Scalar]) -> None:
        super().__init__()
        self._definitions = definitions

    def rebuild(self, node: Scalar) -> Scalar:
        return self(self._definitions[node]) if node in self._definitions else super().rebuild(node)
