"""Attention on tensor cores, with an online softmax over blocks of keys.

Each warp keeps 16 queries' scores and sums in registers. A block's values arrive while its scores are computed, and
the next block's keys while its values are weighted.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from engine.codegen.functions import multiply_add
from engine.codegen.gpu import primitives
from engine.codegen.gpu.attention_schedules import AttentionTile, attention_schedules
from engine.codegen.gpu.epilogue import Corner, Results
from engine.codegen.gpu.features import WARP
from engine.codegen.gpu.formats import LINE_BYTES, Format, format_for
from engine.codegen.gpu.group import Group
from engine.codegen.gpu.masks import last_visible_key
from engine.codegen.gpu.matrices import Output, operand
from engine.codegen.gpu.scores import HIDDEN, Scores
from engine.codegen.gpu.size_classes import stage_of
from engine.codegen.gpu.staging import Staging
from engine.codegen.gpu.teams import Team
from engine.codegen.gpu.warps import (
    COLUMNS,
    PARTS,
    ROWS,
    Left,
    Sums,
    exchange,
    multiply,
    rights_in_columns,
    rights_in_rows,
)
from engine.codegen.lanes import Register, lane
from engine.codegen.phases import fetches, slowest_first, spread
from engine.codegen.routine import Routine, Stage
from engine.dtypes import FLOAT32
from engine.ir.index import Index, Var, ceil_div, clamp, leaves, minimum
from engine.ir.scalar import Reduction, Scalar, const, where
from engine.passes.address import Placement
from engine.passes.attention import Attention
from engine.passes.nest import Nest, trips
from engine.plan import Options, Target


def attention(nest: Nest, view: Attention, target: Target, options: Options) -> Stage:
    format = format_for([view.value, *(view.factors if view.product else ())], options)
    assert format, "attention is fused only where tensor cores may be used"
    classes = attention_schedules(view, format, target)
    is_exact = format.storage is not FLOAT32 and options.precision != "float16"
    return stage_of(classes, lambda tile: _Attention(nest, view, format, tile, target).write(exact_weights=is_exact))


class _Attention:
    def __init__(self, nest: Nest, view: Attention, format: Format, tile: AttentionTile, target: Target) -> None:
        self._view, self._format, self._tile = view, format, tile
        self._output = output = Output(nest, view)
        self._last_key = last_visible_key(view)
        output.rows.sort(key=lambda var: self._last_key is None or var not in leaves(self._last_key))
        count, down = trips(output.batch), ceil_div(trips(output.rows), tile.rows)
        across = ceil_div(trips(output.columns), tile.columns)
        self._group = group = Group(target, tile.threads, count * down * across)
        batch, y, x = group.digits(group.number, batch=count, y=down, x=across)
        self._corner = Corner(batch, (down - 1 - y) * tile.rows, x * tile.columns)  # the last queries see most keys
        self._slice, y = group.digits(group.thread // WARP, slice=tile.slices, down=tile.rows // ROWS)
        self._top, self._share = y * ROWS, tile.keys // tile.slices
        self._scores = Scores(group, view, output, self._corner.batch, tile.keys, tile.staged_bytes(format))
        self._quad = Team(group, 4, start=self._scores.end)
        self._sharers = Team(group, tile.slices, tile.threads // tile.slices, self._scores.end)
        self._exchange = exchange(group, self._scores.end + 4 * group.size)

        def staging(value: Scalar, side: Sequence[Var], depth: Sequence[Var], rows: int, length: int) -> Staging:
            return Staging(group, format, operand(value, output.batch, side, depth), rows, -(-length // format.line))

        self._values = staging(view.value, view.keys, output.columns, tile.keys, tile.columns)
        if view.product:
            query, key = view.factors
            depth = slowest_first(view.product.axes, fetches(key))
            self._queries = staging(query, output.rows, depth, tile.rows, tile.depth)
            self._keys = staging(key, view.keys, depth, tile.keys, tile.depth)

    def write(self, *, exact_weights: bool) -> Routine:
        """With `exact_weights`, what rounding takes from the weights is multiplied too."""
        group, tile, corner = self._group, self._tile, self._corner
        sums = Sums(group, self._format, "sums", 1, tile.columns // COLUMNS)
        peaks = [group.register("peak", HIDDEN) for _ in range(2)]
        totals = [group.register("total", const(0, FLOAT32)) for _ in range(2)]
        blocks, most = self._visible_blocks(), ceil_div(trips(self._view.keys), tile.keys)
        if self._view.product:
            self._queries.fill(self._values.nbytes + self._keys.nbytes, corner.batch, corner.top, 0)
        self._fetch_keys(0)
        with group.loop("block", blocks, extent=most, pragma="unroll 1") as block:
            self._await()
            self._values.fill(0, corner.batch, block * tile.keys, corner.left)
            scores = self._score(block)
            self._await()
            with group.when(block + 1 < blocks):
                self._fetch_keys(block + 1)
            for lower in range(2):
                self._exponentiate(scores, sums, lower, peaks[lower], totals[lower])
            self._weigh(scores, sums)
            if exact_weights:
                for lower in range(2):
                    with self._each(scores, lower) as (_, weight):
                        group.assign(weight, weight - weight.cast(self._format.storage))
                self._weigh(scores, sums)
        self._await()
        for lower in range(2):
            self._normalise(sums, lower, group.current(peaks[lower]), group.current(totals[lower]))
        results = Results(group, self._output, tile.slices, tile.rows, tile.columns)
        group.barrier()
        with sums.pairs() as (row, column, pair):
            group.store(results.at(self._slice, self._top + row, column + lane(2)), pair)
        results.store(corner)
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

    def _fetch_keys(self, block: Index) -> None:
        if self._view.product:
            self._keys.fill(self._values.nbytes, self._corner.batch, block * self._tile.keys, 0)
        self._scores.prepare(block)

    @contextmanager
    def _each(self, sums: Sums, lower: int) -> Iterator[tuple[Index, Register]]:
        """A loop over this thread's part of one of its two rows: each column, and its number."""
        group = self._group
        with group.unrolled("j", sums.wide) as j, group.unrolled("e", 2) as e:
            yield j * COLUMNS + group.thread % 4 * 2 + e, group.expression(sums.element(0, j, lower, e), FLOAT32)

    def _score(self, block: Index) -> Sums:
        group, view, tile, format = self._group, self._view, self._tile, self._format
        scores, first = Sums(group, format, "scores", 1, self._share // COLUMNS), self._slice * self._share
        if view.product:
            with group.loop("line", self._keys.lines) as line:
                queries = self._values.nbytes + self._keys.nbytes + line * self._queries.tile_bytes
                keys = self._values.nbytes + line * self._keys.tile_bytes + first * LINE_BYTES
                left = Left(group, format, 1, min(PARTS, -(-tile.depth // format.depth)))
                left.load(queries + self._top * LINE_BYTES)
                multiply(group, scores, left, rights_in_rows(group, keys), self._exchange)
        for lower in range(2):
            row = self._corner.top + self._top + lower * 8 + group.thread % WARP // 4
            row = group.clamped("query", row, trips(self._output.rows))
            with self._each(scores, lower) as (column, score):
                group.assign(score, self._scores.at(row, block, first + column, score))
        return scores

    def _exponentiate(self, scores: Sums, sums: Sums, lower: int, peak: Register, total: Register) -> None:
        """Turns one row's scores into weights, and shrinks what earlier blocks left to the same scale."""
        group = self._group
        best = group.register("best", group.current(peak))
        with self._each(scores, lower) as (_, score):
            group.line(f"{best.text} = fmax({best.text}, {score.text});")
        peak_so_far = _folded(self._quad, "max", best)
        shift = group.register("shift", _shift(peak_so_far))
        decay = group.register("decay", self._exp(group.current(peak) - shift))
        group.assign(peak, peak_so_far)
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
        span = min(self._share, format.line)
        with group.unrolled("line", self._share // span) as line:
            left = Left(group, format, 1, span // format.depth)
            with group.unrolled("part", left.parts) as part:
                left.put(0, part, self._as_operand(weights, line * left.parts + part))
            start = (self._slice * self._share + line * span) * LINE_BYTES
            multiply(
                group, sums, left, rights_in_columns(group, format, start, self._values.tile_bytes), self._exchange
            )

    def _as_operand(self, weights: Sums, part: Index) -> str:
        """One product's sums already lie in the lanes where the next wants its left operand."""
        if self._format.name == "tf32":
            numbers = [weights.element(0, part, lower, e) for e in range(2) for lower in range(2)]
            return f"as_uint4((float4)({', '.join(numbers)}))"
        pair, places = (
            primitives.pair(self._format.name),
            [(2 * part + j, lower) for j in range(2) for lower in range(2)],
        )
        words = [pair(self._group, weights.element(0, *place, 0), weights.element(0, *place, 1)) for place in places]
        return f"(uint4)({', '.join(words)})"

    def _normalise(self, sums: Sums, lower: int, peak: Scalar, part: Scalar) -> None:
        """Scales one row's sums so that those of the warps that share it add up to the result."""
        group = self._group
        weight: Scalar = const(1, FLOAT32)
        total = _folded(self._quad, "add", part)
        if self._tile.slices > 1:
            weight = group.register("weight", self._exp(peak - _shift(_folded(self._sharers, "max", peak))))
            total = _folded(self._sharers, "add", total * weight)
        scale = group.register("scale", weight / total)
        poison = group.register("poison", const(0, FLOAT32))
        with self._each(sums, lower) as (_, weighted):
            if self._format.is_split:
                group.assign(poison, multiply_add(weighted, const(0, FLOAT32), group.current(poison)))
            group.assign(weighted, where(self._view.reduction.op == "attend" or total > 0, weighted * scale, 0))
        if self._format.is_split:
            group.require_finite(group.current(poison))


def _folded(team: Team, op: str, part: Scalar) -> Scalar:
    return team.group.register(op, team.fold(Reduction(op, (), (part,)), part))


def _shift(peak: Scalar) -> Scalar:
    """While every score so far is -inf, so is the peak, and subtracting that would give NaN too soon."""
    return where(peak.eq(HIDDEN), 0, peak)
