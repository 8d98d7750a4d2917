"""The work-items that share one unit of work: a single one on a CPU, and a work-group on a GPU."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from engine.codegen.cpu.work import item_count, own_units
from engine.codegen.lanes import floor_power_of_two
from engine.codegen.printer import Printer
from engine.codegen.routine import Routine
from engine.ir.index import Index, Size, ceil_div, minimum, product
from engine.ir.tensor import Tensor
from engine.plan import Target

_WARP = 32
_GROUPS_A_CORE = 8


class Team:
    def __init__(self, target: Target, wanted: int = 256) -> None:
        self.target = target
        self.printer = Printer(target)
        self.on_gpu = target.family == "gpu"
        self.size = min(ceil_power_of_two(max(wanted, _WARP)), floor_power_of_two(target.max_group_size))
        self.size = self.size if self.on_gpu else 1
        self.member = self.printer.variable("member", self.size, "get_local_id(0)")
        self.count: Size = 1
        """How many teams are launched."""

    @contextmanager
    def units(self, units: Size, operations: Size) -> Iterator[Index]:
        """A loop over this team's share of the units."""
        if self.on_gpu:
            self.count = minimum(units, _GROUPS_A_CORE * self.target.cores)
            loop = self.printer.loop("unit", units, start=self.number(), step=self.count)
        else:
            self.count = item_count(units, operations, self.target)
            loop = own_units(self.printer, units, self.count)
        with loop as unit:
            yield unit

    def number(self) -> Index:
        return self.printer.variable("team", self.count, "group")

    @contextmanager
    def each(self, stem: str, count: Size) -> Iterator[Index]:
        """A loop whose trips are dealt out among the members. All of them go round it equally often."""
        with self.printer.loop("turn", ceil_div(count, self.size)) as turn:
            own = turn * self.size + self.member
            with self.printer.when(own < count):
                yield self.printer.variable(stem, count, own)

    def sync(self) -> None:
        """Waits until every member can see what the others wrote."""
        if self.on_gpu:
            self.printer.line("barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);")

    def finish(self, title: str, local_bytes: int = 0, when: Size = 0) -> Routine:
        return self.printer.finish(title, self.count, self.size, local_bytes, when)


@dataclass(frozen=True)
class Lines:
    """A row-major tensor as [outer, length, inner], where `length` is one of its axes."""

    outer: Size
    length: Size
    inner: Size

    @classmethod
    def along(cls, tensor: Tensor, axis: int) -> "Lines":
        return cls(product(tensor.shape[:axis]), tensor.shape[axis], product(tensor.shape[axis + 1 :]))

    @property
    def count(self) -> Size:
        return self.outer * self.inner

    def offset(self, line: Index, position: Index) -> Index:
        return (line // self.inner * self.length + position) * self.inner + line % self.inner


def ceil_power_of_two(number: int) -> int:
    return 1 << (number - 1).bit_length()
