"""If, Loop and Scan. Only their schemas come from here: engine/graph/bodies.py gives them their meaning."""

from engine.ir.tensor import Tensor
from engine.ops.registry import operator

CONTROL = frozenset({"If", "Loop", "Scan"})


@operator("If")
@operator("Loop")
@operator("Scan")
def control() -> Tensor:
    raise NotImplementedError("a node that holds graphs is lowered as the nodes in them")
