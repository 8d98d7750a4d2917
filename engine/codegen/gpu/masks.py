"""Finds, in the scores of attention, a causal mask that hides whole blocks of keys."""

import math

from engine.ir.index import Condition, Index, leaves, stride, substitute
from engine.ir.scalar import Apply, Const, Loaded, Scalar, Test
from engine.passes.attention import Attention


def last_visible_key(view: Attention) -> Index | None:
    """A key after which a row's scores are all -inf. It grows with at most one of the rows' loops."""
    if len(view.keys) != 1:
        return None
    for condition in _needed(view.score):
        slack, key = condition.slack, view.keys[0]
        steps = [stride(slack, var) for var in view.rows if var in leaves(slack)]
        is_plain = not any(isinstance(leaf, Loaded) for leaf in leaves(slack))
        if is_plain and stride(slack, key) == -1 and steps in ([], [1]):
            return substitute(slack, {key: 0})
    return None


def _needed(score: Scalar) -> list[Condition]:
    """Conditions without any of which the score is -inf."""
    match score:
        case Apply("add", _, terms):
            return [condition for term in terms for condition in _needed(term)]
        case Apply("where", _, (test, then, Const() as otherwise)) if otherwise.value == -math.inf:
            return _implied(test, holds=True) + _needed(then)
        case Apply("where", _, (test, Const() as then, otherwise)) if then.value == -math.inf:
            return _implied(test, holds=False) + _needed(otherwise)
    return []


def _implied(test: Scalar, *, holds: bool) -> list[Condition]:
    match test:
        case Apply("not", _, (inner,)):
            return _implied(inner, holds=not holds)
        case Apply(op, _, parts) if op == ("and" if holds else "or"):
            return [condition for part in parts for condition in _implied(part, holds=holds)]
        case Test(condition) if isinstance(truth := condition if holds else ~condition, Condition):
            return [truth]
    return []
