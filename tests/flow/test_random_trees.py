"""Random nests of branches, loops, host steps and computed sizes, each against a Python function made beside it.

Every value is a vector of small integers, of any length, so that any value suits any use.
"""

import os
from itertools import count
from random import Random

import numpy as np
import pytest

from engine.api import RunOptions
from tests.flow.graphs import body
from tests.runtime.graphs import graph, node

SEEDS = range(int(os.environ.get("FUSEWIRE_RANDOM_TREES", "24")))


class Writer:
    """Writes one block. `meanings` has, for each value in order, how to compute it from the values before it."""

    def __init__(self, rng, serials, names, depth):
        self.rng, self.serials, self.names, self.depth = rng, serials, list(names), depth
        self.nodes, self.meanings = [], {}
        for _ in range(rng.randint(1, 4)):
            name, meaning = rng.choice([self.plain] * 3 + [self.branch, self.loop] * (depth < 2))()
            self.meanings[name] = meaning
            self.names.append(name)
        self.result = self.pick()

    def __call__(self, values):
        values = dict(values)
        for name, meaning in self.meanings.items():
            values[name] = meaning(values)
        return values[self.result]

    def pick(self):
        return self.rng.choice(self.names + self.names[-1:] * len(self.names))

    def add(self, op, *inputs, **attributes):
        name = f"v{next(self.serials)}"
        backend = "host" if self.rng.random() < 0.05 else "device"
        self.nodes.append(node(op, list(inputs), name, **attributes) | {"backend": backend})
        return name

    def number(self):
        """A vector of one element from 0 to 2, which comes from a size or from the data."""
        a = self.pick()
        op, measure = self.rng.choice([("Shape", len), ("ReduceSum", np.sum)])
        return self.add("Mod", self.add(op, a), 3), lambda v: measure(v[a]) % 3

    def plain(self):
        a, b, kind = self.pick(), self.pick(), self.rng.randrange(7)
        if kind < 3:
            k, number = self.number()
            if kind == 0:
                return self.add("Add", a, k), lambda v: v[a] + number(v)
            if kind == 1:
                return self.add("Slice", a, k, [6]), lambda v: v[a][number(v) : 6]
            return self.add("Pad", a, self.add("Concat", k, [1], axis=0)), lambda v: np.pad(v[a], (number(v), 1))
        if kind == 3:
            return self.add("Concat", a, b, axis=0), lambda v: np.concatenate([v[a], v[b]])
        if kind == 4:
            return self.add("Compress", a, self.add("Greater", a, 1)), lambda v: v[a][v[a] > 1]
        return (
            (self.add("Unique", a), lambda v: np.unique(v[a]))
            if kind == 5
            else (self.add("Identity", a), lambda v: v[a])
        )

    def inner(self, *parameters):
        return Writer(self.rng, self.serials, [*self.names, *parameters], self.depth + 1)

    def branch(self):
        (k, number), then, otherwise = self.number(), self.inner(), self.inner()
        first, second = (body("", *side.nodes, outputs=side.result) for side in (then, otherwise))
        name = self.add("If", self.add("Greater", k, 0), then_branch=first, else_branch=second)
        return name, lambda v: then(v) if number(v) else otherwise(v)

    def loop(self):
        (k, number), start, carried = self.number(), self.pick(), f"v{next(self.serials)}"
        step = self.inner(carried)

        def meaning(values):
            value = values[start]
            for _ in range(number(values)):
                value = step(values | {carried: value})
            return value

        written = body(f"i{carried} go{carried} {carried}", *step.nodes, outputs=f"go{carried} {step.result}")
        return self.add("Loop", k, True, start, body=written), meaning


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_tree(engine, seed):
    rng = Random(seed)
    top = Writer(rng, count(), ["x", "z"], 0)
    g = graph({"x": ("int64", ["n"]), "z": ("int64", [3])}, *top.nodes, outputs=[top.result])
    engine.validate(g)
    options = RunOptions(device=None if seed % 12 == 0 else "reference")
    for n in (4, 1, 0, 8):
        inputs = {name: np.array(rng.choices(range(5), k=k), np.int64) for name, k in (("x", n), ("z", 3))}
        actual = engine.run(g, inputs, options).outputs[top.result]
        np.testing.assert_array_equal(actual, top(inputs), strict=True)
