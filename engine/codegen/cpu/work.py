"""Shares units of work among a CPU's work-items."""

from collections.abc import Iterator
from contextlib import contextmanager

from engine.codegen.printer import Printer
from engine.ir.index import Index, Size, clamp, minimum
from engine.plan import Target

_ITEMS_A_CORE = 4
_WORTH_AN_ITEM = 1 << 17
"""Operations below which waking another core costs more than it saves."""


def item_count(units: Size, operations: Size, target: Target, *, one_a_core: bool = False) -> Size:
    """Several for each core even out the load, unless each has to prepare something of its own."""
    most = target.cores * (1 if one_a_core else _ITEMS_A_CORE)
    return minimum(units, clamp(operations // _WORTH_AN_ITEM, 1, most))


@contextmanager
def own_units(printer: Printer, units: Size, items: Size) -> Iterator[Index]:
    """A loop over this work-item's run of units."""
    item = printer.variable("item", items, "group")
    with printer.loop(
        "unit", (item + 1) * units // items, start=item * units // items, extent=units, pragma="nounroll"
    ) as unit:
        yield unit
