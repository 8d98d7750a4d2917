"""Takes divisions by a constant out of tensor-core kernels, where the branch in each would stall a warp."""

from engine.codegen.functions import multiply_add
from engine.dtypes import FLOAT32
from engine.ir.scalar import Apply, Const, Scalar, const, where
from engine.passes.address import Placement
from engine.passes.nest import Nest

_LARGEST = 2.0**60


class Reciprocals(Placement):
    """Multiplies by the reciprocal, which may change the last bit. It leaves `product` as it is."""

    def __init__(self, product: Scalar | None) -> None:
        super().__init__()
        if product:
            self.replace(product, product)

    def rebuild(self, node: Scalar) -> Scalar:
        match node := super().rebuild(node):
            case Apply("div", _, (x, Const() as divisor)) if x.dtype is FLOAT32 and 1 < abs(divisor.value) < _LARGEST:
                return self.quotient(x, divisor)
        return node

    def quotient(self, x: Scalar, divisor: Const) -> Scalar:
        return x * const(1 / divisor.value, FLOAT32)


class _Corrected(Reciprocals):
    """One step on the remainder restores the last bit, so that a whole quotient stays whole."""

    def quotient(self, x: Scalar, divisor: Const) -> Scalar:
        rough = super().quotient(x, divisor)
        remainder = multiply_add(rough, -divisor, x)
        return where(abs(remainder) > 0, multiply_add(remainder, const(1 / divisor.value, FLOAT32), rough), rough)


def without_divisions(nest: Nest, product: Scalar) -> Nest:
    return nest.rewrite(_Corrected(product))
