"""Attention on tensor cores, with an online softmax over blocks of keys.

Each warp keeps 16 queries' scores and sums in registers. A block's values arrive while its scores are computed, and
the next block's keys while its values are weighted.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from engine.codegen.gpu import primitives
from engine.codegen.gpu.attention_schedules import AttentionTile, attention_schedules
from engine.codegen.gpu.epilogue import Corner, Results
from engine.codegen.gpu.features import WARP
from engine.codegen.gpu.formats import LINE_BYTES, Format, format_for
from engine.codegen.gpu.group import Group
from engine.codegen.gpu.masks import last_visible_key
from engine.codegen.gpu.matrices import Output, operand
from engine.codegen.gpu.size_classes import stage_of
from engine.codegen.gpu.staging import Staging
from engine.codegen.gpu.teams import Team
from engine.codegen.gpu.warps import COLUMNS, PARTS, ROWS, Left, Sums, exchange, multiply
from engine.codegen.lanes import Register, lane
from engine.codegen.phases import fetches, slowest_first, spread
from engine.codegen.routine import Routine, Stage
from engine.dtypes import FLOAT32
from engine.ir.index import Index, ceil_div, clamp, leaves, minimum
from engine.ir.scalar import Reduction, Scalar, const, where
from engine.passes.address import Placement
from engine.passes.attention import Attention
from engine.passes.nest import Nest, trips
from engine.plan import Options, Target

_HIDDEN = const(-math.inf, FLOAT32)


def attention(nest: Nest, view: Attention, target: Target, options: Options) -> Stage:
    format = format_for([view.value, *(view.factors if view.product else ())], options)
    assert format, "attention is fused only where tensor cores may be used"
    classes = attention_schedules(view, format, target)
    return stage_of(classes, lambda tile: _Attention(nest, view, format, tile, target).write())


class _Attention:
    def __init__(self, nest: Nest, view: Attention, format: Format, tile: AttentionTile, target: Target) -> None:
        self._view, self._format, self._tile = view, format, tile
        self._output = output = Output(nest, view)
        self._last_key = last_visible_key(view)
        output.rows.sort(key=lambda var: self._last_key is None or var not in leaves(self._last_key))
        count, down = trips(output.batch), ceil_div(trips(output.rows), tile.rows)
        across = ceil_div(trips(output.columns), tile.columns)
        self._group = group = Group(target, tile.rows // ROWS * WARP, count * down * across)
        batch, y, x = group.digits(group.number, batch=count, y=down, x=across)
        self._corner = Corner(batch, (down - 1 - y) * tile.rows, x * tile.columns)  # the last queries see most keys
        self._top = group.thread // WARP * ROWS
        self._quad = Team(group, 4, start=tile.staged_bytes(format))
        group.reserve(tile.staged_bytes(format))
        self._exchange = exchange(group, tile.staged_bytes(format) + 4 * group.size)

        values = operand(view.value, output.batch, output.columns, view.keys)
        self._values = Staging(group, format, values, tile.columns, tile.keys // format.line)
        if view.product:
            query, key = view.factors
            depth = slowest_first(view.product.axes, fetches(key))
            lines = -(-tile.depth // format.line)
            self._queries = Staging(group, format, operand(query, output.batch, output.rows, depth), tile.rows, lines)
            self._keys = Staging(group, format, operand(key, output.batch, view.keys, depth), tile.keys, lines)

    def write(self) -> Routine:
        group, tile, corner = self._group, self._tile, self._corner
        sums = Sums(group, self._format, "sums", 1, tile.columns // COLUMNS)
        peaks = [group.register("peak", _HIDDEN) for _ in range(2)]
        totals = [group.register("total", const(0, FLOAT32)) for _ in range(2)]
        blocks = self._visible_blocks()
        if self._view.product:
            self._queries.fill(self._values.nbytes + self._keys.nbytes, corner.batch, lambda row: corner.top + row, 0)
            self._fetch_keys(0)
        with group.loop(
            "block", blocks, extent=ceil_div(trips(self._view.keys), tile.keys), pragma="unroll 1"
        ) as block:
            self._await()
            self._values.fill(0, corner.batch, lambda column: corner.left + column, block * tile.keys)
            scores = self._score(block)
            self._await()
            if self._view.product:
                with group.when(block + 1 < blocks):
                    self._fetch_keys(block + 1)
            for lower in range(2):
                self._exponentiate(scores, sums, lower, peaks[lower], totals[lower])
            self._weigh(scores, sums)
        self._await()
        self._finish(sums, totals)
        return group.routine("attention")

    def _visible_blocks(self) -> Index:
        keys, rows = trips(self._view.keys), self._output.rows
        if self._last_key is None:
            return ceil_div(keys, self._tile.keys)
        last_row = minimum(self._corner.top + self._tile.rows, trips(rows)) - 1
        at = Placement(spread(self._output.batch, self._corner.batch) | spread(rows, last_row))
        return ceil_div(clamp(at.index(self._last_key) + 1, 0, keys), self._tile.keys)

    def _await(self) -> None:
        group = self._group
        group.run(primitives.COMMIT_COPIES(group))
        group.run(primitives.await_copies(0)(group))
        group.barrier()

    def _key_at(self, position: Index) -> Index:
        """The key whose score is in a column. They are ordered so that scores lie where the next product wants them."""
        if self._format.name != "tf32":
            return position
        return position // COLUMNS * COLUMNS + position % 2 * 4 + position % COLUMNS // 2

    def _fetch_keys(self, block: Index) -> None:
        first = block * self._tile.keys
        self._keys.fill(self._values.nbytes, self._corner.batch, lambda position: first + self._key_at(position), 0)

    @contextmanager
    def _each(self, sums: Sums, lower: int) -> Iterator[tuple[Index, Register]]:
        """A loop over this thread's part of one of its two rows: each column, and its number."""
        group = self._group
        with group.unrolled("j", sums.wide) as j, group.unrolled("e", 2) as e:
            yield j * COLUMNS + group.thread % 4 * 2 + e, group.expression(sums.element(0, j, lower, e), FLOAT32)

    def _score(self, block: Index) -> Sums:
        group, view, tile, format = self._group, self._view, self._tile, self._format
        scores = Sums(group, self._format, "scores", 1, tile.keys // COLUMNS)
        if view.product:
            with group.loop("line", self._keys.lines) as line:
                queries = self._values.nbytes + self._keys.nbytes + line * self._queries.tile_bytes
                parts = min(PARTS, -(-tile.depth // format.depth))
                left = Left(group, format, 1, parts).load(queries + self._top * LINE_BYTES)
                multiply(group, scores, left, self._values.nbytes + line * self._keys.tile_bytes, self._exchange)
        for lower in range(2):
            row = self._corner.top + self._top + lower * 8 + group.thread % WARP // 4
            at = spread(self._output.batch, self._corner.batch)
            at |= spread(self._output.rows, group.clamped("query", row, trips(self._output.rows)))
            with self._each(scores, lower) as (column, score):
                key = block * tile.keys + self._key_at(column)
                place = Placement(at | spread(view.keys, group.clamped("key", key, trips(view.keys))))
                if view.product:
                    place.replace(view.product, score)
                group.assign(score, where(key < trips(view.keys), place(view.score), _HIDDEN))
        return scores

    def _exponentiate(self, scores: Sums, sums: Sums, lower: int, peak: Register, total: Register) -> None:
        """Turns one row's scores into weights, and shrinks what earlier blocks left to the same scale."""
        group = self._group
        best = group.register("best", group.current(peak))
        with self._each(scores, lower) as (_, score):
            group.line(f"{best.text} = fmax({best.text}, {score.text});")
        best = group.register("best", self._quad.fold(Reduction("max", (), (best,)), best))
        # While every score so far is -inf, so is the peak, and subtracting that would give NaN too soon.
        shift = group.register("shift", where(best.eq(_HIDDEN), 0, best))
        decay = group.register("decay", self._exp(group.current(peak) - shift))
        group.assign(peak, best)
        group.assign(total, group.current(total) * decay)
        with self._each(scores, lower) as (_, score):
            group.assign(score, self._exp(score - shift))
            group.assign(total, group.current(total) + group.current(score))
        with self._each(sums, lower) as (_, part):
            group.assign(part, part * decay)

    def _exp(self, x: Scalar) -> Scalar:
        return self._group.expression(primitives.EXP(self._group, self._group.value(x).text), FLOAT32)

    def _weigh(self, weights: Sums, sums: Sums) -> None:
        group, format = self._group, self._format
        with group.unrolled("line", self._values.lines) as line:
            left = Left(group, format, 1)
            with group.unrolled("part", PARTS) as part:
                j = line * PARTS + part
                if format.name == "tf32":
                    numbers = [weights.element(0, j, lower, e) for e in range(2) for lower in range(2)]
                    left.put(0, part, f"as_uint4((float4)({', '.join(numbers)}))")
                else:
                    pairs = [
                        primitives.pair(format.name)(
                            group, *[weights.element(0, 2 * j + n, lower, e) for e in range(2)]
                        )
                        for n in range(2)
                        for lower in range(2)
                    ]
                    left.put(0, part, f"(uint4)({', '.join(pairs)})")
            multiply(group, sums, left, line * self._values.tile_bytes, self._exchange)

    def _finish(self, sums: Sums, totals: list[Register]) -> None:
        group, tile = self._group, self._tile
        for lower, part in enumerate(map(group.current, totals)):
            total = group.register("total", self._quad.fold(Reduction("add", (), (part,)), part))
            scale = group.register("scale", 1 / total)
            with self._each(sums, lower) as (_, weighted):
                if self._format.is_split:
                    group.require_finite(weighted)
                is_kept = self._view.reduction.op == "attend" or total > 0
                group.assign(weighted, where(is_kept, weighted * scale, 0))
        results = Results(group, self._output, 1, tile.rows, tile.columns)
        with sums.pairs() as (row, column, pair):
            group.store(results.at(0, self._top + row, column + lane(2)), pair)
        results.store(self._corner)
