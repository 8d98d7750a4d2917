"""The index algebra against exhaustive evaluation."""

import itertools
import math
import operator
import random

import numpy as np
import pytest

from engine.ir.index import Binary, Symbol, Var, bounds, flatten, maximum, minimum, rejoin, stride, terms, unflatten

N, M = Symbol("n"), Symbol("m")
VARS = [Var("i", 6), Var("j", 4), Var("k", N), Var("l", N * M)]
FACTORS = [2, 3, 4, 6, 8, 12, N, M, N * 2, N * M, N + 1]
POINTS = np.array(
    [
        (n, m, *loops)
        for n, m in itertools.product([1, 2, 3, 5], [1, 2, 3])
        for loops in itertools.product(range(6), range(4), range(n), range(n * m))
    ]
)
COLUMNS = dict(zip([N, M, *VARS], POINTS.T))
NUMPY = {"//": np.floor_divide, "%": np.mod, "min": np.minimum, "max": np.maximum}


def values(x):
    def atom(a):
        return NUMPY[a.op](values(a.left), values(a.right)) if isinstance(a, Binary) else COLUMNS[a]

    return sum((math.prod(map(atom, monomial)) * factor for monomial, factor in terms(x)), np.zeros(len(POINTS), int))


def random_index(rng, depth):
    """An index built with simplification, and its values computed without."""
    if depth == 0:
        leaf = rng.choice([*VARS, *VARS, N, rng.randint(-7, 7)])
        return leaf, values(leaf)
    x, expected = random_index(rng, depth - 1)
    if rng.random() < 0.6:
        op, size = rng.choice([operator.mul, operator.floordiv, operator.mod]), rng.choice(FACTORS)
        return op(x, size), op(expected, values(size))
    y, other = random_index(rng, rng.randrange(depth))
    ours, numpy = rng.choice(
        [(operator.add, np.add)] * 4 + [(operator.sub, np.subtract), (minimum, np.minimum), (maximum, np.maximum)]
    )
    return rejoin(ours(x, y)), numpy(expected, other)


@pytest.mark.parametrize("seed", range(20))
def test_simplified_indices_keep_their_values_and_bounds(seed):
    rng = random.Random(seed)
    for _ in range(100):
        x, expected = random_index(rng, rng.randint(1, 5))
        assert (values(x) == expected).all(), x
        low, high = bounds(x)
        assert (values(low) <= expected).all() and (expected <= values(high)).all(), x
        threshold = rng.choice([0, 1, 3, N, N * M])
        if isinstance(truth := x >= threshold, bool):
            assert ((expected >= values(threshold)) == truth).all(), x


@pytest.mark.parametrize(
    ("shape", "other"),
    [
        ((6, 4), (2, 3, 4)),
        ((6, 4), (4, 6)),
        ((24,), (2, 3, 2, 2)),
        ((N, M, 12), (N * M, 3, 4)),
        ((N * M, 12), (N, M, 12)),
        ((N * M * 6,), (N, 2, M, 3)),
        ((N * (M + 1), 4), (N, M + 1, 4)),
    ],
)
def test_a_reshape_and_its_inverse_vanish(shape, other):
    index = tuple(Var(f"i{axis}", size) for axis, size in enumerate(shape))
    reshaped = unflatten(flatten(index, shape), other)
    assert all((i < size) is True for i, size in zip(reshaped, other))
    assert unflatten(flatten(reshaped, other), shape) == index


def test_strides():
    i, j, k, _ = VARS
    assert stride(i * N + k, i) == N
    assert stride(i * 4 + j, k) == 0
    assert stride(i // 2, i) is None
    assert stride((i * 4 + j) % 8, j) == 1


def test_a_strided_window_stays_inside_a_symbolic_axis():
    position, tap = Var("o", (N + 2 - 3) // 2 + 1), Var("t", 3)
    assert (position * 2 + tap < N + 2) is True
