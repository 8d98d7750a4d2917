"""Under the precision `float16`, stores the tensors around contractions as float16, which halves their traffic.

Those are the operands of contractions, which are rounded anyway, and their kernels' results.
Other sums, masks and coordinates, whose range or last digits matter, stay as they are.
"""

from dataclasses import replace

from engine.dtypes import FLOAT16, FLOAT32
from engine.ir.program import Program
from engine.ir.rewrite import Rewriter
from engine.ir.scalar import loads
from engine.ir.tensor import Computed, Opaque, Tensor
from engine.passes.attention import attention_of
from engine.passes.fuse import Fused
from engine.passes.nest import Nest
from engine.passes.siblings import written


class Halved(Computed):
    """A float32 tensor, as it is stored."""


def store_halves(kernels: list[Fused], program: Program) -> list[Fused]:
    wanted: set[Tensor] = set()
    fixed = {*program.outputs.values(), *program.constants}
    for work in (kernel.work for kernel in kernels):
        if isinstance(work, Opaque):
            fixed.update(work.operands)
        elif operands := _operands(work):
            wanted.update(operands, written(work))
    halved: dict[Tensor, Tensor] = {
        x: Halved(x.shape, FLOAT16, x.body) for x in wanted - fixed if isinstance(x, Computed) and x.dtype is FLOAT32
    }
    narrow = Rewriter(load=lambda tensor, index: halved.get(tensor, tensor)[index])
    return [replace(k, work=k.work.rewrite(narrow)) if isinstance(k.work, Nest) else k for k in kernels]


def _operands(nest: Nest) -> list[Tensor]:
    if view := attention_of(nest):
        return [load.tensor for load in loads(view.value, *(view.factors if view.product else ()))]
    is_product = bool(nest.columns) and nest.reductions[0].op == "dot"
    return [load.tensor for load in loads(nest.reductions[0])] if is_product else []
