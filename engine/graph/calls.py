"""Inlines `fusewire.Call`. The callee's nodes keep their opsets, and answer to the call's pointer."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from engine.errors import InvalidGraph, Problem, pointer_to, quoted, suggestion
from engine.graph.builder import Builder
from engine.graph.canonical import binds_names
from engine.graph.model import ARGUMENTS, DEFAULT_OPSET, Graph, Literal, Node, Subgraph

_ITEMS_PER_NODE = 64
_LONGEST_LABEL = 200


def inline(
    builder: Builder, call: Node, callee: Graph, inputs: Mapping[str, str | Literal | None], outputs: Mapping[str, str]
) -> None:
    """`inputs` and `outputs` map the callee's names to the caller's, and the latter are defined."""
    _check_names(call, callee, inputs, outputs)
    size, depth = _extent(callee)
    builder.reading.charge(size + len(outputs), call.pointer)
    builder.reading.limits.check("max_nesting", builder.depth + depth, call.pointer)
    renamed: dict[str, str] = {}

    def local(name: str) -> str:
        if name not in renamed:
            constant = callee.constants.get(name)
            renamed[name] = builder.add_constant(constant) if constant else builder.define_fresh()
        return renamed[name]

    names = sorted(callee.inputs)
    signature = {
        "names": names,
        "types": [callee.inputs[name] for name in names],
        "names_bind": callee.names_bind and binds_names(callee.inputs),
    }
    arguments = tuple(inputs[name] for name in names)
    builder.add_node(
        Node(ARGUMENTS, DEFAULT_OPSET, arguments, tuple(map(local, names)), signature, call.label, call.pointer)
    )
    for node in callee.nodes:
        inlined = replace(
            node,
            inputs=tuple(local(value) if isinstance(value, str) else value for value in node.inputs),
            outputs=tuple(name and local(name) for name in node.outputs),
            name=nested_label(call.label, node.label),
            pointer=call.pointer,
            backend=call.backend if call.backend == "host" else node.backend,
        )
        builder.add_node(inlined)
    for name, value in outputs.items():
        source = local(callee.outputs[name])
        builder.add_node(Node("Identity", DEFAULT_OPSET, (source,), (value,), {}, call.label, call.pointer))


def nested_label(outer: str, inner: str) -> str:
    return f"{outer[-_LONGEST_LABEL:]}/{inner[-_LONGEST_LABEL:].removeprefix('/')}"[-_LONGEST_LABEL:]


def _check_names(call: Node, callee: Graph, inputs: Mapping[str, object], outputs: Mapping[str, str]) -> None:
    problems = [
        Problem(
            f"the callee has no {side} {quoted(name)}{suggestion(str(name), known)}",
            call.pointer + pointer_to(f"{side}s", name),
        )
        for side, given, known in (("input", inputs, callee.inputs), ("output", outputs, callee.outputs))
        for name in [name for name in given if name not in known][:10]
    ]
    if missing := [quoted(name) for name in callee.inputs if inputs.get(name) is None]:
        problems.append(Problem(f"needs the callee's input {', '.join(missing[:10])}", f"{call.pointer}/inputs"))
    if problems:
        raise InvalidGraph(*problems)


def _extent(graph: Graph) -> tuple[int, int]:
    """How many nodes a copy counts as, and how deep its subgraphs nest. A node with long lists counts as several."""
    size = depth = 0
    for node in graph.nodes:
        items = len(node.outputs) + sum(np.size(x.value) if isinstance(x, Literal) else 1 for x in node.inputs)
        items += len(node.quantization.scale) if node.quantization else 0
        for value in node.attributes.values():
            if isinstance(value, Subgraph):
                inner_size, inner_depth = _extent(value.graph)
                size, depth = size + inner_size, max(depth, inner_depth + 1)
            elif isinstance(value, list | str):
                items += len(value)
        size += 1 + items // _ITEMS_PER_NODE
    return size, depth
