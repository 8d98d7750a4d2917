"""The recurrent layers, against ONNX Runtime and against plain loops."""

import numpy as np
import pytest

from engine.graph.parse import parse_graph
from tests.ops.nodes import peer_node, random
from tests.ops.together import case, check_together, onnx_reference

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
STEPS, FEATURES = 5, 7


def layer(op, batch, hidden, *, ragged=False, direction="forward", **attributes):
    directions, rows = 1 + (direction == "bidirectional"), GATES[op] * hidden
    lengths = (np.arange(batch, dtype=np.int32) * 3 % STEPS + 1) if ragged else None
    operands = [random(STEPS, batch, FEATURES), random(directions, rows, FEATURES) / 3]
    operands += [random(directions, rows, hidden) / hidden**0.5, random(directions, 2 * rows), lengths]
    operands += [random(directions, batch, hidden, seed=1)]
    if op == "LSTM":
        operands += [random(directions, batch, hidden, seed=2), random(directions, 3 * hidden)]
    return case(op, *operands, outputs=2 + (op == "LSTM"), hidden_size=hidden, direction=direction, **attributes)


def peer(one):
    return peer_node(one.op, one.operands, one.attributes, outputs=one.outputs, opset=14)


def test_layers(each_engine):
    cases = [
        layer("LSTM", 9, 21, ragged=True, direction="bidirectional"),
        layer("GRU", 1, 70, direction="reverse", linear_before_reset=1),
        layer("GRU", 5, 3, ragged=True, direction="bidirectional"),
        layer("RNN", 2, 1),
    ]
    check_together(each_engine, cases, peer)


def test_attributes(engine):
    cases = [
        layer("LSTM", 2, 3, clip=0.4),
        layer("LSTM", 2, 3, input_forget=1),
        layer(
            "LSTM", 2, 3, activations=["HardSigmoid", "Relu", "Softsign"], activation_alpha=[0.3], activation_beta=[0.4]
        ),
        layer("GRU", 3, 4, ragged=True, direction="reverse", clip=0.7),
        layer("RNN", 2, 3, direction="bidirectional", activations=["Relu", "Sigmoid"]),
        layer("RNN", 2, 3, activations=["ScaledTanh"], activation_alpha=[0.5], activation_beta=[2.0]),
    ]
    check_together(engine, cases, peer, device="reference")


def test_a_new_length_or_batch_builds_nothing(each_engine):
    _, w, r = layer("LSTM", 1, 20).operands[:3]
    graph = parse_graph(
        {
            "inputs": {"x": {"dtype": "float32", "shape": ["steps", "batch", FEATURES]}},
            "constants": {"w": w, "r": r},
            "nodes": [{"op": "LSTM", "inputs": ["x", "w", "r"], "outputs": ["y"]}],
            "outputs": ["y"],
        }
    )
    each_engine.prepare(graph, {"x": random(3, 2, FEATURES)})
    for steps, batch in ((1, 1), (40, 3), (6, 70)):
        x = random(steps, batch, FEATURES)
        result = each_engine.run(graph, {"x": x})
        assert result.stats.cache == "memory"
        np.testing.assert_allclose(result.outputs["y"], peer(case("LSTM", x, w, r, hidden_size=20))[0], atol=1e-5)


def test_linear_attention(each_engine):
    def delta_rule(width):
        shapes = [(2, 2, 6), (2, 2, 3), (2, 2, width), (2, 1, 3, width), (2, 2, 1), (2, 2, 1)]
        operands = [random(*shape, seed=seed) / 2 for seed, shape in enumerate(shapes)]
        return case("LinearAttention", *operands, outputs=2 + (width > 1), q_num_heads=2, kv_num_heads=1)

    check_together(each_engine, [delta_rule(1), delta_rule(40)], onnx_reference, opset=29)


def arm_lstm(one):
    """As Android's neural networks API states it, one gate at a time."""
    x, w, r, bias, h, c, peepholes, norm, projection, projection_bias = one.operands
    coupled, layout = one.attributes.get("coupled"), one.attributes.get("layout")
    names = "ofc" if coupled else "iofc"

    def part(tensor, name, among=names):
        return np.split(tensor.astype(np.float64), len(among))[among.index(name)]

    def gate(name, now, h, c):
        total = now @ part(w, name).T + h @ part(r, name).T
        if peepholes is not None and name != "c":
            total += part(peepholes, name, names[:-1]) * c
        if norm is not None:
            total = (total - total.mean(1, keepdims=True)) / np.sqrt(total.var(1, keepdims=True) + 1e-8)
            total *= part(norm, name)
        total += part(bias, name)
        return np.tanh(total) if name == "c" else 1 / (1 + np.exp(-total))

    def clip(value, name):
        return value.clip(-one.attributes.get(name, np.inf), one.attributes.get(name, np.inf))

    outputs = []
    for now in x.swapaxes(0, 1) if layout else x:
        forget = gate("f", now, h, c)
        c = clip(forget * c + (1 - forget if coupled else gate("i", now, h, c)) * gate("c", now, h, c), "cell_clip")
        h = gate("o", now, h, c) * np.tanh(c)
        if projection is not None:
            h = clip(h @ projection.T + projection_bias, "projection_clip")
        outputs.append(h)
    return [result.astype(np.float32) for result in (np.stack(outputs, layout or 0), h, c)]


def arm_layer(*, peepholes=False, norm=False, projected=False, **attributes):
    batch, hidden = 5, 18
    rows, width = (3 if attributes.get("coupled") else 4) * hidden, 6 if projected else hidden
    x = random(batch, STEPS, FEATURES) if attributes.get("layout") else random(STEPS, batch, FEATURES)
    operands = [x, random(rows, FEATURES) / 2, random(rows, width) / 3, random(rows)]
    operands += [random(batch, width, seed=1), random(batch, hidden), random(rows - hidden) if peepholes else None]
    operands += [random(rows, seed=1) if norm else None, *([random(6, hidden), random(6)] if projected else [None] * 2)]
    return case("fusewire.LSTM", *operands, outputs=3, **attributes)


EVERYTHING = arm_layer(peepholes=True, norm=True, projected=True, coupled=1, cell_clip=0.8, projection_clip=1.5)


def test_arm_lstm_with_every_option(each_engine):
    check_together(each_engine, [EVERYTHING], arm_lstm)


@pytest.mark.parametrize("option", [None, "peepholes", "norm", "projected", "coupled", "layout"])
def test_arm_lstm_with_one_option(engine, option):
    check_together(engine, [arm_layer(**({option: 1} if option else {}))], arm_lstm, device="reference")
