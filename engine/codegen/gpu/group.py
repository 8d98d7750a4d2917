"""A printer for the threads of one work-group, with the local memory that they share."""

from collections.abc import Iterator
from contextlib import contextmanager

from engine.codegen.gpu.conversions import conversion
from engine.codegen.gpu.features import EMULATED, MATRICES
from engine.codegen.gpu.strides import aligned_picks
from engine.codegen.lanes import Register, width_of
from engine.codegen.printer import Printer
from engine.codegen.routine import Routine
from engine.codegen.scope import Value
from engine.codegen.types import register_type
from engine.dtypes import FLOAT16, DType
from engine.ir.index import Index, Size, minimum, unflatten
from engine.ir.scalar import Apply, Scalar
from engine.passes.address import Fetch, Memory
from engine.plan import NOT_FINITE, Target


class Group(Printer):
    def __init__(self, target: Target, size: int, count: Size) -> None:
        super().__init__(target)
        self.size = size
        self.count = count
        self.number = self.variable("number", count, "group")
        self.thread = self.variable("thread", size, "get_local_id(0)")
        self._local_bytes = 0

    def digits(self, position: Index, **extents: Size) -> list[Index]:
        """Names the digits of a position, the slowest first."""
        values = unflatten(position, list(extents.values()))
        return [self.variable(stem, extent, value) for (stem, extent), value in zip(extents.items(), values)]

    def clamped(self, stem: str, value: Index, extent: Size) -> Index:
        """A thread that is past the end repeats the last thread's loads, so that it can keep step with its group."""
        return value if (value < extent) is True else self.variable(stem, extent, minimum(value, extent - 1))

    @contextmanager
    def unrolled(self, stem: str, count: int) -> Iterator[Index]:
        """A loop that the driver writes out, so that the private arrays that it indexes stay in registers."""
        with self.loop(stem, count, pragma="unroll 1" if EMULATED in self.target.features else "unroll") as var:
            yield var

    def expression(self, text: str, dtype: DType, width: int = 1) -> Register:
        """The value that some C has at this point."""
        return self.current(Register(text, dtype, width, self.depth))

    def local(self, stem: str, dtype: DType, size: int, start: int = 0) -> Memory:
        """A view of the group's local memory, from byte `start` on."""
        self.reserve(start + size * dtype.itemsize)
        return self.view(stem, "local", dtype, size, self.address(start))

    def reserve(self, nbytes: int) -> None:
        self._local_bytes = max(self._local_bytes, nbytes)

    def address(self, start: Index) -> str:
        """A pointer to a byte of local memory."""
        return "shared" if start == 0 else f"shared + ({self.index(start).text})"

    def let(self, type_name: str, stem: str, text: str) -> str:
        return self.name(type_name, Value(text, self.depth), stem).text

    def run(self, call: str) -> None:
        self.line(f"{call};")

    def barrier(self) -> None:
        self.line("barrier(CLK_LOCAL_MEM_FENCE);")

    def require_finite(self, node: Scalar) -> None:
        test = f"isfinite({self.value(node).text})"
        self.report(NOT_FINITE, f"!all({test})" if width_of(node) > 1 else f"!{test}")

    def _print(self, node: Scalar) -> Value:
        """Lanes that lie a few elements apart are picked out of aligned vectors, which neighbouring loads share."""
        if not (isinstance(node, Fetch) and (picks := aligned_picks(node))):
            return super()._print(node)
        parts = [self.component(self.value(vector), node.dtype, position) for vector, position in picks]
        kind = register_type(node.dtype, len(parts))
        return self.name(kind, Value(f"({kind})({', '.join(x.text for x in parts)})", max(x.depth for x in parts)))

    def _apply(self, node: Apply) -> Value:
        """A condition that is the same in all lanes stays a scalar, which a GPU keeps in one predicate."""
        width = width_of(node)
        if node.op != "where" or width == 1 or width_of(node.arguments[0]) > 1:
            return super()._apply(node)
        test, then, otherwise = (self.value(x, n) for x, n in zip(node.arguments, (1, width, width)))
        return Value(f"{test.text} ? {then.text} : {otherwise.text}", max(test.depth, then.depth, otherwise.depth))

    def _coded(self, direction: str, dtype: DType, width: int, value: Value) -> Value:
        if dtype is FLOAT16 and MATRICES in self.target.features:
            return Value(f"{self.helper(conversion(direction, width))}({value.text})", value.depth)
        return super()._coded(direction, dtype, width, value)

    def routine(self, title: str) -> Routine:
        return self.finish(title, self.count, self.size, self._local_bytes)
