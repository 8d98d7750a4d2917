import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from engine.runtime import compilation
from engine.runtime.disk import DiskCache
from engine.runtime.programs import CHUNK_CHARACTERS, chunks
from tests.runtime.graphs import graph, node, ones, plus, shifted


def outcome(engine, graph, inputs):
    stats = engine.run(graph, inputs).stats
    return stats.cache, stats.builds


def files(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_memory_then_disk_and_no_build_for_new_sizes_or_weights(new_engine, tmp_path):
    first, second, third = (shifted(seed)[0] for seed in range(3))
    engine = new_engine(tmp_path)
    assert outcome(engine, first, ones(2, 1024)) == ("miss", 1)
    assert outcome(engine, first, ones(2, 1024)) == ("memory", 0)
    assert outcome(engine, first, ones(77, 1024)) == ("memory", 0)
    assert outcome(engine, second, ones(2, 1024)) == ("miss", 0)
    assert outcome(new_engine(tmp_path), third, ones(2, 1024)) == ("miss", 0)
    result = new_engine(tmp_path).run(first, ones(5, 1024))
    assert (result.stats.cache, result.stats.builds) == ("disk", 0)
    np.testing.assert_array_equal(result.outputs["y"][4], shifted(0)[1] + 1)


def test_another_compiler_makes_its_own_plans(new_engine, tmp_path, monkeypatch):
    new_engine(tmp_path).run(plus(1), ones(3))
    monkeypatch.setattr(compilation, "compiler_version", lambda: "next")
    assert outcome(new_engine(tmp_path), plus(1), ones(3)) == ("miss", 0)


def test_compile_specialises_for_one_shape_and_that_lasts(new_engine, tmp_path):
    engine = new_engine(tmp_path)
    engine.run(plus(1), ones(32))
    assert engine.compile(plus(1), {"x": [32]})["signature"] == {"x": [32]}
    assert engine.ready(plus(1), ones(32)).plan.signature == {"x": [32]}
    assert engine.ready(plus(1), ones(33)).plan.signature == {"x": ["n"]}
    assert new_engine(tmp_path).plan(plus(1), {"x": [32]})["signature"] == {"x": [32]}


@pytest.mark.parametrize("kind", ["plans", "kernels", "programs"])
def test_a_damaged_entry_is_a_miss_and_is_mended(new_engine, tmp_path, kind):
    new_engine(tmp_path).run(plus(1), ones(3))
    for path in files(tmp_path / kind):
        path.write_bytes(path.read_bytes()[:-1])
    result = new_engine(tmp_path).run(plus(1), ones(3))
    assert (result.stats.cache, result.outputs["y"].tolist()) == ("miss", [2, 2, 2])
    assert outcome(new_engine(tmp_path), plus(1), ones(3)) == ("disk", 0)


def test_an_entry_that_is_whole_but_foreign_is_a_miss(new_engine, tmp_path):
    new_engine(tmp_path).run(plus(1), ones(3))
    for path in files(tmp_path / "plans") + files(tmp_path / "programs"):
        DiskCache(tmp_path, 1 << 30).put(str(path.relative_to(tmp_path).with_suffix("")), b"from some other program")
    assert outcome(new_engine(tmp_path), plus(1), ones(3)) == ("miss", 1)


def test_a_folder_that_is_unwritable_or_vanishes_stops_nothing(new_engine, tmp_path):
    (tmp_path / "file").touch()
    assert outcome(new_engine(tmp_path / "file" / "cache"), plus(1), ones(3)) == ("miss", 1)
    disk = DiskCache(tmp_path / "cache", 1 << 20)
    disk.put("a/b", b"1")
    shutil.rmtree(tmp_path / "cache")
    assert (disk.get("a/b"), disk.keys_under("a")) == (None, [])
    disk.put("a/b", b"2")
    assert disk.get("a/b") == b"2"


def test_an_entry_under_another_key_is_a_miss(tmp_path):
    disk = DiskCache(tmp_path, 1 << 20)
    disk.put("a/one", b"1")
    shutil.copy(tmp_path / "a/one.entry", tmp_path / "a/two.entry")
    assert (disk.get("a/one"), disk.get("a/two")) == (b"1", None)


def test_the_folder_stays_within_its_limit_and_keeps_what_is_used(tmp_path):
    disk = DiskCache(tmp_path, 400_000)
    disk.put("a/used", b"kept")
    (tmp_path / "notes.txt").touch()
    for number in range(200):
        disk.put(f"a/{number}", bytes(8000))
        assert disk.get("a/used") == b"kept"
    assert 200_000 < sum(path.stat().st_size for path in files(tmp_path)) <= 400_000
    assert (tmp_path / "notes.txt").exists()


def test_readers_see_whole_entries_while_others_write(tmp_path):
    def write_and_read(number):
        disk = DiskCache(tmp_path, 1 << 30)
        disk.put("a/key", bytes([number]) * 100_000)
        return len(set(disk.get("a/key")))

    with ThreadPoolExecutor(4) as threads:
        assert set(threads.map(write_and_read, range(40))) == {1}


def test_simultaneous_callers_share_one_compilation(new_engine, monkeypatch):
    calls, compile_plan = [], compilation.compile_plan
    monkeypatch.setattr(compilation, "compile_plan", lambda *arguments: calls.append(1) or compile_plan(*arguments))
    engine = new_engine()
    with ThreadPoolExecutor(6) as threads:
        builds = sum(threads.map(lambda size: engine.prepare(plus(1), ones(size)).builds, range(1, 7)))
    assert (len(calls), builds) == (1, 1)


@pytest.mark.parametrize("limit", [{"cache_memory_bytes": 2_500_000}, {"memory_bytes": 1_500_000}])
def test_eviction_spares_pinned_graphs_and_runs_in_flight(new_engine, limit):
    engine, inputs = new_engine(**limit), ones(1, 65_536)
    (pinned, _), (oldest, weight), *others = (shifted(seed, 65_536) for seed in range(8))
    engine.pin(pinned.id)
    engine.run(pinned, inputs)
    engine.run(oldest, inputs)
    in_flight = engine.ready(oldest, inputs)
    for other, _ in others:
        engine.run(other, inputs)
    assert engine.ready(pinned, inputs) is not None
    assert engine.ready(oldest, inputs) is None
    np.testing.assert_array_equal(in_flight.run(inputs)[0]["y"][0], weight + 1)


def test_forgetting_a_graph_frees_its_weights_at_once(new_engine):
    engine, (g, weight) = new_engine(), shifted(0)
    engine.run(g, ones(1, 1024))
    before = engine.default_device.bytes_in_use
    engine.forget(g.id)
    assert engine.default_device.bytes_in_use == before - weight.nbytes


def test_chunks_are_balanced_and_ignore_order():
    kernels = {f"k{n}": "x" * (CHUNK_CHARACTERS * n // 10) for n in range(1, 9)}
    parts = chunks(kernels, 2)
    assert parts == chunks(dict(reversed(kernels.items())), 2)
    assert [sum(int(name[1]) for name in part) for part in parts] == [18, 18]
    assert chunks({"a": "x", "b": "y"}, 8) == [["a", "b"]]
    assert chunks({}, 8) == []


def test_a_plan_whose_guards_pass_64_bits_is_stored(new_engine, tmp_path):
    g = graph(
        {"x": ["n"]},
        node("Slice", ["x", [-1], [-(2**63)], [0], [-1]], "y"),
        node("Slice", ["y", [-(2**63)], [2]], "z"),
        outputs="z",
    )
    assert new_engine(tmp_path).run(g, ones(3)).outputs["z"].shape == (2,)
    assert new_engine(tmp_path).run(g, ones(4)).stats.cache == "disk"
