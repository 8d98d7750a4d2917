"""Einstein summation, as a chain of contractions of two operands each."""

import re
import reprlib
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from engine.ir.guards import require, same
from engine.ir.index import Index, Size
from engine.ir.scalar import Scalar
from engine.ir.tensor import Indices, Tensor, broadcast_shapes, contract, fold
from engine.ops.registry import operator, require_supported_rank

Label = str | int
"""A letter, or for an axis under the ellipsis its place from the end."""


@dataclass(frozen=True)
class _Term:
    tensor: Tensor
    labels: Sequence[Label]

    def at(self, index: Mapping[Label, Index]) -> Scalar:
        return self.tensor.broadcast_at([index[label] for label in self.labels])


@operator("Einsum")
def einsum(*inputs: Tensor, equation: str) -> Tensor:
    left, arrow, right = equation.replace(" ", "").partition("->")
    subscripts = left.split(",")
    require(len(subscripts) == len(inputs), f"the equation has {len(subscripts)} terms for {len(inputs)} inputs")
    terms = [_Term(x, _labels(text, x.rank)) for x, text in zip(inputs, subscripts)]
    sizes = _sizes(terms)
    uses = Counter(label for term in terms for label in term.labels)
    if not arrow:
        right = "..." + "".join(sorted(label for label in uses if isinstance(label, str) and uses[label] == 1))
    spread = sum(isinstance(label, int) for label in sizes)
    output = _labels(right, len(right.replace("...", "")) + spread * ("..." in right))
    known = len(set(output)) == len(output) and sizes.keys() >= set(output)
    require(known, f"the output '{right}' must name the inputs' letters, each at most once")

    last_use = {label: position for position, term in enumerate(terms) for label in term.labels}
    result = terms[0]
    for position, term in enumerate(terms[1:], 1):
        needed = {*output, *[label for label, last in last_use.items() if last > position]}
        pair = [_summed([a], {*needed, *b.labels}, sizes) for a, b in ((result, term), (term, result))]
        result = _summed(pair, needed, sizes)
    result = _summed([result], output, sizes)
    return result.tensor.transpose([result.labels.index(label) for label in output])


def _labels(text: str, rank: int) -> list[Label]:
    shown = reprlib.repr(text)
    require(bool(re.fullmatch(r"[a-zA-Z]*(\.\.\.[a-zA-Z]*)?", text)), f"{shown} must be letters and at most one '...'")
    head, ellipsis, tail = text.partition("...")
    spread = rank - len(head) - len(tail)
    require(spread >= 0 if ellipsis else spread == 0, f"{shown} doesn't fit an input of rank {rank}")
    return [*head, *range(-spread, 0), *tail]


def _sizes(terms: Sequence[_Term]) -> dict[Label, Size]:
    """Each label's size. Between operands, a size of 1 broadcasts."""
    sizes: dict[Label, Size] = {}
    for term in terms:
        own: dict[Label, Size] = {}
        for label, size in zip(term.labels, term.tensor.shape):
            require(same(own.setdefault(label, size), size), f"'{label}' has two sizes in {list(term.tensor.shape)}")
            known = sizes.get(label, 1)
            agree = 1 in (known, size) or same(known, size) or same(size, 1) or same(known, 1)
            require(agree, f"'{label if isinstance(label, str) else '...'}' has sizes {known} and {size}")
            (sizes[label],) = broadcast_shapes((known,), (size,))
    return sizes


def _summed(terms: Sequence[_Term], needed: Collection[Label], sizes: Mapping[Label, Size]) -> _Term:
    """One term, or the product of two, summed over the labels that are not needed."""
    labels = dict.fromkeys(label for term in terms for label in term.labels)
    kept, dropped = ([label for label in labels if (label in needed) == keep] for keep in (True, False))
    require_supported_rank(len(kept))
    shape, extents = [sizes[label] for label in kept], [sizes[label] for label in dropped]

    def factor(term: _Term, index: Indices, inner: Indices) -> Scalar:
        return term.at(dict(zip(kept + dropped, index + inner)))

    if len(terms) == 1:
        return _Term(fold("add", shape, extents, lambda index, inner: factor(terms[0], index, inner)), kept)
    return _Term(contract(shape, extents, lambda i, k: (factor(terms[0], i, k), factor(terms[1], i, k))), kept)
