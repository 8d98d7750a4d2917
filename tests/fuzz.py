"""Fuzzes for a length of time: `python -m tests.fuzz decoding|graphs [--minutes 20] [--first 0]`.

It prints each finding with its seed, and at the end how many cases had each outcome.
"""

import argparse
import faulthandler
import math
import signal
import sys
import time
import traceback
from collections import Counter
from functools import partial
from random import Random

import numpy as np

from engine.api import Engine, Limits, RunOptions
from engine.errors import FusewireError
from engine.graph.parse import parse_graph
from engine.graph.tensors import decode_tensor
from engine.lowering.graph import Example, infer, lower
from tests.conftest import GPU_FAMILY
from tests.engine import test_random_graphs as random_graphs
from tests.graph import test_fuzz as decoding
from tests.ops import test_absurd_nodes as absurd

CASE_CPU_S = 30
SMALL = Limits(run_bytes=1 << 24, run_operations=10**7)


class Hang(BaseException):
    pass


def hang(*_):
    raise Hang


def decode(seed):
    rng = Random(seed)
    if seed % 3 == 0:
        decode_tensor(decoding.damaged(rng.choice(decoding.TENSORS), rng))
    else:
        infer((decoding.read_graph if seed % 3 == 1 else decoding.read_model)(rng))
    return "accepted"


def random_graph(engine, seed):
    g, outputs = random_graphs.graph_and_outputs(seed)
    try:
        random_graphs.check(engine, RunOptions(), g, g.nodes, outputs)
    except FusewireError as error:
        raise AssertionError("a sound graph was refused") from error
    return "random graph run"


def absurd_node(engine, seed):
    rng = Random(seed)
    points = absurd.starting_points()
    shapes, document = absurd.changed(rng, rng.choice(points[rng.choice(sorted(points))]))
    graph = parse_graph(document)
    lower(graph, Example(shapes))
    if any(math.prod(shape) > 1 << 16 for shape in shapes.values()):
        return "node lowered"
    values = np.random.default_rng(seed)
    inputs = {
        name: np.asarray(values.random(shapes[name]) * 3).astype(x.dtype.numpy) for name, x in graph.inputs.items()
    }
    results = engine.run(graph, inputs).outputs
    for name, expected in engine.run(graph, inputs, RunOptions(device="reference")).outputs.items():
        tolerance = 0 if expected.dtype.kind in "biu" else 1e-3 if expected.itemsize > 2 else 2e-2
        expected = expected.astype(np.float64)
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
        actual = results[name].astype(np.float64)
        np.testing.assert_allclose(actual, expected, 0, tolerance * scale, err_msg=f"{document} at {shapes}")
    return "node run"


def run_graph(engines, seed):
    engine = Random(seed).choice(engines)
    return random_graph(engine, seed) if seed % 20 == 0 else absurd_node(engine, seed)


def fuzz(case, first, minutes):
    outcomes, deadline, seed = Counter(), time.monotonic() + 60 * minutes, first
    signal.signal(signal.SIGPROF, hang)
    while time.monotonic() < deadline:
        signal.setitimer(signal.ITIMER_PROF, CASE_CPU_S)
        try:
            outcomes[case(seed)] += 1
        except FusewireError:
            outcomes["refused"] += 1
        except (Exception, Hang):
            outcomes["FOUND"] += 1
            print(f"seed {seed}: {traceback.format_exc(limit=-4)}", flush=True)
        seed += 1
    signal.setitimer(signal.ITIMER_PROF, 0)
    print(f"{seed - first} cases in {time.process_time():.0f} s of CPU time: {dict(outcomes)}")
    return outcomes["FOUND"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["decoding", "graphs"])
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    arguments = parser.parse_args()
    faulthandler.enable()
    if arguments.what == "decoding":
        return fuzz(decode, arguments.first, arguments.minutes)
    with Engine(limits=SMALL) as native, Engine(limits=SMALL, target=GPU_FAMILY) as forced:
        return fuzz(partial(run_graph, [native, forced]), arguments.first, arguments.minutes)


if __name__ == "__main__":
    sys.exit(bool(main()))
