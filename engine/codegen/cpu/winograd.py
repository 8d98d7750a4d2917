"""3x3 convolutions by Winograd's method, with both transforms and the epilogue in the one kernel.

A work-item transforms a block of patches, multiplies them by one panel of transformed weights after another, and
transforms each panel's products back. All that it writes on the way stays in its core's cache.
"""

import math
from collections.abc import Mapping

from engine.codegen.cpu.convolution import Convolution
from engine.codegen.cpu.registers import Prefetcher, accumulators, spill
from engine.codegen.cpu.rows import rows
from engine.codegen.cpu.tiles import Tile, cached_bytes, choose_tile
from engine.codegen.cpu.transforms import Transform
from engine.codegen.cpu.work import own_units
from engine.codegen.functions import multiply_add
from engine.codegen.lanes import Register, lane
from engine.codegen.phases import fetches, placed, spread
from engine.codegen.printer import Printer
from engine.codegen.routine import Routine, Stage
from engine.dtypes import FLOAT32
from engine.ir.guards import estimate
from engine.ir.index import Index, Size, Var, ceil_div, flatten, maximum, minimum, unflatten, variable
from engine.ir.scalar import const, variables
from engine.passes.address import Memory, Placement
from engine.passes.nest import Nest, Store, trips
from engine.plan import NOT_FINITE, Target

_ZERO = const(0, FLOAT32)


def winograd(nest: Nest, convolution: Convolution, transform: Transform, target: Target) -> list[Stage]:
    images, down, along = convolution.patches(transform)
    columns = trips(convolution.product.columns)
    tile = choose_tile(
        images * down * along, columns, FLOAT32, target, lambda x: math.inf if columns % x.columns else 0
    )
    weights, preparing = _transformed_weights(convolution, transform, tile)
    return [*rows(preparing, target), (_Winograd(nest, convolution, transform, tile, weights, target).write(),)]


def _transformed_weights(convolution: Convolution, transform: Transform, tile: Tile) -> tuple[Memory, Nest]:
    """Laid out as [panel, point, channel, column of the panel], the order in which they are read."""
    product, (down, along) = convolution.product, convolution.taps
    shape = [trips(product.columns) // tile.columns, transform.size**2, convolution.channel.extent, tile.columns]
    memory = Memory("transformed", FLOAT32, shape[0] * shape[1] * shape[2] * shape[3], True)
    panel, place = variable("panel", shape[0]), variable("place", tile.columns)
    at = spread(product.columns, panel * tile.columns + place)
    taps = [[Placement({**at, down: y, along: x})(product.right) for x in range(3)] for y in range(3)]
    points = [point for line in zip(*map(transform.of_taps, taps)) for point in transform.of_taps(line)]
    targets = [memory.at(flatten([panel, n, convolution.channel, place], shape)) for n in range(len(points))]
    return memory, Nest(tuple(variables(targets[0])), tuple(map(Store, targets, points)))


class _Winograd:
    """Points are numbered with the horizontal one first."""

    def __init__(
        self, nest: Nest, convolution: Convolution, transform: Transform, tile: Tile, weights: Memory, target: Target
    ) -> None:
        self._nest = nest
        self._convolution = convolution
        self._transform = transform
        self._tile = tile
        self._weights = weights
        self._printer = Printer(target)
        self._channels = estimate(convolution.channel.extent)
        self._points = transform.size**2
        # The extra vector keeps patches from falling into the same cache sets.
        self._input_stride = self._points * self._channels + tile.width
        self._output_stride = self._points * tile.columns + tile.width

    def write(self) -> Routine:
        tile, printer, cores = self._tile, self._printer, self._printer.target.cores
        images, down, along = self._convolution.patches(self._transform)
        count, panels = images * down * along, trips(self._convolution.product.columns) // tile.columns
        tiles, most = ceil_div(count, tile.rows), self._most_tiles()
        # With fewer blocks than cores, the cores that share a block divide its panels.
        slices = minimum(panels, ceil_div(cores, ceil_div(tiles, most)))
        teams = ceil_div(cores, slices)
        blocks = minimum(tiles, ceil_div(tiles, most * teams) * teams)
        items = minimum(cores, blocks * slices)

        size = most * tile.rows * (self._input_stride + self._output_stride)
        scratch = printer.pointer(Memory("patches", FLOAT32, cores * size), write=True).name
        check = printer.register("check", _ZERO, tile.width)
        with own_units(printer, blocks * slices, items) as unit:
            block = printer.variable("block", blocks, unit // slices)
            part = printer.variable("part", slices, unit % slices)
            top = printer.variable("top", tiles, block * tiles // blocks)
            height = printer.variable("height", most + 1, (block + 1) * tiles // blocks - top)
            first = top * tile.rows
            patches = printer.variable("patches", most * tile.rows + 1, minimum(height * tile.rows, count - first))
            inputs = printer.view("inputs", "global", FLOAT32, size, f"{scratch} + group * {size}L")
            with printer.loop("patch", height * tile.rows) as patch:
                self._transform_inputs(self._place(minimum(first + patch, count - 1)), inputs, patch)
            first_panel, last_panel = part * panels // slices, (part + 1) * panels // slices
            with printer.loop("panel", last_panel, start=first_panel, extent=panels) as panel:
                start = f"{printer.pointer(inputs).name} + {most * tile.rows * self._input_stride}"
                products = printer.view("products", "global", FLOAT32, size, start)
                self._multiply(inputs, products, panel, height, maximum(1, tiles // blocks))
                with printer.loop("patch", patches) as patch:
                    self._transform_outputs(self._place(first + patch), products, patch, panel, check)
        printer.report(NOT_FINITE, f"any({check.text} != {check.text})")
        return printer.finish("winograd", items)

    def _most_tiles(self) -> int:
        """A block's patches stay in the cache, beside the weights if those fit too."""
        weights, cached = 4 * estimate(self._weights.size), cached_bytes(self._printer.target)
        room = cached // 4 if weights <= cached else cached
        patches = max(16 * (weights > cached), room // (4 * (self._input_stride + self._output_stride)))
        return -(-patches // self._tile.rows) or 1

    def _place(self, patch: Index) -> dict[Var, Index]:
        """The image of a patch, and its first pixel."""
        convolution, printer = self._convolution, self._printer
        shape = convolution.patches(self._transform)
        patch = printer.variable("number", shape[0] * shape[1] * shape[2], patch)
        image, *corner = (printer.variable("i", *pair) for pair in zip(shape, unflatten(patch, shape)))
        pixels = {var: at * self._transform.outputs for var, at in zip(convolution.pixels, corner)}
        return spread(convolution.images, image) | pixels

    def _lines(self, count: int) -> tuple[Memory, Index]:
        """Room for a patch that has been transformed one way, and the lane that indexes it."""
        width = self._tile.width
        return self._printer.array("lines", FLOAT32, count * self._transform.size * width), lane(width)

    def _transform_inputs(self, at: Mapping[Var, Index], inputs: Memory, patch: Index) -> None:
        convolution, printer, size, width = self._convolution, self._printer, self._transform.size, self._tile.width
        (y, x), (down, along) = convolution.pixels, convolution.taps
        with printer.loop("c", self._channels // width) as c:
            lines, place = self._lines(size)
            channel = c * width + place
            with printer.loop("y", size) as row:
                pixels = [
                    Placement(
                        {**at, down: row, along: column, convolution.channel: channel},
                        [at[y] + row < y.extent + 2, at[x] + column < x.extent + 2],
                    )(convolution.product.left)
                    for column in range(size)
                ]
                for n, value in enumerate(self._transform.of_inputs(pixels)):
                    printer.store(lines.at((n * size + row) * width + place), value)
            with printer.loop("x", size) as column:
                line = [lines.at((column * size + n) * width + place) for n in range(size)]
                for n, value in enumerate(self._transform.of_inputs(line)):
                    point = column * size + n
                    printer.store(inputs.at(patch * self._input_stride + point * self._channels + channel), value)

    def _multiply(self, inputs: Memory, products: Memory, panel: Index, height: Index, turns: Size) -> None:
        tile, printer, channels = self._tile, self._printer, self._channels
        with printer.loop("point", self._points) as point, printer.loop("t", height) as turn:
            totals = accumulators(printer, tile, _ZERO)
            with printer.loop("k", channels) as k:
                start = ((panel * self._points + point) * channels + k) * tile.columns + lane(tile.width)
                rights = [self._weights.at(start + vector * tile.width) for vector in range(tile.vectors)]
                Prefetcher(tile, channels, turn, turns).step(printer, fetches(rights[0])[0], k)
                for row, registers in enumerate(totals):
                    left = inputs.at((turn * tile.rows + row) * self._input_stride + point * channels + k)
                    for right, total in zip(rights, registers):
                        printer.assign(total, multiply_add(left, right, printer.current(total)))
            corner = turn * tile.rows * self._output_stride + point * tile.columns
            spill(printer, totals, products, corner, self._output_stride)

    def _transform_outputs(
        self, at: Mapping[Var, Index], products: Memory, patch: Index, panel: Index, check: Register
    ) -> None:
        """An infinity spoils its whole patch, so `check` turns to NaN if any result is not finite."""
        transform, tile, printer, product = self._transform, self._tile, self._printer, self._convolution.product
        size, (y, x) = transform.size, self._convolution.pixels
        with printer.loop("c", tile.vectors) as c:
            lines, place = self._lines(transform.outputs)
            start = patch * self._output_stride + c * tile.width + place
            with printer.loop("x", size) as column:
                line = [products.at(start + (column * size + n) * tile.columns) for n in range(size)]
                for n, value in enumerate(transform.of_products(line)):
                    printer.store(lines.at((n * size + column) * tile.width + place), value)
            columns = spread(product.columns, panel * tile.columns + c * tile.width + place)
            with printer.loop("y", minimum(transform.outputs, y.extent - at[y])) as row:
                results = transform.of_products([lines.at((row * size + n) * tile.width + place) for n in range(size)])
                printer.assign(check, multiply_add(sum(results[1:], results[0]), _ZERO, printer.current(check)))
                where = {**at, **columns, y: printer.variable("y", y.extent, at[y] + row)}
                for n, result in enumerate(results[: x.extent] if isinstance(x.extent, int) else results):
                    with printer.when(at[x] + n < x.extent):
                        placement = Placement({**where, x: printer.variable("x", x.extent, at[x] + n)})
                        for store in placed(self._nest.stores, placement.replace(product.reduction, result)):
                            printer.store(store.target, store.value)
