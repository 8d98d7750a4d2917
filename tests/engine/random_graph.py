"""A graph that grows one node at a time, with ONNX Runtime's result for every value in two runs of different sizes."""

from dataclasses import dataclass
from random import Random

import numpy as np
from onnxruntime.capi import onnxruntime_pybind11_state as peer

from tests.ops.nodes import run_onnx_runtime

OPSET = 21
RUNS = 2
LARGEST = 60_000
SIZES = (1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 16, 17, 32, 33, 67)
PEER_REFUSALS = (peer.Fail, peer.InvalidArgument, peer.InvalidGraph, peer.NotImplemented, peer.RuntimeException)


class Unsuitable(Exception):
    """This step doesn't fit the graph so far."""


@dataclass(frozen=True, eq=False)
class Value:
    name: str
    arrays: tuple
    """One for each run."""
    exact: bool
    """Whether every implementation must give the same bits, so that it is safe to compare or round."""

    @property
    def dtype(self):
        return self.arrays[0].dtype

    @property
    def shape(self):
        """Each dimension is a tuple of its sizes in the runs."""
        return list(zip(*[array.shape for array in self.arrays]))

    @property
    def rank(self):
        return self.arrays[0].ndim


def fixed(size):
    return (size,) * RUNS


def is_fixed(dimension):
    return len(set(dimension)) == 1


class RandomGraph(Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.numbers = np.random.default_rng(seed)
        self.values = {}
        self.constants = set()
        self.nodes = []
        self.results = []
        """The values that later nodes may use."""

    def dimension(self):
        if self.random() < 0.7:
            return fixed(self.choice(SIZES))
        return self.choice(SIZES), 0 if self.random() < 0.08 else self.choice(SIZES)

    def input(self, shape, dtype):
        return self._add([self._draw([size[run] for size in shape], dtype) for run in range(RUNS)])

    def constant(self, array):
        value = self._add([np.asarray(array)] * RUNS)
        self.constants.add(value.name)
        return value

    def operand(self, shape, dtype):
        """New data: a constant where the shape allows, more often than not."""
        if all(map(is_fixed, shape)) and self.random() < 0.6:
            return self.constant(self._draw([size[0] for size in shape], dtype))
        return self.input(shape, dtype)

    def pick(self, kinds="biuf", *, ranks=range(1, 6), exact=False):
        """A value so far, by preference a recent one."""
        fits = [x for x in self.results if x.dtype.kind in kinds and x.rank in ranks and (x.exact or not exact)]
        if not fits:
            raise Unsuitable
        return fits[-1] if self.random() < 0.6 else self.choice(fits)

    def node(self, op, *operands, outputs=1, rounds=False, **attributes):
        """Adds a node, and returns its first result. `rounds` marks arithmetic that implementations do differently."""
        operands = [self.constant(np.array(x, np.int64)) if isinstance(x, list) else x for x in operands]
        given = list(filter(None, operands))
        node = {"op": op, "inputs": [x.name if x else "" for x in operands], "attributes": attributes}
        node["outputs"] = [f"v{len(self.values) + position}" for position in range(outputs)]
        feeds = [{x.name: x.arrays[run] for x in given} for run in range(RUNS)]
        try:
            runs = [run_onnx_runtime([node], feed, {}, node["outputs"], OPSET) for feed in feeds]
        except PEER_REFUSALS:
            raise Unsuitable from None
        if not all(map(_is_tame, [array for run in runs for array in run])):
            raise Unsuitable
        exact = not rounds and all(x.exact for x in given)
        made = [self._add(arrays, exact and all(map(_has_few_bits, arrays))) for arrays in zip(*runs)]
        self.nodes.append(node)
        self.results += [x for x in made if x.exact or x.dtype != np.float16]
        return made[0]

    def _draw(self, shape, dtype):
        if np.prod(shape) > LARGEST:
            raise Unsuitable
        kind = np.dtype(dtype).kind
        whole = self.numbers.integers(0 if kind in "bu" else -6, 2 if kind == "b" else 7, shape)
        return np.asarray(whole / 4 if kind == "f" else whole).astype(dtype)

    def _add(self, arrays, exact=True):
        value = Value(f"v{len(self.values)}", tuple(arrays), exact)
        self.values[value.name] = value
        return value


def _is_tame(array):
    return array.size <= LARGEST and array.ndim <= 5 and bool(np.all(np.abs(array.astype(np.float64)) <= 100))


def _has_few_bits(array):
    return bool(np.all(array.astype(np.float64) * 16 % 1 == 0))
