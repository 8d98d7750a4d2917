"""Reads a JSON graph, given as plain Python data, and reports all of its structural problems together."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from engine.dtypes import BY_NUMPY, FLOAT64
from engine.errors import InvalidGraph, Problem, UnsupportedOperator, pointer_to, quoted
from engine.graph.attributes import read_attribute
from engine.graph.builder import Builder, Check, Reading, attributes_of, trimmed_outputs, wired
from engine.graph.calls import inline
from engine.graph.canonical import constant_of
from engine.graph.fields import field_problems, read_dtype, read_name, read_object, read_shape, refuse, whole
from engine.graph.limits import DEFAULT_LIMITS, GraphLimits
from engine.graph.model import CALL, DEFAULT_OPSET, Constant, Graph, Literal, Node, Subgraph, TensorType
from engine.graph.numbers import flattened, to_array
from engine.graph.quantization import read_quantization
from engine.graph.tensors import decode_tensor
from engine.ops.schema import NEWEST_OPSET, OLDEST_OPSET

Resolve = Callable[[str], Graph | None]
"""Finds a stored graph by its name or id. It may raise an error of its own instead of giving None."""

_GRAPH_FIELDS = ("inputs", "constants", "nodes", "opset")
_NODE_FIELDS = ("inputs", "attributes", "name", "quantization", "backend")


def parse_graph(
    document: Any, resolve: Resolve | None = None, limits: GraphLimits = DEFAULT_LIMITS, check: Check | None = None
) -> Graph:
    reader = _Reader(Builder(Reading(limits)), resolve, DEFAULT_OPSET)
    fields = reader.read_body(document, "")
    outputs: dict[str, str] = {}
    for name, pointer in reader.read_outputs(fields, ""):
        if outputs.setdefault(name, pointer) != pointer:
            reader.report.add(f"the output {quoted(name)} is listed twice", pointer)
    return reader.builder.graph(outputs, names_bind=True, check=check)


class _Reader:
    """Reads one graph or subgraph into a builder."""

    def __init__(self, builder: Builder, resolve: Resolve | None, opset: int) -> None:
        self.builder = builder
        self.report = builder.report
        self.limits = builder.reading.limits
        self.resolve = resolve
        self.opset = opset
        self.parameters: list[str] = []

    def read_body(self, document: Any, pointer: str) -> dict[str, Any]:
        fields = self._fields(document, pointer, ("outputs",), _GRAPH_FIELDS)
        nodes = self._member(fields, "nodes", list, pointer)
        self.builder.reading.charge(len(nodes), f"{pointer}/nodes")
        with self.report.catching():
            self._read_opset(whole(fields.get("opset")), f"{pointer}/opset")
        for name, declaration in self._member(fields, "inputs", dict, pointer).items():
            with self.report.catching(subject=f"input {quoted(name)}"):
                self._read_input(name, declaration, pointer + pointer_to("inputs", name))
        for name, tensor in self._member(fields, "constants", dict, pointer).items():
            place = pointer + pointer_to("constants", name)
            with self.report.catching(subject=f"constant {quoted(name)}"):
                self._define(name, place)
                self.builder.constants[name] = self._constant(tensor, place)
        for position, node in enumerate(nodes):
            self._read_node(node, f"{pointer}/nodes/{position}")
        return fields

    def read_outputs(self, fields: dict[str, Any], pointer: str) -> Iterator[tuple[str, str]]:
        if "outputs" in fields and fields["outputs"] in (None, []):
            self.report.add("a graph needs at least one output", f"{pointer}/outputs")
        for position, name in enumerate(self._member(fields, "outputs", list, pointer)):
            place = f"{pointer}/outputs/{position}"
            with self.report.catching():
                yield read_name(name, place), place

    def _fields(self, value: Any, pointer: str, required: tuple[str, ...], optional: tuple[str, ...]) -> dict[str, Any]:
        for problem in field_problems(value, pointer, required, optional):
            self.report.add(problem.message, problem.pointer)
        return value if isinstance(value, dict) else {}

    def _member(self, fields: dict[str, Any], key: str, kind: type, pointer: str) -> Any:
        """A field that holds a list or an object. A missing or faulty one reads as empty."""
        value = fields.get(key)
        if isinstance(value, kind):
            return value
        if value is not None:
            self.report.add(f"'{key}' must be {quoted(kind())}, not {quoted(value)}", f"{pointer}/{key}")
        return kind()

    def _define(self, name: Any, pointer: str) -> str:
        return self.builder.define(read_name(name, pointer), pointer)

    def _read_opset(self, opset: Any, pointer: str) -> None:
        if opset is not None and (type(opset) is not int or not OLDEST_OPSET <= opset <= NEWEST_OPSET):
            refuse(f"the opset is an integer from {OLDEST_OPSET} to {NEWEST_OPSET}, not {quoted(opset)}", pointer)
        self.opset = opset or self.opset

    def _read_input(self, name: str, declaration: Any, pointer: str) -> None:
        self.parameters.append(self._define(name, pointer))
        if self.builder.depth and declaration in (None, {}):
            return
        fields = read_object(declaration, pointer, ["dtype"], ["shape", "quantization"])
        shape = None if fields.get("shape") is None else read_shape(fields["shape"], f"{pointer}/shape", symbolic=True)
        self.limits.check("max_rank", len(shape or ()), f"{pointer}/shape")
        dtype = read_dtype(fields["dtype"], f"{pointer}/dtype")
        quantization = read_quantization(fields.get("quantization"), f"{pointer}/quantization", dtype, shape)
        if not self.builder.depth:
            self.builder.inputs[name] = TensorType(dtype, shape, quantization)

    def _constant(self, tensor: Any, pointer: str) -> Constant:
        if isinstance(tensor, np.ndarray | np.generic):
            tensor = {"dtype": tensor.dtype.name, "data": np.asarray(tensor)}
        array = decode_tensor(tensor, None, pointer)
        self.limits.check("max_rank", array.ndim, pointer)
        written = tensor.get("quantization")
        quantization = read_quantization(written, f"{pointer}/quantization", BY_NUMPY[array.dtype], array.shape)
        return constant_of(array, quantization)

    def _read_node(self, document: Any, pointer: str) -> None:
        before = len(self.report.problems)
        fields = self._fields(document, pointer, ("op", "outputs"), _NODE_FIELDS)
        is_call = isinstance(fields.get("op"), str) and fields["op"] == CALL
        outputs: dict[Any, Any] = {}
        for key, name, place in self._entries(fields, "outputs", is_call, pointer):
            with self.report.catching():
                outputs[key] = None if _skipped(name) else self._define(name, place)
        if "op" not in fields:
            return
        if len(self.report.problems) == before and not any(outputs.values()):
            self.report.add("a node needs at least one output", f"{pointer}/outputs")
        node = None
        with self.report.catching():
            op = read_name(fields["op"], f"{pointer}/op")
            name = None if _skipped(fields.get("name")) else read_name(fields["name"], f"{pointer}/name")
            node = Node(op, self.opset, (), tuple(outputs.values()), {}, name, pointer)
        if node:
            self._complete(node, fields, outputs, before)

    def _complete(self, node: Node, fields: dict[str, Any], outputs: dict[Any, Any], before: int) -> None:
        """Reads the rest of a node, and adds it if no problem was reported since `before`."""
        pointer, label, title = node.pointer, node.label, node.title
        inputs = {}
        for key, value, place in self._entries(fields, "inputs", node.op == CALL, pointer):
            with self.report.catching(label, title):
                inputs[key] = self._operand(value, place)
        attributes = self._member(fields, "attributes", dict, pointer)
        if node.op != CALL:
            attributes = self._attributes(node, attributes)
        with self.report.catching(label, title):
            backend = _backend(fields.get("backend"), f"{pointer}/backend")
            quantization = read_quantization(fields.get("quantization"), f"{pointer}/quantization")
            if len(self.report.problems) > before:
                self.builder.add_faulty(replace(node, inputs=tuple(inputs.values())))
            elif node.op == CALL:
                if quantization:
                    refuse("takes no quantization: its outputs have the callee's", f"{pointer}/quantization")
                wanted = {key: name for key, name in outputs.items() if name}
                callee = self._callee(attributes, f"{pointer}/attributes")
                inline(self.builder, replace(node, backend=backend), callee, inputs, wanted)
            else:
                operands = wired(list(inputs.values()), attributes)
                results = trimmed_outputs(node.op, node.opset, node.outputs)
                node = Node(
                    node.op, node.opset, operands, results, attributes, node.name, pointer, quantization, backend
                )
                self.builder.add_node(node)

    def _entries(self, fields: dict[str, Any], key: str, named: bool, pointer: str) -> list[tuple[Any, Any, str]]:
        """A node's inputs or outputs, each with its position or, for a call, its name, and with its pointer."""
        if named:
            entries = self._member(fields, key, dict, pointer).items()
            return [(name, value, pointer + pointer_to(key, name)) for name, value in entries]
        return [
            (at, value, f"{pointer}/{key}/{at}") for at, value in enumerate(self._member(fields, key, list, pointer))
        ]

    def _operand(self, value: Any, pointer: str) -> str | Literal | None:
        if value is None or isinstance(value, str):
            return read_name(value, pointer) if value else None
        if not isinstance(value, int | float | list):
            refuse(f"an input is a name, a number, a boolean, a list or null, not {quoted(value)}", pointer)
        elements, shape = flattened(value, pointer)
        self.limits.check("max_rank", len(shape), pointer)
        kinds = set(map(type, elements))
        if kinds <= {float} or kinds == {bool} or (kinds == {int} and max(map(abs, elements)) < 2**64):
            return Literal(value)
        floats = to_array(value, FLOAT64, pointer)
        return Literal(value if kinds == {int, float} else floats.tolist())

    def _attributes(self, node: Node, written: dict[str, Any]) -> dict[str, Any]:
        try:
            declared = attributes_of(node.op, node.opset)
        except UnsupportedOperator as error:
            self.report.include(error, f"{node.pointer}/op", node.label, node.title)
            return {}
        attributes = {}
        for name, value in written.items():
            pointer = node.pointer + pointer_to("attributes", name)
            kind = declared[name].kind if name in declared else None
            with self.report.catching(node.label, node.title):
                if kind == "tensor" and value is not None:
                    value = self._constant(value, pointer)
                elif kind == "graph" and isinstance(value, dict):
                    value = self._subgraph(value, pointer)
                attributes[name] = read_attribute(declared, name, value, pointer)
        return {name: value for name, value in attributes.items() if value is not None}

    def _subgraph(self, document: dict[str, Any], pointer: str) -> Subgraph:
        reader = _Reader(Builder(self.builder.reading, self.builder.depth + 1), self.resolve, self.opset)
        fields = reader.read_body(document, pointer)
        return reader.builder.subgraph(reader.parameters, [name for name, _ in reader.read_outputs(fields, pointer)])

    def _callee(self, attributes: dict[str, Any], pointer: str) -> Graph:
        name = read_name(read_object(attributes, pointer, ["graph"], [])["graph"], f"{pointer}/graph")
        callee = self.resolve(name) if self.resolve else None
        if callee is None:
            raise InvalidGraph(Problem(f"no stored graph is called {quoted(name)}", f"{pointer}/graph"))
        return callee


def _skipped(name: Any) -> bool:
    return name is None or (isinstance(name, str) and not name)


def _backend(value: Any, pointer: str) -> str:
    if value is not None and value not in ("device", "host"):
        refuse(f"the backend is 'device' or 'host', not {quoted(value)}", pointer)
    return value or "device"
