"""The layers of linear-time sequence models, which hand a state from one call to the next."""

from collections.abc import Sequence

from engine.dtypes import FLOAT32
from engine.ir.guards import require, same
from engine.ir.index import Index
from engine.ir.nested import recur
from engine.ir.scalar import Scalar, scalar, where
from engine.ir.tensor import Indices, Tensor, contract, tabulate
from engine.ops.activations import swish
from engine.ops.registry import operator
from engine.ops.rules import (
    divided,
    require_choice,
    require_rank,
    require_shape,
)


@operator("CausalConvWithState")
def causal_convolution(
    x: Tensor, weight: Tensor, bias: Tensor | None, past_state: Tensor | None, *, activation: str, dilation: int = 1
) -> tuple[Tensor, Tensor]:
    require_rank("input", x, 3)
    require_rank("weight", weight, 3)
    require_choice("activation", activation, ("none", "silu", "swish"))
    (batch, channels, length), taps = x.shape, weight.shape[2]
    require(taps > 0, "the kernel is empty")
    require(dilation > 0, f"dilation must be positive, and is {dilation}")
    history = (taps - 1) * dilation
    require_shape("weight", weight, (channels, 1, taps))
    require_shape("bias", bias, [channels])
    require_shape("past_state", past_state, (batch, channels, history))

    def sample(index: Indices, position: Index) -> Scalar:
        recent = x[index[0], index[1], position - history]
        return recent if past_state is None else where(position < history, past_state[(*index[:2], position)], recent)

    y = contract(x.shape, [taps], lambda i, k: (sample(i, i[2] + k[0] * dilation), weight[i[1], 0, k[0]]))
    if bias is not None:
        y += bias.reshape((channels, 1))
    if activation != "none":
        y = swish(y, alpha=1)
    return y, tabulate((batch, channels, history), lambda i: sample(i, i[2] + length))


@operator("LinearAttention")
def linear_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    past_state: Tensor | None,
    decay: Tensor | None,
    beta: Tensor | None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    scale: float,
    update_rule: str,
    v_num_heads: int = 0,
    outputs: int,
) -> list[Tensor]:
    require_choice("update_rule", update_rule, ("linear", "gated", "delta", "gated_delta"))
    require((decay is not None) == ("gated" in update_rule), "takes decay with the gated rules, and only with them")
    require((beta is not None) == ("delta" in update_rule), "takes beta with the delta rules, and only with them")
    for name, x in (("query", query), ("key", key), ("value", value), ("decay", decay), ("beta", beta)):
        if x is not None:
            require_rank(name, x, 3)
            require_shape(name, x, (*query.shape[:2], x.shape[2]))
    heads = v_num_heads or kv_num_heads
    require(not v_num_heads or q_num_heads == kv_num_heads, "with v_num_heads, q_num_heads must equal kv_num_heads")
    queries, sharing = divided("q_num_heads", q_num_heads, kv_num_heads), divided("v_num_heads", heads, kv_num_heads)
    depth, width = divided("query's size", query.shape[2], q_num_heads), divided("value's size", value.shape[2], heads)
    batch, steps, _ = query.shape
    shape = (batch, heads, depth, width)
    require_shape("key", key, (batch, steps, kv_num_heads * depth))
    require_shape("past_state", past_state, shape)
    decays = 1 if decay is None or same(decay.shape[2], heads) else depth
    require_shape("decay", decay, (batch, steps, heads * decays))
    require_shape("beta", beta, (batch, steps, 1 if beta is None or beta.shape[2] == 1 else heads))
    retention = None if decay is None else decay.call("exp")

    def step(t: Index, states: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        state = states[0]
        if retention is not None:
            state *= retention.reindex((batch, heads, decays, 1), lambda i: (i[0], t, i[1] * decays + i[2]))
        k = key.reindex((batch, heads, depth, 1), lambda i: (i[0], t, i[1] // sharing * depth + i[2]))
        v = value.reindex((batch, heads, 1, width), lambda i: (i[0], t, i[1] * width + i[3]))
        if beta is not None:
            recalled = contract(v.shape, [depth], lambda i, d: (k[(*i[:2], *d, 0)], state[(*i[:2], *d, i[3])]))
            v = tabulate(v.shape, lambda i: beta.broadcast_at((i[0], t, i[1])) * (v[i] - recalled[i]))
        updated = state + k * v

        def factors(i: Indices, d: Indices) -> tuple[Scalar, Scalar]:
            return query[i[0], t, (i[1] // sharing * queries + i[2]) * depth + d[0]], updated[(*i[:2], *d, i[3])]

        read = contract((batch, heads, queries, width), [depth], factors)
        return [updated], [read, updated] if outputs > 2 else [read]

    initial = tabulate(shape, lambda _: 0, FLOAT32) if past_state is None else past_state.cast(FLOAT32)
    finals, (reads, *snapshots) = recur(steps, [initial], step)
    output = reads.transpose([1, 0, 2, 3, 4]).reshape((batch, steps, heads * queries * width))
    states = [*finals, *(x.transpose([1, 0, 2, 3, 4]) for x in snapshots)]
    factor = scale or 1 / scalar(depth, FLOAT32).call("sqrt")
    return [output * factor, *(x.stored_as((past_state or query).dtype) for x in states)]
