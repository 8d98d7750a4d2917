"""Shares units of work among a CPU's work-items."""

from collections.abc import Iterator
from contextlib import contextmanager

from engine.codegen.printer import Printer
from engine.ir.index import Index, Size, clamp, minimum
from engine.plan import Target

_ITEMS_A_CORE = 4
_WORTH_AN_ITEM = 1 << 17
"""Operations below which waking another core costs more than it saves."""


def item_count(units: Size, operations: Size, target: Target) -> Size:
    return minimum(units, clamp(operations // _WORTH_AN_ITEM, 1, _ITEMS_A_CORE * target.cores))


@contextmanager
def own_units(printer: Printer, units: Size, items: Size) -> Iterator[Index]:
    """A loop over this work-item's run of units."""
    item = printer.variable("item", items, "group")
    with printer.loop("unit", (item + 1) * units // items, start=item * units // items, extent=units) as unit:
        yield unit
