"""Attention for a query or two, as in decoding text, where lanes over queries would be nearly empty.

Each query's scores, weights and sums are ordinary rows, with lanes along whatever is contiguous.
"""

from collections.abc import Mapping

from engine.codegen.cpu.rows import write_in_place
from engine.codegen.printer import Printer
from engine.dtypes import FLOAT32
from engine.ir.guards import estimate
from engine.ir.index import Index, Size, Var, flatten
from engine.ir.scalar import Scalar, reduction
from engine.passes.address import Memory, Placement
from engine.passes.attention import Attention
from engine.passes.nest import Nest, Store, trips


def weighted_sums(
    printer: Printer, view: Attention, at: Mapping[Var, Index], columns: list[Var], items: Size
) -> tuple[Scalar, Scalar]:
    """For the query `at`: the sum of the weighted values, as a function of `columns`, and the sum of the weights."""
    count, place = trips(view.keys), Placement(at)
    rows = printer.pointer(Memory("scores", FLOAT32, 2 * items * count), write=True).name
    own = printer.view("scores", "global", FLOAT32, 2 * count, f"{rows} + group * {printer.named(2 * count).text}")
    key = flatten(view.keys, [var.extent for var in view.keys])
    score, weight = own.at(key), own.at(count + key)
    write_in_place(printer, Nest(view.keys, (Store(score, place(view.score)),)))

    total = printer.array("total", FLOAT32, 1).at(0)
    power = (score - reduction("max", view.keys, (score,))).call("exp")
    write_in_place(printer, Nest((), (Store(weight, power),)))
    write_in_place(printer, Nest((), (Store(total, reduction("add", view.keys, (weight,))),)))

    column = flatten(columns, [var.extent for var in columns])
    sums = printer.array("sums", FLOAT32, estimate(trips(columns))).at(column)
    weighted = reduction("dot", view.keys, (weight, place(view.value)))
    write_in_place(printer, Nest(view.columns, (Store(sums, weighted),)))
    return sums, total
