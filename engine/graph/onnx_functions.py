"""An ONNX model's local functions, and how large inlining them makes it."""

from collections.abc import Iterable

import onnx

from engine.errors import InvalidGraph, quoted
from engine.graph.limits import GraphLimits

_Key = tuple[str, str, str]


class Functions:
    def __init__(self, model: onnx.ModelProto, limits: GraphLimits) -> None:
        self._limits = limits
        self._by_key = {(function.domain, function.name, function.overload): function for function in model.functions}
        self._counts: dict[_Key, int | None] = {}

    def called_by(self, node: onnx.NodeProto) -> onnx.FunctionProto | None:
        return self._by_key.get(_key(node)) if self._by_key else None

    def count(self, nodes: Iterable[onnx.NodeProto], depth: int = 0) -> int:
        """The number of nodes after inlining, found without inlining. It is within the limit."""
        self._limits.check("max_nesting", depth)
        total = 0
        for node in nodes:
            total += 1 + sum(self.count(a.g.node, depth + 1) for a in node.attribute if a.HasField("g"))
            if function := self.called_by(node):
                total += self._count_body(_key(node), function, depth + 1)
            self._limits.check("max_nodes", total)
        return total

    def _count_body(self, key: _Key, function: onnx.FunctionProto, depth: int) -> int:
        if key not in self._counts:
            self._counts[key] = None
            self._counts[key] = self.count(function.node, depth)
        count = self._counts[key]
        if count is None:
            raise InvalidGraph(f"the function {quoted(function.name)} calls itself")
        return count


def _key(node: onnx.NodeProto) -> _Key:
    return node.domain, node.op_type, node.overload
