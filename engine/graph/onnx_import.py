"""Reads an ONNX model. Pointers name its parts as if it were a JSON graph: `/nodes/3`, `/inputs/x`, `/constants/w`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto

from engine.errors import MAX_PROBLEMS, InvalidGraph, InvalidTensor, Problem, UnsupportedOperator, pointer_to, quoted
from engine.graph.attributes import read_attribute
from engine.graph.builder import Builder, Check, Reading, attributes_of, trimmed_outputs, wired
from engine.graph.calls import nested_label
from engine.graph.fields import read_name, refuse
from engine.graph.limits import DEFAULT_LIMITS, GraphLimits
from engine.graph.model import DEFAULT_OPSET, Graph, Node, Subgraph
from engine.graph.onnx_functions import Functions
from engine.graph.onnx_tensors import read_constant, read_type
from engine.ops.schema import Attribute

_DEFAULT_DOMAINS = ("", "ai.onnx")
_BYTES_PER_NODE = 4096
"""A function's node is copied for each call, so a large one counts as several."""


def import_onnx(source: bytes | Path, limits: GraphLimits = DEFAULT_LIMITS, check: Check | None = None) -> Graph:
    """Only a model given by its path may have external data."""
    model = onnx.ModelProto()
    try:
        model.ParseFromString(source.read_bytes() if isinstance(source, Path) else source)
    except DecodeError:
        raise InvalidGraph("this is not an ONNX model, or it is cut short") from None
    if not model.graph.output:
        raise InvalidGraph("this is not an ONNX model, or its graph has no outputs")
    functions = Functions(model, limits)
    functions.count(model.graph.node)
    importer = _Importer(Reading(limits), functions, source.parent if isinstance(source, Path) else None)
    return importer.graph(model, check)


@dataclass(frozen=True)
class _Scope:
    """Where nodes are being read: in the model's graph, in a subgraph, or in one call of a function."""

    builder: Builder
    opset: int
    depth: int = 0
    call: Node | None = None
    names: dict[str, str | None] = field(default_factory=dict)
    """In a call, what each of the function's values is called outside it."""
    arguments: Mapping[str, tuple[AttributeProto, "_Scope"]] = field(default_factory=dict)
    """In a call, the function's attributes, each with the scope that it was written in."""

    def value(self, name: str, pointer: str) -> str | None:
        return self.required(name, pointer) if name and self.names.get(name, name) else None

    def required(self, name: str, pointer: str) -> str:
        if self.call and name not in self.names:
            self.names[name] = self.builder.reading.fresh_name()
        return (self.names[name] if self.call else read_name(name, pointer)) or refuse("a value is missing", pointer)

    def define(self, name: str, pointer: str) -> str:
        return self.builder.define(self.required(name, pointer), pointer)

    def attributes(self, node: NodeProto) -> dict[str, tuple[AttributeProto, "_Scope"]]:
        found = {
            attribute.name: self.arguments.get(attribute.ref_attr_name)
            if attribute.ref_attr_name
            else (attribute, self)
            for attribute in node.attribute
        }
        return {name: written for name, written in found.items() if written}


class _Importer:
    def __init__(self, reading: Reading, functions: Functions, folder: Path | None) -> None:
        self.reading = reading
        self.report = reading.report
        self.functions = functions
        self.folder = folder
        self.refused: dict[tuple[str, int], str] = {}

    def graph(self, model: onnx.ModelProto, check: Check | None) -> Graph:
        builder = Builder(self.reading)
        scope = _Scope(builder, _opset(model.opset_import, DEFAULT_OPSET))
        weights = {tensor.name for tensor in model.graph.initializer}
        for value in model.graph.input:
            pointer = pointer_to("inputs", value.name)
            with self.report.catching(subject=f"input {quoted(value.name)}"):
                if value.name not in weights:
                    name = scope.define(value.name, pointer)
                    builder.inputs[name] = read_type(value, self.reading.limits, pointer)
        self._read_body(model.graph, scope, "")
        self._report_unsupported()
        outputs = {}
        for position, value in enumerate(model.graph.output):
            with self.report.catching():
                outputs[read_name(value.name, f"/outputs/{position}")] = f"/outputs/{position}"
        return builder.graph(outputs, names_bind=False, check=check)

    def _report_unsupported(self) -> None:
        """One problem for each operator, however often it is used."""
        for message, (first, *others) in self.reading.unsupported.items():
            uses = f" (used by {len(others) + 1} nodes)" if others else ""
            self.report.include(UnsupportedOperator(message + uses), first.pointer, first.label)

    def _read_body(self, graph: GraphProto, scope: _Scope, pointer: str) -> None:
        if graph.sparse_initializer:
            raise UnsupportedOperator(Problem("sparse initializers are not supported", pointer))
        for tensor in graph.initializer:
            place = pointer + pointer_to("constants", tensor.name)
            try:
                name = scope.define(tensor.name, place)
                scope.builder.constants[name] = read_constant(tensor, self.folder, self.reading.limits, place)
            except (InvalidGraph, InvalidTensor) as error:
                self.report.include(error, subject=f"constant {quoted(tensor.name)}")
                if tensor.data_location == tensor.EXTERNAL:
                    self.report.refuse_if_any()  # the others would only repeat it
        for position, node in enumerate(graph.node):
            self._read_node(node, scope, f"{pointer}/nodes/{position}")

    def _read_node(self, proto: NodeProto, scope: _Scope, pointer: str) -> None:
        self.reading.charge(1 + (proto.ByteSize() // _BYTES_PER_NODE if scope.call else 0), pointer)
        node = None
        with self.report.catching():
            node = _header(proto, scope, pointer)
        if node is None:
            return
        with self.report.catching(node.label, node.title):
            if function := self.functions.called_by(proto):
                self._inline(node, function, proto, scope)
                return
            for name in filter(None, node.outputs):
                scope.builder.define(name, pointer)
            if (declared := self._declared(node)) is not None:
                attributes = self._attributes(proto, declared, scope, pointer)
                outputs = trimmed_outputs(node.op, node.opset, node.outputs)
                operands = wired(node.inputs, attributes)
                scope.builder.add_node(Node(node.op, node.opset, operands, outputs, attributes, node.name, pointer))

    def _declared(self, node: Node) -> Mapping[str, Attribute] | None:
        """The operator's attributes, or None if it is not supported."""
        key = (node.op, node.opset)
        if key not in self.refused:
            try:
                return attributes_of(*key)
            except UnsupportedOperator as error:
                foreign = "." in node.op and not node.op.startswith("fusewire.")
                reason = "is not supported: it is outside ONNX's default domain" if foreign else error
                self.refused[key] = f"{quoted(node.op)} {reason}"
                if len(self.refused) >= MAX_PROBLEMS:
                    self._report_unsupported()
        self.reading.unsupported.setdefault(self.refused[key], []).append(node)
        return None

    def _attributes(
        self, proto: NodeProto, declared: Mapping[str, Attribute], scope: _Scope, pointer: str
    ) -> dict[str, Any]:
        attributes = {}
        for name, (attribute, home) in scope.attributes(proto).items():
            place = pointer + pointer_to("attributes", name)
            if home is not scope:
                self.reading.charge(attribute.ByteSize() // _BYTES_PER_NODE, place)
            value = self._value(attribute, replace(home, depth=scope.depth) if home is not scope else home, place)
            attributes[name] = read_attribute(declared, name, value, place)
        return {name: value for name, value in attributes.items() if value is not None}

    def _value(self, attribute: AttributeProto, scope: _Scope, pointer: str) -> Any:
        match attribute.type:
            case AttributeProto.INT | AttributeProto.FLOAT | AttributeProto.INTS | AttributeProto.FLOATS:
                return onnx.helper.get_attribute_value(attribute)
            case AttributeProto.STRING:
                return attribute.s.decode(errors="replace")
            case AttributeProto.STRINGS:
                return [text.decode(errors="replace") for text in attribute.strings]
            case AttributeProto.TENSOR:
                return read_constant(attribute.t, self.folder, self.reading.limits, pointer)
            case AttributeProto.GRAPH:
                return self._subgraph(attribute.g, scope, pointer)
        kind = AttributeProto.AttributeType.Name(attribute.type).lower()
        raise UnsupportedOperator(Problem(f"has an attribute of the kind {kind}, which is not supported", pointer))

    def _subgraph(self, graph: GraphProto, outer: _Scope, pointer: str) -> Subgraph:
        scope = replace(outer, builder=Builder(self.reading, outer.depth + 1), depth=outer.depth + 1)
        weights = {tensor.name for tensor in graph.initializer}
        parameters = [scope.define(value.name, pointer) for value in graph.input if value.name not in weights]
        self._read_body(graph, scope, pointer)
        return scope.builder.subgraph(parameters, [scope.required(value.name, pointer) for value in graph.output])

    def _inline(self, call: Node, function: FunctionProto, proto: NodeProto, outer: _Scope) -> None:
        self.reading.limits.check("max_nesting", outer.depth + 1, call.pointer)
        self.reading.charge((len(function.input) + len(function.attribute_proto)) // 64, call.pointer)
        for name in filter(None, call.outputs):
            outer.builder.define(name, call.pointer)
        if len(call.inputs) > len(function.input) or len(call.outputs) > len(function.output):
            refuse(f"has at most {len(function.input)} inputs and {len(function.output)} outputs", call.pointer)
        names: dict[str, Any] = dict.fromkeys(function.input) | dict(zip(function.input, call.inputs))
        arguments = {default.name: (default, outer) for default in function.attribute_proto} | outer.attributes(proto)
        opset = _opset(function.opset_import, outer.opset)
        scope = _Scope(outer.builder, opset, outer.depth + 1, call, names, arguments)
        for node in function.node:
            self._read_node(node, scope, call.pointer)
        for inner, result in zip(function.output, call.outputs):
            if result:
                source = scope.required(inner, call.pointer)
                outer.builder.add_node(
                    Node("Identity", DEFAULT_OPSET, (source,), (result,), {}, call.label, call.pointer)
                )


def _header(proto: NodeProto, scope: _Scope, pointer: str) -> Node:
    """A node without its attributes."""
    op = read_name(proto.op_type, pointer)
    if proto.domain not in _DEFAULT_DOMAINS:
        op = f"{read_name(proto.domain, pointer)}.{op}"
    name = read_name(proto.name, pointer) if proto.name else None
    if scope.call:
        name = nested_label(scope.call.label, name or op)
    inputs = tuple([scope.value(value, pointer) for value in proto.input])
    outputs = tuple([scope.value(value, pointer) for value in proto.output])
    return Node(op, scope.opset, inputs, outputs, {}, name, pointer)


def _opset(imports: Iterable[onnx.OperatorSetIdProto], default: int) -> int:
    return next((entry.version for entry in imports if entry.domain in _DEFAULT_DOMAINS), default)
