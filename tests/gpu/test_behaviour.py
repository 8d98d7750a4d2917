"""What the GPU's kernels promise besides right answers."""

from dataclasses import replace

import numpy as np
import pytest

from engine.api import RunOptions
from tests.gpu.cases import ATTENTIONS, attention, convolutions, matmul, random
from tests.runtime.graphs import graph, node


@pytest.mark.parametrize("case", [matmul(5, 40, 9), ATTENTIONS["tf32"]], ids=["matmul", "attention"])
def test_a_split_product_that_meets_an_infinity_is_redone(cores_engine, case):
    name, x = list(case.inputs.items())[-1]
    inputs = case.inputs | {name: np.where(np.arange(x.size).reshape(x.shape) == 3, np.inf, x).astype(x.dtype)}
    got, wanted = (
        cores_engine.run(case.graph(), inputs, RunOptions(device=d)).outputs["y"] for d in (None, "reference")
    )
    assert 0 < np.isinf(wanted).sum() < wanted.size
    np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_a_split_product_keeps_the_range_of_float32(cores_engine, scale):
    case = matmul(5, 40, 9)
    replace(case, inputs={"x": case.inputs["x"] * np.float32(scale)}, nodes=[node("MatMul", ["x", "w"], "y")]).check(
        cores_engine
    )


def test_a_whole_quotient_of_a_product_stays_whole(cores_engine):
    x = np.arange(-128, 128, dtype=np.float32).reshape(16, 16) * 41
    nodes = node("MatMul", ["x", "w"], "p"), node("Div", ["p", 41.0], "y")
    subject = graph({"x": [16, 16]}, *nodes, w=np.eye(16, dtype=np.float32))
    np.testing.assert_array_equal(cores_engine.run(subject, {"x": x}).outputs["y"], x / 41)


def test_a_new_batch_size_builds_nothing_and_repeats_its_bits(cores_engine):
    subject = matmul(1, 200, 24, open_axes=1).graph()
    cores_engine.run(subject, {"x": random(1, 200)})
    first, second = (cores_engine.run(subject, {"x": random(70, 200)}) for _ in range(2))
    assert first.stats.cache == "memory"
    assert first.outputs["y"].tobytes() == second.outputs["y"].tobytes()


def test_attention_stores_no_scores(cores_engine):
    case = attention(4096, 4096, 8)
    assert cores_engine.plan(case.graph(), {})["scratch_bytes"] == 0


def test_causal_attention_never_reads_hidden_blocks(cores_engine):
    case = attention(16, 256, 8, heads=(1, 1), causal=1)
    wanted = cores_engine.run(case.graph(), case.inputs).outputs["y"]
    case.inputs["v"][:, :, 128:] = np.nan
    np.testing.assert_array_equal(cores_engine.run(case.graph(), case.inputs).outputs["y"], wanted)


def test_float16_precision_halves_what_is_stored_between_contractions(cores_engine):
    subject, shapes = convolutions(16).graph(), {"x": (64, 3, 5, 4)}
    full, half = (cores_engine.plan(subject, shapes, RunOptions(p))["scratch_bytes"] for p in ("float32", "float16"))
    assert 2 * half == full


def test_projections_share_a_launch_whatever_their_epilogues(cores_engine):
    products = [node("MatMul", ["x", f"w{name}"], name) for name in "qkv"]
    weights = {f"w{name}": random(512, 512) + n for n, name in enumerate("qkv")}
    nodes = [*products, node("Mul", ["q", 0.5], "a"), node("Tanh", ["k"], "b")]
    subject = graph({"x": ["batch", "length", 512]}, *nodes, outputs=["a", "b", "v"], **weights)
    assert len(cores_engine.plan(subject, {"x": (1, 9, 512)})["steps"]) == 1
