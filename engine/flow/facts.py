"""What a compile worker finds out about a graph that is to be split, as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass

from engine.dtypes import DType
from engine.graph.model import Graph, Quantization
from engine.ir.formula import Formula, evaluate, formula
from engine.ir.index import Symbol
from engine.lowering.graph import Example, infer, signature_of
from engine.lowering.quantized import stored
from engine.lowering.survey import surveyed


@dataclass(frozen=True)
class Forecast:
    """A value's type, if its sizes come out the usual way. Kernels are made for its numbers where a run agrees."""

    dtype: DType
    shape: list[Formula]

    def shape_at(self, sizes: Mapping[str, int]) -> tuple[int, ...]:
        return tuple(max(0, evaluate(size, sizes)) for size in self.shape)


@dataclass(frozen=True)
class Facts:
    signature: dict[str, list[int | str]]
    forecasts: Mapping[str, Forecast]
    """A value whose rank only a run settles has none."""
    quantizations: Mapping[str, Quantization]
    cuts: frozenset[str]
    truths: Mapping[str, bool]


def find_facts(graph: Graph, example: Example, cuts: frozenset[str]) -> Facts:
    """`cuts` are those that lowering has met, to which the survey adds those that lie beyond them."""
    signature, _ = signature_of(graph, example)
    # The survey sees no empty input, since a body that is never entered need not suit one.
    filled = {
        name: tuple(Symbol(f"\0{name}[{axis}]") if size == 0 else size for axis, size in enumerate(shape))
        for name, shape in signature.items()
    }
    survey = surveyed(graph, filled, graph.nodes)
    if survey.report.problems:
        infer(graph)  # a fault of these sizes alone is left to the run, which may never reach it
    tensors = {name: stored(value) for name, value in survey.values.items()}
    return Facts(
        {name: [n if isinstance(n, int) else str(n) for n in shape] for name, shape in signature.items()},
        {name: Forecast(x.dtype, list(map(formula, x.shape))) for name, x in tensors.items()},
        survey.quantizations,
        cuts | survey.cuts,
        survey.truths,
    )
