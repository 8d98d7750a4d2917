"""The OpenAPI document's examples. Most need the one that stores a graph, or that creates a context, to run first."""

from typing import Annotated, Any

from fastapi import Path

GRAPH: dict[str, Any] = {
    "inputs": {"x": {"dtype": "float32", "shape": ["batch", 3]}},
    "constants": {"w": {"dtype": "float32", "shape": [3], "data": [1, 2, 3]}},
    "nodes": [
        {"op": "Mul", "inputs": ["x", "w"], "outputs": ["t"]},
        {"op": "Add", "inputs": ["t", 0.5], "outputs": ["u"]},
        {"op": "Softmax", "inputs": ["u"], "outputs": ["y"], "attributes": {"axis": -1}},
    ],
    "outputs": ["y"],
}
GRAPH_ID = "0b24ac8ffb2f266f240f0d3b4bb61f8af6ce17e8922f9fd878bdd4f8f566b994"
NAME = "demo"
CONTEXT_ID = "a-context-for-the-examples"
INPUTS = {"x": [[1, 0, -1]]}
SHAPES = {"x": [8, 3]}
TENSOR = {"dtype": "float32", "shape": [1, 3], "data": [[1, 0, -1]]}


def in_path(description: str, example: str) -> Any:
    return Path(description=description, openapi_examples={example: {"value": example}})


Reference = Annotated[str, in_path("A graph's id or name", NAME)]
