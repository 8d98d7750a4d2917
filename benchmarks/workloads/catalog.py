"""Every workload by name."""

from functools import cache

from benchmarks.workloads import fusion, models, operators, shapes
from benchmarks.workloads.workload import Workload


@cache
def catalog(random_weights: bool, seed: int) -> dict[str, Workload]:
    workloads = [
        *fusion.workloads(),
        *models.workloads(random_weights),
        *shapes.workloads(seed),
        *operators.workloads(),
    ]
    return {workload.name: workload for workload in workloads}
