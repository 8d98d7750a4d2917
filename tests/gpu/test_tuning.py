"""The tuner, with times that the test dictates, since real ones would make it flaky."""

from dataclasses import replace

import numpy as np
import pytest

from engine.api import Engine
from engine.runtime import tuning
from tests.gpu.cases import PORTABLE, matmul

CASE = matmul(40, 48, 40, open_axes=1)
SHAPES = {"x": CASE.inputs["x"].shape}


def kernel_of(plan):
    return plan["steps"][-1]["kernel"]


@pytest.fixture
def favour_another(monkeypatch):
    """Makes every kernel seem faster than the first one seen. The answers of those in `spoiled` seem wrong."""
    measure, seen, spoiled = tuning._measured, [], []

    def measured(workload, order, inputs):
        trial = measure(workload, order, inputs)
        seen.append(workload.plan.steps[-1].classes[0].kernel)
        time = 2.0 if seen[-1] == seen[0] else 1.0
        outputs = {name: x * (-1 if spoiled and time == 1 else 1) for name, x in trial.outputs.items()}
        return replace(trial, times=dict.fromkeys(trial.times, time), whole=time, outputs=outputs)

    monkeypatch.setattr(tuning, "_measured", measured)
    monkeypatch.setattr(tuning, "_TRIALS", 2)
    return spoiled


def test_the_faster_schedule_serves_and_outlives_a_restart(favour_another, device_id, tmp_path):
    graph = CASE.graph()
    with Engine(device=device_id, target=PORTABLE, cache_dir=tmp_path) as engine:
        untuned = kernel_of(engine.compile(graph, SHAPES))
        tuned = kernel_of(engine.compile(graph, SHAPES, tune=True))
        assert tuned != untuned
        wanted = CASE.inputs["x"] @ CASE.constants["w"] + CASE.constants["b"]
        np.testing.assert_allclose(engine.run(graph, CASE.inputs).outputs["y"], wanted, atol=1e-4)
    with Engine(device=device_id, target=PORTABLE, cache_dir=tmp_path) as engine:
        assert engine.run(graph, CASE.inputs).stats.builds == 0
        assert kernel_of(engine.plan(graph, SHAPES)) == tuned


def test_a_schedule_with_other_answers_is_passed_over(favour_another, portable_engine):
    favour_another.append("all")
    untuned = kernel_of(portable_engine.compile(CASE.graph(), SHAPES))
    assert kernel_of(portable_engine.compile(CASE.graph(), SHAPES, tune=True)) == untuned
