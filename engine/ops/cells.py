"""What the recurrent operators share. Inside a step, tensors are [direction, batch, features]."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias, cast

from engine.ir.guards import require
from engine.ir.index import Index, Size, ceil_div
from engine.ir.nested import recur
from engine.ir.scalar import Scalar, scalar, where
from engine.ir.tensor import Indices, Tensor, contract, tabulate
from engine.ops.rules import (
    require_choice,
    require_rank,
    require_shape,
)
from engine.ops.schema import schema_of

Activation: TypeAlias = Callable[[Tensor], Tensor]
Cell: TypeAlias = Callable[[Tensor, Sequence[Tensor]], list[Tensor]]
"""From one step's projected input and the states to the next states, of which the first is the output."""

_PANEL = 64
_ACTIVATIONS = ("Relu", "Tanh", "Sigmoid", "LeakyRelu", "ThresholdedRelu", "HardSigmoid", "Elu", "Softsign", "Softplus")


def activation(name: str, alphas: list[float], betas: list[float]) -> Activation:
    """The function of that name. It takes the parameters that it needs from the front of the two lists."""
    names = {known.lower(): known for known in (*_ACTIVATIONS, "Affine", "ScaledTanh")}
    name = names.get(name.lower(), name)
    require_choice("an activation", name, names.values())
    if name not in _ACTIVATIONS:
        require(bool(alphas and betas), f"{name} needs a value in activation_alpha and one in activation_beta")
        alpha, beta = alphas.pop(0), betas.pop(0)
        return lambda x: alpha * x + beta if name == "Affine" else alpha * (beta * x).call("tanh")
    schema, given = schema_of(name, 22), {"alpha": alphas, "beta": betas}
    parameters = {key: given[key].pop(0) if given[key] else x.default for key, x in schema.attributes.items()}
    return cast(Activation, partial(schema.operator.function, **parameters))


def clipped(x: Tensor, limit: float | None) -> Tensor:
    return x if limit is None else x.call("min", limit).call("max", -limit)


def block(x: Tensor, number: int, width: Size, count: int = 1) -> Tensor:
    """Some of the blocks of `width` features that lie side by side on the last axis."""
    return x.reindex((*x.shape[:-1], count * width), lambda index: (*index[:-1], index[-1] + number * width))


def per_direction(x: Tensor) -> Tensor:
    """A [direction, features] parameter, ready to broadcast over the batch."""
    return x.reshape((x.shape[0], 1, x.shape[1]))


def recurrent_product(state: Tensor, weights: Tensor, first: Size, count: Size) -> Tensor:
    """The state times `count` rows of the weights. Those are read in panels, which the loop walks in memory order."""
    directions, _, depth = weights.shape
    panels = weights.reindex(
        (directions, ceil_div(count, _PANEL), depth, _PANEL), lambda i: (i[0], first + i[1] * _PANEL + i[3], i[2])
    ).cast(weights.dtype.compute)
    return contract(
        (*state.shape[:2], count),
        [depth],
        lambda i, k: (state[i[0], i[1], k[0]], panels[i[0], i[2] // _PANEL, k[0], i[2] % _PANEL]),
    )


@dataclass(frozen=True)
class Sequences:
    """A batch of input sequences, and the directions in which they are read."""

    x: Tensor
    lengths: Tensor | None
    direction: str
    layout: int

    def __post_init__(self) -> None:
        require_rank("X", self.x, 3)
        require_choice("direction", self.direction, ("forward", "reverse", "bidirectional"))
        require_choice("layout", self.layout, (0, 1))
        require_shape("sequence_lens", self.lengths, [self.batch])

    @property
    def steps(self) -> Size:
        return self.x.shape[self.layout]

    @property
    def batch(self) -> Size:
        return self.x.shape[1 - self.layout]

    @property
    def directions(self) -> int:
        return 2 if self.direction == "bidirectional" else 1

    def state(self, name: str, given: Tensor | None, width: Size) -> Tensor:
        shape, dtype = (self.directions, self.batch, width), self.x.dtype.compute
        require_shape(name, given, (self.batch, self.directions, width) if self.layout else shape)
        return tabulate(shape, lambda _: 0, dtype) if given is None else self._swapped(given).cast(dtype)

    def _swapped(self, x: Tensor) -> Tensor:
        return x.transpose([1, 0, 2]) if self.layout else x

    def _time(self, direction: Index, step: Index) -> Index:
        """The position that a step reads. It is its own inverse."""
        backward = 1 if self.direction == "reverse" else direction
        return step + backward * (self.steps - 1 - 2 * step)

    def _within(self, time: Index, row: Index) -> Scalar:
        return scalar(self.lengths is None or time < self.lengths[row].as_index(self.steps + 1, checked=True))

    def run(self, weights: Tensor, bias: Tensor | None, initial: list[Tensor], cell: Cell) -> list[Tensor]:
        """Every step's output, then the final states. The inputs of all steps are projected in one product."""
        x, features = self._swapped(self.x), weights.shape[1]
        projected = contract(
            (self.steps, self.batch, self.directions, features),
            x.shape[2:],
            lambda i, k: (x[i[:2] + k], weights[i[2:] + k]),
        )
        biased = projected if bias is None else projected + bias

        def step(t: Index, states: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            def kept(new: Tensor, old: Tensor) -> Tensor:
                return tabulate(new.shape, lambda i: where(self._within(self._time(i[0], t), i[1]), new[i], old[i]))

            now = biased.reindex(
                (self.directions, self.batch, features), lambda i: (self._time(i[0], t), i[1], i[0], i[2])
            )
            updates = list(map(kept, cell(now, states), states))
            return updates, updates[:1]

        finals, (history,) = recur(self.steps, initial, step)

        def output(index: Indices) -> Scalar:
            time, direction, row, feature = index
            return where(self._within(time, row), history[self._time(direction, time), direction, row, feature], 0)

        outputs = tabulate(history.shape, output)
        return [outputs.transpose([2, 0, 1, 3]) if self.layout else outputs, *map(self._swapped, finals)]
