"""Scaled dot-product attention, and rotary position embeddings."""

from functools import reduce

import numpy as np

from engine.dtypes import BOOL, FLOAT64, DType
from engine.ir.guards import require, same
from engine.ir.index import Index, Size
from engine.ir.scalar import Scalar, all_of, scalar, where
from engine.ir.tensor import Indices, Tensor, broadcast_shapes, contract, tabulate
from engine.ops.joining import concat
from engine.ops.registry import operator
from engine.ops.rules import (
    divided,
    replaced,
    require_choice,
    require_rank,
    require_shape,
)
from engine.ops.softmax import softmax


def _split_heads(name: str, x: Tensor, attribute: str, heads: int | None) -> Tensor:
    """The tensor as [batch, heads, sequence, size]."""
    require_rank(name, x, 3, 4)
    if x.rank == 4:
        require(not heads or same(x.shape[1], heads), f"{attribute} is {heads}, and {name} is {list(x.shape)}")
        return x
    require(heads is not None, f"needs {attribute}, since {name} has rank 3")
    size = divided(f"{name}'s last size", x.shape[2], heads or 0)
    return x.reshape((*x.shape[:2], heads or 0, size)).transpose([0, 2, 1, 3])


def _join_heads(x: Tensor) -> Tensor:
    return x.transpose([0, 2, 1, 3]).reshape((x.shape[0], x.shape[2], x.shape[1] * x.shape[3]))


def _after(name: str, past: Tensor | None, new: Tensor) -> Tensor:
    if past is None:
        return new
    require_rank(name, past, 4)
    require_shape(name, past, replaced(new.shape, 2, past.shape[2]))
    return concat(past, new, axis=2)


def _mask_bias(mask: Tensor, shape: tuple[Size, ...], dtype: DType) -> Tensor:
    """What a mask adds to the scores. Keys past the end of a short mask are hidden."""
    message = f"attn_mask is {list(mask.shape)}, which doesn't broadcast to the scores, {list(shape)}"
    require(1 <= mask.rank <= 4, message)
    require(mask.shape[-1] <= shape[3], message)
    require(all(map(same, broadcast_shapes(shape[:3], mask.shape[:-1]), shape[:3])), message)
    complete = same(mask.shape[-1], shape[3])

    def element(index: Indices) -> Scalar:
        if mask.dtype is BOOL:
            return where(mask[index], scalar(0, dtype), -np.inf)
        return where(complete or index[-1] < mask.shape[-1], mask[index].cast(dtype), -np.inf)

    return tabulate((*mask.shape[:-1], shape[3]), element)


def _visible(shape: tuple[Size, ...], past: Size, lengths: Tensor | None, left: int, right: int) -> Tensor:
    """Which keys lie in each query's window. A side of -1 is open."""

    def element(index: Indices) -> Scalar:
        batch, _, query, key = index
        if lengths is None:
            ahead: Scalar | Index = key - query - past
        else:
            ahead = scalar(key - query + shape[2]) - lengths[batch]
        return all_of(
            [lengths is None or lengths[batch] > key, left < 0 or ahead >= -left, right < 0 or ahead <= right]
        )

    return tabulate((1 if lengths is None else shape[0], 1, *shape[2:]), element)


@operator("Attention")
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    lengths: Tensor | None,
    *,
    is_causal: int,
    q_num_heads: int | None,
    kv_num_heads: int | None,
    qk_matmul_output_mode: int,
    scale: float | None,
    softcap: float,
    softmax_precision: DType | None,
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> list[Tensor]:
    require(q.rank == k.rank == v.rank, f"ranks differ: Q is {list(q.shape)}, K {list(k.shape)}, V {list(v.shape)}")
    require((past_key is None) == (past_value is None), "takes past_key and past_value together")
    require(past_key is None or lengths is None, "takes nonpad_kv_seqlen or a past, and not both")
    require_choice("qk_matmul_output_mode", qk_matmul_output_mode, range(4))
    left, right = left_window_size, right_window_size
    require(min(left, right) >= -1, f"window sizes must be -1 or more, and are {left} and {right}")
    queries = _split_heads("Q", q, "q_num_heads", q_num_heads)
    keys = _after("past_key", past_key, _split_heads("K", k, "kv_num_heads", kv_num_heads))
    values = _after("past_value", past_value, _split_heads("V", v, "kv_num_heads", kv_num_heads))
    batch, heads, count, depth = queries.shape
    require_shape("K, in heads,", keys, (batch, *keys.shape[1:3], depth))
    require_shape("V, in heads,", values, (*keys.shape[:3], values.shape[3]))
    require_shape("nonpad_kv_seqlen", lengths, [batch])
    group = divided("the count of query heads", heads, keys.shape[1])
    shape, dtype = (batch, heads, count, keys.shape[2]), q.dtype.compute

    products = contract(shape, [depth], lambda i, d: (queries[i[:3] + d], keys[i[0], i[1] // group, i[3], d[0]]))
    scaled = products * (1 / scalar(depth, dtype).call("sqrt") if scale is None else scale)
    capped = (scaled / softcap).call("tanh") * softcap if softcap > 0 else scaled
    biases = [] if mask is None else [_mask_bias(mask, shape, dtype)]
    if is_causal or lengths is not None or max(left, right) >= 0:
        visible = _visible(shape, past_key.shape[2] if past_key else 0, lengths, left, 0 if is_causal else right)
        biases.append(visible.where(scalar(0, dtype), -np.inf))
    biased = reduce(lambda a, b: a + b, biases, capped)
    weights = softmax(biased.cast(FLOAT64) if softmax_precision is FLOAT64 else biased, axis=3).cast(dtype)
    y = contract(
        (*shape[:3], values.shape[3]),
        shape[3:],
        lambda i, j: (weights[i[:3] + j], values[i[0], i[1] // group, j[0], i[3]].cast(dtype)),
    )
    if mask is not None or lengths is not None or left >= 0:
        bias = reduce(lambda a, b: a + b, biases)
        blind = bias.reduce("max", [bias.rank - 1]).eq(-np.inf)
        y, weights = blind.where(0, y), blind.where(0, weights)
    return [
        y if q.rank == 4 else _join_heads(y),
        keys,
        values,
        (scaled, capped, biased, weights)[qk_matmul_output_mode],
    ]


@operator("RotaryEmbedding")
def rotary_embedding(
    x: Tensor,
    cos_cache: Tensor,
    sin_cache: Tensor,
    position_ids: Tensor | None,
    *,
    interleaved: int,
    num_heads: int | None,
    rotary_embedding_dim: int,
) -> Tensor:
    heads = _split_heads("X", x, "num_heads", num_heads)
    batch, _, length, size = heads.shape
    rotated = rotary_embedding_dim or size
    require(rotary_embedding_dim >= 0, f"rotary_embedding_dim can't be negative: {rotated}")
    require(rotated <= size, f"rotary_embedding_dim is {rotated}, and a head has only {size}")
    half = divided("the rotated size", rotated, 2)
    require_rank("cos_cache", cos_cache, 3 if position_ids is None else 2)
    require_shape("cos_cache", cos_cache, (*cos_cache.shape[:-1], half))
    require_shape("sin_cache", sin_cache, cos_cache.shape)
    tokens = cos_cache.shape[:2] if position_ids is None else position_ids.shape
    fits = len(tokens) == 2 and all(map(same, broadcast_shapes(tokens, (batch, length)), (batch, length)))
    require(fits, f"has positions for {list(tokens)} tokens, and X has {[batch, length]}")
    require(cos_cache.size != 0 or heads.size == 0, "cos_cache is empty")

    def element(index: Indices) -> Scalar:
        token, feature = (index[0], index[2]), index[3]
        row = (
            token
            if position_ids is None
            else [position_ids.broadcast_at(token).as_index(cos_cache.shape[0], checked=True)]
        )
        pair, second = (feature // 2, feature % 2) if interleaved else (feature % half, feature // half)
        cosine, sine = (cache.broadcast_at((*row, pair)) for cache in (cos_cache, sin_cache))
        partner = heads[(*index[:3], feature + (1 - 2 * second) * (1 if interleaved else half))]
        return where(
            feature < rotated, heads[index] * cosine + where(second > 0, partner, -partner) * sine, heads[index]
        )

    result = tabulate(heads.shape, element)
    return result if x.rank == 4 else _join_heads(result)
