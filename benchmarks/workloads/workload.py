"""A workload is an ONNX model and seeded inputs, with the same computation in PyTorch where that is a peer."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Data:
    """How to draw a tensor: uniformly from `span` if it has one, and otherwise from a normal distribution."""

    shape: tuple[int, ...]
    dtype: str = "float32"
    span: tuple[float, float] | None = None
    deviation: float = 1.0

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def draw(self, random: np.random.Generator) -> np.ndarray:
        if self.span is None:
            values = random.standard_normal(self.shape, np.float32) * self.deviation
        elif np.dtype(self.dtype).kind == "f":
            values = random.uniform(*self.span, self.shape)
        else:
            values = random.integers(*self.span, self.shape, endpoint=True)
        return np.asarray(values, self.dtype)


def normal(*shape: int, deviation: float = 1.0) -> Data:
    return Data(shape, deviation=deviation)


def positive(*shape: int) -> Data:
    return Data(shape, span=(0.5, 1.5))


def pixels(*shape: int) -> Data:
    return Data(shape, "uint8", (0, 255))


def flags(*shape: int) -> Data:
    return Data(shape, "bool", (0, 1))


def indices(*shape: int, below: int) -> Data:
    return Data(shape, "int64", (0, below - 1))


def ones(*shape: int) -> Data:
    return Data(shape, "int64", (1, 1))


def draw(tensors: Mapping[str, Data], seed: int = 0) -> Arrays:
    random = np.random.default_rng(seed)
    return {name: data.draw(random) for name, data in tensors.items()}


@dataclass(frozen=True)
class Workload:
    name: str
    """`group/row`."""
    inputs: Mapping[str, Data]
    onnx: Callable[[], bytes]
    torch: Callable[[], Any] | None = None
    """Makes a module that takes the inputs in order."""
    precision: str = "float32"
    tolerance: float = 1e-4
    """For an output's error by relative norm."""

    @property
    def group(self) -> str:
        return self.name.partition("/")[0]
