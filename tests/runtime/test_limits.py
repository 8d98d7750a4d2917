import numpy as np
import pytest

from engine.api import RunOptions
from engine.errors import InvalidTensor, LimitExceeded
from engine.runtime.ledger import Ledger
from tests.runtime.graphs import graph, node, ones, plus

DEVICES = pytest.mark.parametrize(
    "options", [RunOptions(), RunOptions(device="reference")], ids=["default", "reference"]
)


@DEVICES
def test_a_huge_output_is_refused_before_anything_is_allocated(new_engine, options):
    engine = new_engine()
    before = engine.default_device.bytes_in_use
    with pytest.raises(LimitExceeded, match="FUSEWIRE_RUN_BYTES"):
        engine.run(graph({"x": [1, 1]}, node("Expand", ["x", [1 << 24, 1 << 24]], "y")), ones(1, 1), options)
    assert engine.default_device.bytes_in_use < before + 1024


@DEVICES
def test_a_warm_graph_is_budgeted_again_for_each_shape(new_engine, options):
    engine, square = new_engine(run_operations=10**6), graph({"x": ["n", "n"]}, node("MatMul", ["x", "x"], "y"))
    assert engine.run(square, ones(4, 4), options).outputs["y"][0, 0] == 4
    with pytest.raises(LimitExceeded, match="FUSEWIRE_RUN_OPERATIONS"):
        engine.run(square, ones(200, 200), options)


@DEVICES
def test_work_on_constants_is_budgeted_too(new_engine, options):
    weight = np.ones((200, 200), np.float32)
    folded = graph({"x": [1]}, node("MatMul", ["w", "w"], "t"), node("Add", ["t", "x"], "y"), w=weight)
    with pytest.raises(LimitExceeded, match="FUSEWIRE_RUN_OPERATIONS"):
        new_engine(run_operations=10**6).run(folded, ones(1), options)


def test_memory_that_callers_hold_is_counted_until_they_drop_it(new_engine):
    engine, inputs, held = new_engine(memory_bytes=4 << 20), ones(1 << 18), []
    with pytest.raises(LimitExceeded, match="FUSEWIRE_MEMORY_BYTES"):
        for _ in range(5):
            held.append(engine.run(plus(1), inputs).outputs["y"])
    assert held and all((y == 2).all() for y in held)
    held.clear()
    assert (engine.run(plus(1), ones(300_000)).outputs["y"] == 2).all()


@pytest.mark.parametrize(
    ("shape", "error"), [([1 << 40], LimitExceeded), ([-1], InvalidTensor), ([1 << 70], InvalidTensor)]
)
def test_warming_up_for_an_absurd_shape_is_refused(engine, shape, error):
    with pytest.raises(error):
        engine.warm(plus(1), {"x": shape})


def test_the_ledger_evicts_only_what_it_must_and_then_refuses():
    ledger = Ledger(100)
    spare = [ledger.charge(30), ledger.charge(30)]
    ledger.evictors.append(lambda: bool(spare and spare.pop()))
    with pytest.raises(LimitExceeded):
        ledger.charge(101)
    held = ledger.charge(50)
    assert (ledger.used, len(spare)) == (80, 1)
    with pytest.raises(LimitExceeded):
        ledger.charge(51)
    assert ledger.used == held.nbytes
