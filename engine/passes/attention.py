"""Attention: a softmax whose only use is to weight a sum becomes one reduction, which never stores the scores.

The rewrite looks at the IR, so it finds the Attention operator, MatMul-Softmax-MatMul and a spelled-out softmax alike.
"""

from collections.abc import Set
from dataclasses import dataclass

from engine.dtypes import FLOAT32
from engine.ir.index import Var
from engine.ir.program import Program
from engine.ir.rewrite import definition, inline
from engine.ir.scalar import Apply, Const, Load, Reduction, Scalar, variables, walk
from engine.ir.tensor import Contract, Reduce, Tensor
from engine.passes.nest import Nest, trips

_MAX_HEAD = 256


@dataclass(frozen=True)
class Attention:
    """A nest whose `reduction` weights `value`, at (batch, key, columns), by the softmax of `score` over `keys`.

    `score` is at (batch, rows, key). It is any expression, and holds `product` unless that had to be stored.
    """

    reduction: Reduction
    score: Scalar
    value: Scalar
    product: Reduction | None
    batch: tuple[Var, ...]
    rows: tuple[Var, ...]
    columns: tuple[Var, ...]

    @property
    def keys(self) -> tuple[Var, ...]:
        return self.reduction.axes

    @property
    def factors(self) -> tuple[Scalar, Scalar]:
        """The product's query, at (batch, rows, its axes), and its key, at (batch, key, its axes)."""
        assert self.product
        a, b = self.product.arguments
        return (a, b) if a.leaves.isdisjoint(self.keys) else (b, a)


def attention_of(nest: Nest) -> Attention | None:
    reduction = next((node for node in nest.reductions if node.attends), None)
    if reduction is None:
        return None
    score, value = reduction.arguments
    product = next((node for node in walk(score) if isinstance(node, Reduction)), None)
    by_key = [value, *[x for x in (product.arguments if product else ()) if not x.leaves.isdisjoint(reduction.axes)]]
    columns = tuple(var for var in nest.outer if var in value.leaves and var not in score.leaves)
    rows = tuple(var for var in nest.outer if all(var not in x.leaves for x in by_key))
    batch = tuple(var for var in nest.outer if var not in rows + columns)
    return Attention(reduction, score, value, product, batch, rows, columns)


def is_score_product(tensor: Tensor, read: Load, keys: tuple[Var, ...]) -> bool:
    """Whether attention can compute this itself: a short product of which just one factor varies with the key."""
    if not (isinstance(tensor, Contract) and isinstance(product := inline(tensor, read.index), Reduction)):
        return False
    depth = trips(product.axes)
    varying = [x for x in product.arguments if not x.leaves.isdisjoint(keys)]
    return product.op == "dot" and len(varying) == 1 and isinstance(depth, int) and depth <= _MAX_HEAD


def rewrite_attention(program: Program) -> Program:
    def rule(tensor: Tensor, _: Set[Tensor]) -> Tensor:
        if not (isinstance(tensor, Contract) and isinstance(body := tensor.body, Reduction)):
            return tensor
        if tensor.dtype is not FLOAT32 or len(body.axes) != 1:
            return tensor
        for weights, value in (body.arguments, body.arguments[::-1]):
            if not isinstance(weights, Load):
                continue
            head = trips(set(variables(value)) - set(variables(weights)))
            if isinstance(head, int) and 1 < head <= _MAX_HEAD and (found := _softmax(weights, body.axes[0])):
                return Contract(tensor.shape, tensor.dtype, Reduction(found[0], body.axes, (found[1], value)))
        return tensor

    return program.rewrite(rule)


def _folded(node: Scalar, op: str, key: Var) -> Scalar | None:
    """What `node` is the sum or the maximum of, if it runs over the whole of `key`."""
    node = definition(node)
    if key in node.leaves or not (isinstance(node, Load) and isinstance(node.tensor, Reduce)) or node.guards:
        return None
    body = node.tensor.body
    if not isinstance(body, Reduction) or (body.op, [axis.extent for axis in body.axes]) != (op, [key.extent]):
        return None
    return definition(inline(node.tensor, node.index, {body.axes[0]: key}).operands[0])


def _softmax(weights: Scalar, key: Var) -> tuple[str, Scalar] | None:
    """The reduction that `weights` stand for, and their scores."""
    match definition(weights):
        case Apply("where", _, (test, zero, other)) if _is_zero(zero):
            match definition(test):
                case Apply("ne", _, (a, b)) if a is b is other and (found := _softmax(other, key)):
                    return "attend_or_zero", found[1]
            return None
        case Apply("div", _, (power, total)):
            pass
        case Apply("mul", _, (power, scale)):
            match definition(scale):
                case Apply("div", _, (Const() as one, total)) if one.value == 1:
                    pass
                case _:
                    return None
        case _:
            return None
    match definition(power):
        case Apply("exp", _, (shifted,)) as exponential if _folded(total, "add", key) is exponential:
            match definition(shifted):
                case Apply("sub", _, (score, peak)) if _folded(peak, "max", key) is definition(score):
                    return "attend", score
    return None


def _is_zero(node: Scalar) -> bool:
    return isinstance(node, Const) and node.value == 0
