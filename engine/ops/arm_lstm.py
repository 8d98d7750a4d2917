"""The LSTM of Arm NN, Android and TensorFlow Lite."""

from collections.abc import Sequence

from engine.ir.guards import require
from engine.ir.tensor import Tensor
from engine.ops.activations import sigmoid
from engine.ops.cells import Sequences, block, clipped, recurrent_product
from engine.ops.cells import activation as named_activation
from engine.ops.normalization import standardized
from engine.ops.registry import Real, operator
from engine.ops.rules import (
    divided,
    require_rank,
    require_shape,
)


def _one_direction(x: Tensor | None, axis: int = 0) -> Tensor | None:
    return None if x is None else x.reshape((*x.shape[:axis], 1, *x.shape[axis:]))


@operator("fusewire.LSTM")
def arm_lstm(
    x: Real,
    w: Real,
    r: Real,
    bias: Real | None = None,
    initial_h: Real | None = None,
    initial_c: Real | None = None,
    peepholes: Real | None = None,
    layer_norm: Real | None = None,
    projection: Real | None = None,
    projection_bias: Real | None = None,
    *,
    coupled: bool = False,
    activation: str = "Tanh",
    cell_clip: float = 0.0,
    projection_clip: float = 0.0,
    epsilon: float = 1e-8,
    layout: int = 0,
) -> tuple[Real, Real, Real]:
    """An LSTM with coupled gates, peepholes, layer norm, a projection and clipping, each of them optional.

    The gates are stacked as input, output, forget, cell. With `coupled` the first is left out, and is 1 less the third.
    """
    sequences = Sequences(x, None, "forward", layout)
    gates = ["output", "forget", "cell"] if coupled else ["input", "output", "forget", "cell"]
    require_rank("w", w, 2)
    require_rank("r", r, 2)
    features, hidden = w.shape[0], divided("w's first size", w.shape[0], len(gates))
    width = hidden if projection is None else r.shape[1]
    require_shape("w", w, (features, x.shape[2]))
    require_shape("r", r, (features, width))
    require_shape("bias", bias, [features])
    require_shape("initial_h", initial_h, (sequences.batch, width))
    require_shape("initial_c", initial_c, (sequences.batch, hidden))
    require_shape("peepholes", peepholes, [features - hidden])
    require_shape("layer_norm", layer_norm, [features])
    require_shape("projection", projection, (width, hidden))
    require_shape("projection_bias", projection_bias, [width])
    require(projection is not None or projection_bias is None, "has a projection_bias and no projection")
    require(min(cell_clip, projection_clip) >= 0, f"clips can't be negative: {cell_clip} and {projection_clip}")
    squash = named_activation(activation, [], [])

    def cell(now: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
        sums = now + recurrent_product(states[0], r.reshape((1, *r.shape)), 0, features)

        def gate(name: str, memory: Tensor | None = None) -> Tensor:
            number = gates.index(name)
            value = block(sums, number, hidden)
            if peepholes is not None and memory is not None:
                value += block(peepholes, number, hidden) * memory
            if layer_norm is not None:
                value = standardized(value, [2], epsilon) * block(layer_norm, number, hidden)
            return value if bias is None else value + block(bias, number, hidden)

        retain = sigmoid(gate("forget", states[1]))
        admit = 1 - retain if coupled else sigmoid(gate("input", states[1]))
        memory = clipped(retain * states[1] + admit * squash(gate("cell")), cell_clip or None)
        output = sigmoid(gate("output", memory)) * squash(memory)
        if projection is not None:
            output = recurrent_product(output, projection.reshape((1, width, hidden)), 0, width)
            output = clipped(output if projection_bias is None else output + projection_bias, projection_clip or None)
        return [output, memory]

    initial = [
        sequences.state("initial_h", _one_direction(initial_h, layout), width),
        sequences.state("initial_c", _one_direction(initial_c, layout), hidden),
    ]
    y, h, c = sequences.run(w.reshape((1, *w.shape)), None, initial, cell)
    return y.reshape((*x.shape[:2], width)), h.reshape((sequences.batch, width)), c.reshape((sequences.batch, hidden))
