"""Random graphs give ONNX Runtime's results in the interpreter, and in fused and unfused kernels of both families.

FUSEWIRE_RANDOM_GRAPHS sets how many are tried, or with `first:end` which. A failure is shrunk before it is reported.
"""

import json
import os
from functools import lru_cache

import numpy as np
import pytest

from engine.api import RunOptions
from engine.graph.parse import parse_graph
from tests.engine.random_graph import OPSET, RUNS, is_fixed
from tests.engine.random_steps import grown

SEEDS = range(*map(int, os.environ.get("FUSEWIRE_RANDOM_GRAPHS", "16").split(":")))
ONCE_FAILED = [94, 170]
"""A gather with computed data and indices, and a negation that lives across a barrier."""
WAYS = {
    "interpreter": ("engine", RunOptions(device="reference")),
    "fused": ("engine", RunOptions()),
    "unfused": ("engine", RunOptions(fuse=False)),
    "fused-gpu-family": ("gpu_family_engine", RunOptions()),
    "unfused-gpu-family": ("gpu_family_engine", RunOptions(fuse=False)),
}
TOLERANCES = {"float16": 1e-2, "float32": 1e-4, "float64": 1e-6}


@lru_cache(maxsize=1)
def graph_and_outputs(seed):
    """The outputs are the values that nothing reads, and a few others."""
    g = grown(seed)
    read = {name for node in g.nodes for name in node["inputs"]}
    return g, [name for node in g.nodes for name in node["outputs"] if name not in read or g.random() < 0.1]


def document(g, nodes, outputs):
    """The JSON graph of some of the nodes. What the others make becomes an input."""
    made = {name for node in nodes for name in node["outputs"]}
    sources = [g.values[name] for node in nodes for name in node["inputs"] if name and name not in made]

    def declared(x):
        return {"dtype": x.dtype.name, "shape": [n[0] if is_fixed(n) else "_".join(map(str, n)) for n in x.shape]}

    return {
        "opset": OPSET,
        "inputs": {x.name: declared(x) for x in sources if x.name not in g.constants},
        "constants": {x.name: {**declared(x), "data": x.arrays[0]} for x in sources if x.name in g.constants},
        "nodes": nodes,
        "outputs": outputs,
    }


def check(engine, options, g, nodes, outputs):
    graph = parse_graph(document(g, nodes, outputs))
    for run in range(RUNS):
        results = engine.run(graph, {name: g.values[name].arrays[run] for name in graph.inputs}, options).outputs
        for name in outputs:
            expected = g.values[name].arrays[run]
            tolerance = 0 if g.values[name].exact else TOLERANCES[expected.dtype.name] * np.abs(expected).max(initial=1)
            np.testing.assert_allclose(results[name], expected, 0, tolerance, err_msg=f"{name}, run {run}", strict=True)


def shrunk(fails, nodes, outputs):
    """Drops nodes one at a time while the failure lasts."""
    for dropped in reversed(nodes):
        rest = [node for node in nodes if node is not dropped]
        made = [name for node in rest for name in node["outputs"]]
        read = {name for node in rest for name in node["inputs"]}
        wanted = [name for name in made if name in outputs or name not in read]
        if rest and fails(rest, wanted):
            nodes, outputs = rest, wanted
    return nodes, outputs


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("seed", sorted({*SEEDS, *ONCE_FAILED}))
def test_matches_onnx_runtime(request, seed, way):
    fixture, options = WAYS[way]
    engine = request.getfixturevalue(fixture)
    g, outputs = graph_and_outputs(seed)

    def fails(nodes, outputs):
        try:
            check(engine, options, g, nodes, outputs)
        except Exception as error:
            return error
        return None

    if fails(g.nodes, outputs):
        smallest = shrunk(fails, g.nodes, outputs)
        text = json.dumps(document(g, *smallest), default=lambda data: data.tolist() if data.size < 12 else "...")
        raise AssertionError(f"smallest failing graph: {text}") from fails(*smallest)
