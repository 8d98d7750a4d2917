"""ONNX's recurrent layers."""

from collections.abc import Sequence

from engine.ir.guards import require
from engine.ir.index import Size
from engine.ir.scalar import where
from engine.ir.tensor import Tensor, tabulate
from engine.ops.cells import Activation, Sequences, activation, block, clipped, per_direction, recurrent_product
from engine.ops.registry import operator
from engine.ops.rules import (
    require_rank,
    require_shape,
)


def _hidden_size(sequences: Sequences, gates: int, w: Tensor, r: Tensor, b: Tensor | None, stated: int | None) -> Size:
    require_rank("R", r, 3)
    hidden = r.shape[2] if stated is None else stated
    require_shape("R", r, (sequences.directions, gates * hidden, hidden))
    require_shape("W", w, (sequences.directions, gates * hidden, sequences.x.shape[2]))
    require_shape("B", b, (sequences.directions, 2 * gates * hidden))
    return hidden


def _activations(
    usual: list[str], directions: int, names: list[str] | None, alphas: list[float] | None, betas: list[float] | None
) -> list[Activation]:
    """The cell's functions, each of which may differ between the directions."""
    count = len(usual) * directions
    names = usual * directions if not names or names == usual * 2 else names
    require(len(names) == count, f"activations must name {count} functions, and is {names}")
    alphas, betas = list(alphas or ()), list(betas or ())
    functions = [activation(name, alphas, betas) for name in names]

    def either(forward: Activation, backward: Activation) -> Activation:
        return lambda x: tabulate(x.shape, lambda i: where(i[0] < 1, forward(x)[i], backward(x)[i]))

    differ = names[: len(usual)] != names[-len(usual) :] or not {*names} <= {"Sigmoid", "Tanh", "Relu"}
    return list(map(either, functions, functions[-len(usual) :])) if differ else functions[: len(usual)]


def _both_biases(b: Tensor | None, features: Size) -> Tensor | None:
    return None if b is None else block(b, 0, features) + block(b, 1, features)


@operator("RNN")
def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None,
    sequence_lens: Tensor | None,
    initial_h: Tensor | None,
    *,
    activations: list[str] | None,
    activation_alpha: list[float] | None,
    activation_beta: list[float] | None,
    clip: float | None,
    direction: str,
    hidden_size: int | None,
    layout: int = 0,
) -> list[Tensor]:
    sequences = Sequences(x, sequence_lens, direction, layout)
    hidden = _hidden_size(sequences, 1, w, r, b, hidden_size)
    (f,) = _activations(["Tanh"], sequences.directions, activations, activation_alpha, activation_beta)

    def cell(now: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
        return [f(clipped(now + recurrent_product(states[0], r, 0, hidden), clip))]

    return sequences.run(w, _both_biases(b, hidden), [sequences.state("initial_h", initial_h, hidden)], cell)


@operator("GRU")
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None,
    sequence_lens: Tensor | None,
    initial_h: Tensor | None,
    *,
    activations: list[str] | None,
    activation_alpha: list[float] | None,
    activation_beta: list[float] | None,
    clip: float | None,
    direction: str,
    hidden_size: int | None,
    linear_before_reset: int,
    layout: int = 0,
) -> list[Tensor]:
    sequences = Sequences(x, sequence_lens, direction, layout)
    hidden = _hidden_size(sequences, 3, w, r, b, hidden_size)
    f, g = _activations(["Sigmoid", "Tanh"], sequences.directions, activations, activation_alpha, activation_beta)

    def recurrent(state: Tensor, gate: int, gates: int) -> Tensor:
        product = recurrent_product(state, r, gate * hidden, gates * hidden)
        return product if b is None else product + per_direction(block(b, 3 + gate, hidden, gates))

    def cell(now: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
        (h,) = states
        fed_back = recurrent(h, 0, 3 if linear_before_reset else 2)
        update, reset = (f(clipped(block(now, k, hidden) + block(fed_back, k, hidden), clip)) for k in (0, 1))
        recalled = reset * block(fed_back, 2, hidden) if linear_before_reset else recurrent(reset * h, 2, 1)
        return [(1 - update) * g(clipped(block(now, 2, hidden) + recalled, clip)) + update * h]

    input_bias = None if b is None else block(b, 0, 3 * hidden)
    return sequences.run(w, input_bias, [sequences.state("initial_h", initial_h, hidden)], cell)


@operator("LSTM")
def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None,
    sequence_lens: Tensor | None,
    initial_h: Tensor | None,
    initial_c: Tensor | None,
    peepholes: Tensor | None,
    *,
    activations: list[str] | None,
    activation_alpha: list[float] | None,
    activation_beta: list[float] | None,
    clip: float | None,
    direction: str,
    hidden_size: int | None,
    input_forget: int,
    layout: int = 0,
) -> list[Tensor]:
    sequences = Sequences(x, sequence_lens, direction, layout)
    hidden = _hidden_size(sequences, 4, w, r, b, hidden_size)
    require_shape("P", peepholes, (sequences.directions, 3 * hidden))
    usual = ["Sigmoid", "Tanh", "Tanh"]
    f, g, h = _activations(usual, sequences.directions, activations, activation_alpha, activation_beta)

    def cell(now: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
        sums = now + recurrent_product(states[0], r, 0, 4 * hidden)

        def gate(number: int, memory: Tensor) -> Tensor:
            value = block(sums, number, hidden)
            if peepholes is not None:
                value += per_direction(block(peepholes, number, hidden)) * memory
            return f(clipped(value, clip))

        admit = gate(0, states[1])
        retain = 1 - admit if input_forget else gate(2, states[1])
        memory = retain * states[1] + admit * g(clipped(block(sums, 3, hidden), clip))
        return [gate(1, memory) * h(memory), memory]

    initial = [sequences.state("initial_h", initial_h, hidden), sequences.state("initial_c", initial_c, hidden)]
    return sequences.run(w, _both_biases(b, 4 * hidden), initial, cell)
