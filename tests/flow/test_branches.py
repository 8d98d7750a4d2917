import numpy as np
import pytest

from engine.api import RunOptions
from tests.flow.graphs import BOOL, body, choice, floats, kinds
from tests.runtime.graphs import graph, node


def by_sign(name="y"):
    nodes = [node("ReduceMax", ["x"], "top"), node("Greater", ["top", 0], "positive")]
    branch = choice("positive", "y", node("Sqrt", ["x"], name + "1"), node("Concat", ["x", "x"], name + "2", axis=0))
    return graph({"x": ["n"]}, *nodes, branch)


def test_the_data_chooses_a_branch(run):
    assert run(by_sign(), x=floats(4, 9)).tolist() == [2, 3]
    assert run(by_sign(), x=floats(-1)).tolist() == [-1, -1]


def test_both_branches_are_built_at_once_and_shown_in_the_plan(new_engine):
    engine = new_engine()
    assert engine.run(by_sign(), {"x": floats(4, 9)}).stats.builds >= 3
    stats = engine.run(by_sign("other"), {"x": floats(-4, -9, -1)}, RunOptions(profile=True)).stats
    assert (stats.cache, stats.kernels, stats.profile[-1].nodes) == ("memory", 2, ["other2"])
    plan = engine.plan(by_sign("other"), {"x": [3]})
    assert kinds(plan) == ["kernel", "if"]
    assert [plan["steps"][1][side]["steps"][0]["nodes"] for side in ("then", "else")] == [["other1"], ["other2"]]


def squeezing():
    """What PyTorch writes for `x.squeeze(1)`."""
    test = [node("Shape", ["x"], "width", start=1), node("Equal", ["width", 1], "thin")]
    branch = choice("thin", "u", node("Squeeze", ["t", [1]], "a"), node("Identity", ["t"], "b"))
    return graph({"x": ["n", "m"]}, *test, node("Neg", ["x"], "t"), branch, node("Abs", ["u"], "y"))


@pytest.mark.parametrize(("shape", "expected"), [((3, 1), (3,)), ((3, 2), (3, 2))])
def test_a_branch_that_sizes_choose_is_inlined_and_fuses(engine, shape, expected):
    result = engine.run(squeezing(), {"x": np.ones(shape, np.float32)})
    np.testing.assert_array_equal(result.outputs["y"], np.ones(expected, np.float32), strict=True)
    assert len(engine.plan(squeezing(), {"x": shape})["steps"]) == 1


def test_a_branch_that_constants_rule_out_need_not_fit(run, engine):
    g = graph({"x": [3]}, choice(False, "y", node("Squeeze", ["x", [0]], "a"), node("Neg", ["x"], "b")))
    assert engine.validate(g).outputs["y"].shape == (3,)
    assert run(g, x=floats(1, 2, 3)).tolist() == [-1, -2, -3]


def test_a_branch_that_is_not_taken_need_not_suit_the_inputs(run):
    g = graph({"c": BOOL, "x": ["n"]}, choice("c", "y", node("Gather", ["x", [0]], "a"), node("Neg", ["x"], "b")))
    assert run(g, c=np.array(False), x=floats()).shape == (0,)


def test_a_branch_that_sizes_choose_may_hold_a_host_step(run):
    test = [node("Size", ["x"], "size"), node("Greater", ["size", 2], "long")]
    g = graph({"x": ["n"]}, *test, choice("long", "y", node("Unique", ["x"], "a"), node("Neg", ["x"], "b")))
    assert [run(g, x=floats(*[5] * n)).tolist() for n in (2, 3, 0)] == [[-5, -5], [5], []]


def test_a_branch_may_give_an_outer_value_or_a_constant(run):
    then, otherwise = body("", outputs="x x"), body("", outputs="k x", k=floats(7))
    g = graph(
        {"c": BOOL, "x": [2]}, node("If", ["c"], ["y", "z"], then_branch=then, else_branch=otherwise), outputs="yz"
    )
    x = floats(1, 2)
    y, z = run(g, c=np.array(True), x=x)
    assert y.tolist() == z.tolist() == [1, 2] and not (np.shares_memory(x, y) or np.shares_memory(y, z))
    assert run(g, c=np.array(False), x=x)[0].tolist() == [7]
