"""The expression printer: one statement for each value, as a scalar or as a vector of lanes."""

from engine.codegen import access
from engine.codegen.approximations import approximated, approximation
from engine.codegen.functions import expand, spell
from engine.codegen.lane_indices import fits_lanes, in_lanes
from engine.codegen.lanes import Lane, Register, at_lane, is_gathered, lane_in, width_of
from engine.codegen.scope import Scope, Value
from engine.codegen.types import CODECS, INDEX, literal, memory_type, register_type, vector
from engine.dtypes import BOOL, INT32, INT64, UINT8, DType
from engine.ir.codes import decode, encode
from engine.ir.index import Atom, Index, atoms, stride
from engine.ir.scalar import Apply, Const, Loaded, Position, Scalar, Test
from engine.passes.address import Fetch, Placement
from engine.plan import BAD_INDEX


class Printer(Scope):
    def value(self, node: Scalar, width: int = 1) -> Value:
        """The name of `node`'s value. One that is the same in all lanes is repeated to `width`."""
        value = self._known.get(node) or self.remember(node, self._print(node))
        if width == 1 or lane_in(node.leaves):
            return value
        return Value(f"({register_type(node.dtype, width)})({'-' * (node.dtype is BOOL)}{value.text})", value.depth)

    def store(self, target: Scalar, node: Scalar) -> None:
        """Writes `node` to the element that `target` would read."""
        if not isinstance(target, Fetch):
            return  # it is never in range
        dtype, width = target.memory.dtype, width_of(target)
        if isinstance(node, Fetch) and dtype.widens_to and (node.memory.dtype, width_of(node)) == (dtype, width):
            bits = access.load(self, node)
        else:
            if isinstance(node, Apply) and node.op == "cast" and node.type is dtype and dtype.name in CODECS:
                node = node.arguments[0].cast(dtype.compute)  # encoding rounds it anyway
            bits = self._coded("encode", dtype, width, self.value(node, width))
        access.store(self, target, bits if bits.text.isidentifier() else self.name(memory_type(dtype, width), bits))

    def register(self, stem: str, initial: Scalar, width: int = 1) -> Register:
        """A variable to assign to. Until its last assignment, read it through `current`."""
        name = self.fresh(stem)
        self.line(f"{register_type(initial.dtype, width)} {name} = {self.value(initial, width).text};")
        return Register(name, initial.dtype, width, self.depth)

    def current(self, register: Register) -> Register:
        self._names["version"] += 1
        return Register(register.text, register.dtype, register.width, self.depth, self._names["version"])

    def assign(self, register: Register, node: Scalar) -> None:
        is_direct = isinstance(node, Apply) and node not in self._known and width_of(node) == register.width
        value = self._apply(node) if isinstance(node, Apply) and is_direct else self.value(node, register.width)
        self.line(f"{register.text} = {value.text};")

    def in_lane(self, node: Scalar, position: Index) -> Scalar:
        """One lane of a load, a position or a test."""
        found = lane_in(node.leaves)
        assert found
        placement = Placement({found: position})
        for atom in (atom for index in node.indices for atom in atoms(index)):
            if isinstance(atom, Loaded) and lane_in(atom.leaves):
                one = self.component(self._clamped(atom), INT64, position).text
                placement.replace_atom(atom, self.variable("at", atom.extent, one))
        return placement(node)

    def component(self, whole: Value, dtype: DType, position: Index) -> Register:
        if isinstance(position, int):
            return Register(f"{whole.text}.s{position:x}", dtype, 1, whole.depth)
        at = self.index(position)
        return Register(f"((private {register_type(dtype)}*)&{whole.text})[{at.text}]", dtype, 1, at.depth)

    def _print(self, node: Scalar) -> Value:
        width = width_of(node)
        match node:
            case Const():
                return Value(literal(node), 0)
            case Register(text, _, _, depth):
                return Value(text, depth)
            case Apply():
                value = self._apply(node)
            case Fetch(memory):
                value = self._coded("decode", memory.dtype, width, access.load(self, node))
            case Position(index) if width == 1:
                value = self.index(index)
            case Test(condition) if width == 1:
                value = self.condition(condition)
            case Position() if (narrow := self._narrowed(node)) is not node:
                value = self.value(narrow.cast(INT64))
            case Position(index):
                value = self._positions(node, index, width)
            case Test(condition):
                value = self.value(self._narrowed(Position(condition.slack)) >= 0)
            case _:
                raise AssertionError(f"the skeleton must compute a {type(node).__name__}")
        return value if value.text.isidentifier() else self.name(register_type(node.dtype, width), value)

    def _apply(self, node: Apply) -> Value:
        width = width_of(node)
        if node.op == "cast" and (narrow := self._narrowed(node.arguments[0])) is not node.arguments[0]:
            return self.value(narrow.cast(node.type), width)
        if (expanded := expand(node)) is not node:
            return self.value(expanded, width)
        if self.target.family == "cpu" and (found := approximated(node)):
            x = self.value(found[1], width)
            return Value(f"{self.helper(approximation(found[0], width, self.target))}({x.text})", x.depth)
        operands = [self.value(argument, width) for argument in node.arguments]
        texts, depth = [operand.text for operand in operands], max(operand.depth for operand in operands)
        if node.op == "round":
            return self._coded("decode", node.type, width, self._coded("encode", node.type, width, operands[0]))
        return Value(spell(node, texts, width), depth)

    def _coded(self, direction: str, dtype: DType, width: int, value: Value) -> Value:
        if dtype.is_narrow:
            held = UINT8 if direction == "decode" else dtype.compute
            x = Register(self.name(register_type(held, width), value).text, held, width, value.depth)
            coded = decode(x.cast(INT32), dtype) if direction == "decode" else encode(x, dtype).cast(UINT8)
            return self.value(coded, width)
        if dtype.name not in CODECS:
            return value
        function = self.helper(CODECS[dtype.name].functions(dtype, width)[direction])
        return Value(f"{function}({value.text})", value.depth)

    def _narrowed(self, node: Scalar) -> Scalar:
        """A long vector of positions as int32, if they fit. Anything else is left as it is."""
        width = width_of(node)
        if not (isinstance(node, Position) and width > access.UNROLLED_LANES and fits_lanes(node.index)):
            return node
        each = in_lanes(self, node.index, width)
        return Register(each.text, INT32, width, each.depth)

    def _positions(self, node: Position, index: Index, width: int) -> Value:
        step = None if is_gathered(index) else stride(index, Lane("lane", width))
        if step is None:
            return access.lane_by_lane(self, node, "long", lambda one: self.value(one))
        first, each = self.named(at_lane(index, 0)), self.named(step)
        ramp = f"({vector('long', width)})({', '.join(map(str, range(width)))})"
        return Value(f"(long){first.text} + (long){each.text} * {ramp}", max(first.depth, each.depth))

    def _atom(self, atom: Atom) -> Value:
        if not isinstance(atom, Loaded):
            return super()._atom(atom)
        return self.name(INDEX, self._clamped(atom), "at")

    def _clamped(self, atom: Loaded) -> Value:
        """A loaded index, or a vector of them, brought within range."""
        clamped = atom.value.call("max", 0).call("min", atom.extent - 1)
        value = self.value(clamped)
        if atom.checked and (is_outside := clamped.ne(atom.value)) not in self._known:
            test = self.value(is_outside)
            self.report(BAD_INDEX, f"any({test.text})" if width_of(clamped) > 1 else test.text, test.depth)
        return value
