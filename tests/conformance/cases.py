"""The onnx package's node tests: which are in scope, and what running one comes to."""

import warnings
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

from engine.dtypes import BY_NUMPY
from engine.errors import InvalidGraph
from engine.graph.onnx_import import import_onnx

KNOWN_FAILURES = Path(__file__).with_name("known_failures.txt")

RANDOM = {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
TEXT = {"TfIdfVectorizer"}


@dataclass(frozen=True)
class Outcome:
    kind: str
    """passed, refused, wrong or crashed."""
    detail: str = ""


@cache
def all_cases():
    state = np.random.get_state()  # the package seeds NumPy's global generator
    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    np.random.set_state(state)
    return sorted(cases, key=lambda case: case.name)


def cases_in_scope():
    return [case for case in all_cases() if not why_out_of_scope(case)]


def known_failures():
    """From a test's name to the reason that it fails."""
    lines = [line for line in KNOWN_FAILURES.read_text().splitlines() if line and not line.startswith("#")]
    return dict(line.split(": ", 1) for line in lines)


def why_out_of_scope(case):
    graph = case.model.graph
    nodes = list(_nodes(graph))
    ops = {node.op_type for node in nodes}
    types = [value.type for value in (*graph.input, *graph.output)]
    rules = {
        "other domains": any(node.domain for node in nodes),
        "sequences and optionals": any(not t.HasField("tensor_type") for t in types)
        or any("Sequence" in op.replace("ReverseSequence", "") or "Optional" in op for op in ops),
        "strings and text": any(t.tensor_type.elem_type == onnx.TensorProto.STRING for t in types) or ops & TEXT,
        "images": "ImageDecoder" in ops,
        "random numbers": ops & RANDOM,
        "training": any(_trains(node, case) for node in nodes),
    }
    return next((reason for reason, applies in rules.items() if applies), None)


def _nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _nodes(attribute.g)


def _trains(node, case):
    if node.op_type == "Dropout" and len(node.input) == 3:
        return bool(inputs_of(case, case.data_sets[0][0])[node.input[2]])
    return any(attribute.name == "training_mode" and attribute.i for attribute in node.attribute)


def _array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def inputs_of(case, values):
    return {declared.name: _array(value) for declared, value in zip(case.model.graph.input, values)}


def judge(case, run, refusal=InvalidGraph):
    """`run(model, inputs)` gives the outputs by name, or raises `refusal`."""
    for inputs, outputs in case.data_sets:
        try:
            results = run(case.model, inputs_of(case, inputs))
        except refusal as error:
            return Outcome("refused", str(error))
        except Exception as error:
            return Outcome("crashed", repr(error))
        for declared, expected in zip(case.model.graph.output, outputs):
            if difference := _difference(np.asarray(results[declared.name]), _array(expected), case):
                return Outcome("wrong", f"{declared.name}: {difference}")
    return Outcome("passed")


def _difference(actual, expected, case):
    """Compares as ONNX's own runner does, which widens the tolerance for bfloat16 to two of its steps."""
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"{actual.dtype}{list(actual.shape)} for {expected.dtype}{list(expected.shape)}"
    dtype = BY_NUMPY[expected.dtype]
    if dtype.is_float:
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        rtol = max(case.rtol, 2**-6) if dtype.name == "bfloat16" else case.rtol
        agree = np.isclose(actual, expected, rtol, case.atol, equal_nan=True)
    else:
        agree = actual == expected
    if agree.all():
        return None
    return f"{(~agree).sum()} of {agree.size} differ, such as {actual[~agree][0]} for {expected[~agree][0]}"


def through(engine, options):
    """A `run` for `judge`."""
    return lambda model, inputs: engine.run(import_onnx(model.SerializeToString()), inputs, options).outputs
