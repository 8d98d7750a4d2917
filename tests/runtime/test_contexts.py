from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from engine.api import Ref
from engine.errors import Conflict, ContextNotFound, IndexOutOfRange, InvalidRequest, LimitExceeded, TensorNotFound
from engine.runtime import contexts
from tests.runtime.graphs import graph, lookup, node, ones, plus


def test_two_graphs_share_a_tensor_with_no_transfer(each_engine, monkeypatch):
    context = each_engine.contexts.create()
    each_engine.prepare(plus(2), ones(3))
    if each_engine.default_device.kind != "reference":
        monkeypatch.setattr(each_engine.default_device, "download", lambda _: pytest.fail("a transfer"))
    first = each_engine.run_in(context, plus(1), ones(3), keep={"y": "t"}, outputs=["y"])
    second = each_engine.run_in(context, plus(2), {"x": Ref("t")})
    assert (first.outputs, first.context_version) == ({}, 1)
    assert (second.outputs["y"].tolist(), second.context_version) == ([4, 4, 4], 1)


def test_state_is_fed_back_by_one_run_at_a_time(each_engine):
    context = each_engine.contexts.create(ones(20_000))
    first = context.read("x")
    with ThreadPoolExecutor(4) as threads:
        results = threads.map(lambda _: each_engine.run_in(context, plus(1), {}, keep={"y": "x"}), range(20))
        assert sorted(result.context_version for result in results) == list(range(1, 21))
    assert (context.read("x") == 21).all()
    assert (first == 1).all()


def test_a_written_tensor_is_a_copy_that_readers_cannot_change(engine):
    inputs = ones(3)
    context = engine.contexts.create(inputs)
    inputs["x"][:] = 2
    assert context.read("x").tolist() == [1, 1, 1]
    assert not context.read("x").flags.writeable


def test_a_run_that_fails_changes_nothing(engine):
    def too_late(_):
        raise TimeoutError

    context = engine.contexts.create(ones(1))
    with pytest.raises(IndexOutOfRange):
        engine.run_in(context, lookup(), {"i": np.array([7])}, keep={"y": "x"})
    with pytest.raises(TimeoutError):
        engine.run_in(context, plus(1), {}, keep={"y": "x"}, before_commit=too_late)
    with pytest.raises(Conflict, match="at version 0"):
        engine.run_in(context, plus(1), {}, keep={"y": "x"}, if_version=1)
    with pytest.raises(InvalidRequest, match="one name"):
        engine.run_in(context, graph({"x": [1]}, node("Neg", ["x"], "y"), outputs="xy"), {}, keep={"x": "t", "y": "t"})
    assert (context.version, context.read("x").tolist()) == (0, [1])


def test_what_is_missing_is_named(engine):
    context = engine.contexts.create({"state": np.ones(1, np.float32)})
    with pytest.raises(TensorNotFound, match="did you mean 'state'"):
        engine.run_in(context, plus(1), {"x": Ref("stat")})
    assert context.delete("state") == 1
    with pytest.raises(TensorNotFound):
        context.delete("state")
    with pytest.raises(Conflict):
        engine.contexts.create(id=context.id)
    engine.contexts.delete(context.id)
    with pytest.raises(ContextNotFound):
        engine.contexts.get(context.id)


def test_limits(new_engine):
    engine = new_engine(contexts=1, context_bytes=100, context_tensors=2)
    context = engine.contexts.create(ones(20))
    assert engine.run_in(context, plus(1), {}, keep={"y": "x"}).context_version == 1
    with pytest.raises(LimitExceeded, match=r"160 bytes.*FUSEWIRE_CONTEXT_BYTES"):
        engine.run_in(context, plus(1), {}, keep={"y": "other"})
    with pytest.raises(LimitExceeded, match="FUSEWIRE_CONTEXT_TENSORS"):
        context.write({"a": np.ones(0), "b": np.ones(0)})
    with pytest.raises(LimitExceeded, match="FUSEWIRE_CONTEXTS"):
        engine.contexts.create()
    assert (context.version, list(context.tensors)) == (1, ["x"])


def test_only_idle_contexts_expire(new_engine, monkeypatch):
    now = [0.0]
    monkeypatch.setattr(contexts, "monotonic", lambda: now[0])
    engine = new_engine(context_idle_s=10)
    idle, used, busy = (engine.contexts.create() for _ in range(3))
    with busy.held():
        now[0] = 8
        engine.contexts.get(used.id)
        now[0] = 12
        with pytest.raises(ContextNotFound):
            engine.contexts.get(idle.id)
        engine.contexts.expire()
    assert len(engine.contexts) == 2
    assert (used.expires_in_s, busy.expires_in_s) == (6, 10)
