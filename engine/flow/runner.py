"""A runner that makes a tree of stages for each graph that is more than one program."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from functools import partial
from typing import Any

from msgspec.structs import replace

from engine.dtypes import Array
from engine.errors import InvalidGraph, InvalidTensor, LimitExceeded
from engine.flow.facts import find_facts
from engine.flow.stages import unforeseen_plan
from engine.flow.tree import TreeWorkload
from engine.graph.model import Graph
from engine.graph.strip import stripped
from engine.lowering.contents import NeedsContents
from engine.lowering.walk import NeedsStages
from engine.runtime.compilation import Compiled, Order
from engine.runtime.device import Value
from engine.runtime.options import RunOptions, Stats
from engine.runtime.runner import Runner
from engine.runtime.workers import CompileLimit


class FlowRunner(Runner):
    def plan(self, graph: Graph, placeholders: Mapping[str, Value], options: RunOptions) -> dict[str, Any]:
        order = self._order(graph, placeholders, options, by_shape=True)
        if not (tree := self._tree_for(order)):
            try:
                return super().plan(graph, placeholders, options)
            except NeedsStages as need:
                tree = self._split(order, need)
            except NeedsContents:
                plan = unforeseen_plan(graph, on_host=order.device.kind == "reference")
                return {**plan, "signature": {name: list(x.shape) for name, x in placeholders.items()}, "pinned": []}

        def describe(stage: Graph, inputs: Mapping[str, Array], on_host: bool) -> dict[str, Any] | None:
            with _if_foreseeable():
                return self.plan(stage, inputs, replace(options, device="reference") if on_host else options)
            return None

        return {**tree.preview(order, describe), "signature": tree.plan.signature, "pinned": []}

    def tune(self, graph: Graph, placeholders: Mapping[str, Value], options: RunOptions) -> None:
        order = self._order(graph, placeholders, options, exact=True, by_shape=True)
        if tree := self._tree_for(order):
            for stage, inputs in _device_stages(tree, order):
                self.tune(stage, inputs, options)
        else:
            super().tune(graph, placeholders, options)

    def _tree_for(self, order: Order) -> TreeWorkload | None:
        found = self.cache.find(order)
        return found[0] if found and isinstance(found[0], TreeWorkload) else None

    def _split(self, order: Order, need: NeedsStages) -> TreeWorkload:
        facts = self._compilation.workers.call(find_facts, stripped(order.graph), order.example(), need.cuts)
        return TreeWorkload(self, order.graph, order.device, facts)

    def _compile(self, order: Order) -> Compiled:
        """A tree's stages are compiled now as far as they can be foreseen, so that its runs seldom wait for one."""
        try:
            return super()._compile(order)
        except NeedsStages as need:
            tree = self._split(order, need)
        options = RunOptions(order.options.precision, order.options.fuse, order.device.id)

        def prepare(stage: Graph, inputs: Mapping[str, Array]) -> Stats | None:
            with _if_foreseeable():
                return self.prepare(stage, inputs, options, by_shape=True)[1]
            return None

        with ThreadPoolExecutor(max(1, self._compilation.workers.count), "stages") as threads:
            jobs = [
                threads.submit(copy_context().run, partial(prepare, *stage)) for stage in _device_stages(tree, order)
            ]
        stats = [prepared for job in jobs if (prepared := job.result())]
        from_disk = {prepared.cache for prepared in stats} - {"memory"} == {"disk"}
        return Compiled(tree, "disk" if from_disk else "miss", sum(prepared.builds for prepared in stats))


def _device_stages(tree: TreeWorkload, order: Order) -> list[tuple[Graph, Mapping[str, Array]]]:
    """Each with placeholders for its inputs, if their ranks are known."""
    found = []
    tree.preview(order, lambda stage, inputs, on_host: None if on_host else found.append((stage, inputs)))
    return found


@contextmanager
def _if_foreseeable() -> Iterator[None]:
    """A stage may need a run's values, or refuse the sizes that stand for them. It is then left to the run."""
    try:
        yield
    except CompileLimit:
        raise
    except (InvalidGraph, InvalidTensor, LimitExceeded):
        pass
