"""Engines for all tests. FUSEWIRE_DEVICE chooses their device."""

import os

import pytest

from engine.api import Engine
from engine.plan import Target

GPU_FAMILY = Target(family="gpu", cores=2, vector_bytes=16, local_bytes=48 * 1024, max_group_size=256)


@pytest.fixture(scope="session")
def device_id():
    return os.environ.get("FUSEWIRE_DEVICE") or None


@pytest.fixture(scope="session")
def engine(device_id):
    with Engine(device=device_id) as engine:
        yield engine


@pytest.fixture(scope="session")
def gpu_family_engine(engine, device_id):
    """Compiles with the GPU family of skeletons, whatever the device."""
    if engine.default_device.kind != "cpu":
        yield engine
        return
    with Engine(device=device_id, target=GPU_FAMILY) as forced:
        yield forced


@pytest.fixture(scope="session", params=["native", "gpu-family"])
def each_engine(request):
    """Runs a test once with each family of skeletons."""
    return request.getfixturevalue("engine" if request.param == "native" else "gpu_family_engine")
