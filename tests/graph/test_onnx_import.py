from functools import cache

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser

from engine.errors import InvalidGraph, LimitExceeded, UnsupportedOperator
from engine.graph import storage
from engine.graph.onnx_import import import_onnx
from engine.lowering.graph import infer
from engine.ops import registry, schema
from tests.graph.documents import declared, graph, node


def model(text):
    return parser.parse_model('<ir_version: 10, opset_import: ["" : 24, "local" : 1]>' + text)


def imported(text):
    return import_onnx(model(text).SerializeToString())


def function(text, opset=24):
    return f'<domain: "local", opset_import: ["" : {opset}, "local" : 1]> {text}'


def test_a_model_has_the_id_of_the_same_json_graph():
    g = imported("""g (float[batch, 3] x, float[3] w) => (float[9] y) <float[3] w = {1, 2, 3}> {
        half = Constant <value_float = 0.5> ()
        t = Mul(x, w)
        u = Add(t, half)
        y = LeakyRelu <alpha = 0.1> (u) }""")
    steps = node("Mul", ["x", [1, 2, 3]], "t"), node("Add", ["t", 0.5], "u"), node("LeakyRelu", ["u"], "y", alpha=0.1)
    assert g.id == graph(*steps).id


def test_dimension_names_are_hints(engine):
    g = imported("g (float[n] a, float[n] b) => (float[n] y) { t = Concat <axis = 0> (a, a) y = Add(t, b) }")
    assert infer(g)["y"].shape == (None,)
    assert engine.run(g, {"a": np.float32([1]), "b": np.float32([2, 3])}).outputs["y"].tolist() == [3, 4]


def test_one_refusal_lists_every_unsupported_operator():
    with pytest.raises(UnsupportedOperator) as caught:
        imported("""g (float[2] x) => (float[2] y) {
            a = RandomUniformLike(x)
            b = RandomUniformLike(a)
            c = com.microsoft.FastGelu(b)
            y = SequenceConstruct(c) }""")
    assert [problem.message for problem in caught.value.problems] == [
        "'RandomUniformLike' is not supported (used by 2 nodes)",
        "'com.microsoft.FastGelu' is not supported: it is outside ONNX's default domain",
        "'SequenceConstruct' is not supported",
    ]


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.float8_e4m3fn, ml_dtypes.float4_e2m1fn])
def test_narrow_weights(engine, dtype):
    proto = model("g (float s) => (float[3] y) { y = DequantizeLinear(w, s) }")
    proto.graph.initializer.append(numpy_helper.from_array(np.array([1, 2, 3], dtype), "w"))
    y = engine.run(import_onnx(proto.SerializeToString()), {"s": np.array(2, np.float32)}).outputs["y"]
    assert y.tolist() == [2, 4, 6]


@pytest.mark.parametrize("data_type", [onnx.TensorProto.FLOAT, onnx.TensorProto.INT4, onnx.TensorProto.UINT2])
def test_a_weight_with_less_data_than_its_shape_is_refused(data_type):
    proto = model("g () => (float[3] w) { }")
    proto.graph.initializer.add(name="w", data_type=data_type, dims=[2**45], raw_data=b"1234")
    with pytest.raises(InvalidGraph, match="constant 'w'"):
        import_onnx(proto.SerializeToString())


def with_external_data(path, location):
    proto = model("g () => (float[2] w) { }")
    weight = proto.graph.initializer.add(name="w", data_type=1, dims=[2], data_location=onnx.TensorProto.EXTERNAL)
    weight.external_data.add(key="location", value=location)
    path.write_bytes(proto.SerializeToString())
    return path


def test_external_data_comes_only_from_the_models_folder(tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    for place in (folder / "inside", tmp_path / "outside"):
        place.write_bytes(np.float32([1, 2]).tobytes())
    (folder / "link").symlink_to(tmp_path / "outside")
    (folder / "up").symlink_to(tmp_path)
    path = with_external_data(folder / "m.onnx", "inside")
    assert import_onnx(path).constants["w"].array.tolist() == [1, 2]
    with pytest.raises(InvalidGraph, match="--models"):
        import_onnx(path.read_bytes())
    for location in ("../outside", str(tmp_path / "outside"), "link", "up/outside", "missing"):
        with pytest.raises(InvalidGraph, match="can't be read"):
            import_onnx(with_external_data(path, location))


def test_functions_are_inlined_with_their_attributes_and_opsets(engine):
    g = imported(
        "g (float[1, 2, 2] x) => (float y, float z) { y = local.outer <slope = 0.5> (x) z = local.outer(x) }"
        + function("outer <slope: float = 2.0> (x) => (y) { t = local.inner <a: float = @slope> (x) y = Neg(t) }")
        + function("inner <a> (x, unused) => (y) { t = LeakyRelu <alpha: float = @a> (x) y = Softmax(t) }", opset=11)
    )
    x = -np.arange(4, dtype=np.float32).reshape(1, 2, 2)
    outputs = engine.run(g, {"x": x}).outputs
    for name, slope in (("y", 0.5), ("z", 2)):
        np.testing.assert_allclose(outputs[name], -np.exp(slope * x) / np.exp(slope * x).sum(), rtol=1e-6)


def test_functions_that_multiply_or_recur_are_refused():
    main = "g (float x) => (float y) { y = local.f0(x) }"

    def chain(length, calls):
        bodies = [" ".join(f"v{k + 1} = local.f{at + 1}(v{k})" for k in range(calls)) for at in range(length)]
        return main + "".join(function(f"f{at} (v0) => (v{calls}) {{ {body} }}") for at, body in enumerate(bodies))

    with pytest.raises(LimitExceeded, match="FUSEWIRE_MAX_NODES"):
        imported(chain(12, 10))
    with pytest.raises(LimitExceeded, match="FUSEWIRE_MAX_NESTING"):
        imported(chain(40, 1))
    with pytest.raises(InvalidGraph, match="calls itself"):
        imported(main + function("f0 (x) => (y) { y = local.f0(x) }"))


@pytest.fixture
def branching(monkeypatch):
    """Lets graphs with If be read, whether or not it can be lowered."""
    if "If" not in registry.OPERATORS:
        monkeypatch.setitem(registry.OPERATORS, "If", [registry.Operator("If", 1, lambda condition: condition)])
    uncached = cache(schema.schema_of.__wrapped__)
    for module in ("builder", "canonical", "literals"):
        monkeypatch.setattr(f"engine.graph.{module}.schema_of", uncached)


def test_subgraphs_capture_outer_values_whatever_their_names(branching, tmp_path):
    g = imported("""g (bool c, float[3] x) => (float[3] y) {
        t = Exp(x)
        y = If (c) <then_branch = a () => (float[3] r) { r = Sub(x, t) }, else_branch = b () => (float[3] t) { }> }""")

    def written(*operands):
        branches = {"then_branch": {"nodes": [node("Sub", list(operands), "d")], "outputs": ["d"]}}
        step = node("If", ["c"], "y", **branches, else_branch={"outputs": ["e"]})
        return graph(step, node("Exp", ["x"], "e"), inputs={"c": declared([], "bool"), "x": declared([3])})

    assert g.nodes[-1].inputs == ("c", "t", "x", "t")
    assert g.id == written("x", "e").id != written("e", "x").id
    storage.save(g, tmp_path / "g")
    assert repr(storage.load(tmp_path / "g").nodes) == repr(g.nodes)
    with pytest.raises(InvalidGraph, match="'nowhere' is not defined"):
        written("x", "nowhere")
