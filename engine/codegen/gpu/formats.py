"""The number formats that tensor cores multiply in."""

from collections.abc import Sequence
from dataclasses import dataclass

from engine.codegen.gpu.features import EMULATED, MATRICES
from engine.dtypes import BFLOAT16, FLOAT16, FLOAT32, INT8, INT32, UINT8, DType
from engine.ir.scalar import Apply, Const, Scalar
from engine.passes.address import Fetch
from engine.plan import Options, Target

LINE_BYTES = 128
"""Operands are staged in lines of this many bytes of the depth. A line is four instructions' worth."""


@dataclass(frozen=True)
class Format:
    name: str
    storage: DType
    """Of a staged operand. Bytes keep their own signs, which are in the name."""
    is_split: bool = False
    """Each float32 is a TF32 value plus a remainder, and a second product, in bfloat16, adds the remainders' share."""

    @property
    def sums(self) -> DType:
        return FLOAT32 if self.storage.is_float else INT32

    @property
    def types(self) -> str:
        """Of the sums and the two operands, as PTX spells them."""
        return f"f32.{self.name}.{self.name}" if self.storage.is_float else f"s32.{self.name.replace('_', '.')}"

    def storage_of(self, operand: Scalar) -> DType:
        return self.storage if self.storage.is_float else operand.dtype

    @property
    def line(self) -> int:
        """The elements in a line."""
        return LINE_BYTES // self.storage.itemsize

    @property
    def depth(self) -> int:
        """The elements that one instruction sums over."""
        return self.line // 4


HALF = Format("f16", FLOAT16)
BRAIN = Format("bf16", BFLOAT16)
TF32 = Format("tf32", FLOAT32)
SPLIT = Format("tf32", FLOAT32, is_split=True)
_BYTES = {INT8: "s8", UINT8: "u8"}


def has_tensor_cores(target: Target) -> bool:
    return not target.features.isdisjoint((MATRICES, EMULATED))


def format_for(operands: Sequence[Scalar], options: Options) -> Format | None:
    """The fastest format that keeps the precision that was asked for."""
    if all(x.dtype in _BYTES for x in operands):
        return Format("_".join(_BYTES[x.dtype] for x in operands), INT8)
    if any(x.dtype is not FLOAT32 for x in operands):
        return None
    for exact in (HALF, BRAIN):
        if all(_is_exact_in(x, exact.storage) for x in operands):
            return exact
    if options.direct:
        return None
    return {"float16": HALF, "tf32": TF32, "float32": SPLIT}[options.precision]


def _is_exact_in(value: Scalar, storage: DType) -> bool:
    match value:
        case Fetch(memory):
            return memory.dtype is storage
        case Apply("where", _, (_, then, otherwise)):
            return _is_exact_in(then, storage) and _is_exact_in(otherwise, storage)
        case Apply("cast", to, _):
            return to is storage
    return isinstance(value, Const) and bool(value.value == 0)
